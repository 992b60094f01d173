//! The steps of a history, as SQL and as changes to the model's tables.

use std::collections::BTreeSet;

use rand::Rng;
use rand::rngs::StdRng;

pub const TABLES: [&str; 2] = ["a", "b"];
const FIRST_KEYS: i64 = 4;

/// Sorted pairs of `k` and `v`.
pub type Rows = Vec<(i64, i64)>;

/// What is fixed for one table in a history.
#[derive(Debug, Clone)]
pub struct Setup {
    pub is_delta: bool,
    /// What CREATE TABLE has between the name and AS.
    pub clauses: String,
    /// The version that RESTORE goes back to.
    pub first_version: i64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Table {
    pub rows: Rows,
    /// Those that ALTER has added.
    pub columns: BTreeSet<String>,
    /// The rows of `first_version`, if the table has such a version.
    first_rows: Option<Rows>,
}

/// `None` for a table that has been dropped.
pub type State = [Option<Table>; 2];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Read,
    Insert,
    /// Of the keys from `k` up. Two of them give different values in different orders.
    Update,
    Delete,
    Upsert,
    /// Sets one key to the sum of the table.
    Total,
    /// A transaction of several changes to one table.
    Shift,
    /// A transaction that takes a key from one table, adds it to the other and changes it there.
    Move,
    /// A transaction that reads the other table and changes this one. Two of them can make a write skew.
    Copy,
    AddColumn,
    Replace,
    Restore,
    Drop,
    Create,
    /// It changes no row. The flag tells whether it deletes files that a running statement may need.
    Upkeep(&'static str, bool),
}

#[derive(Debug, Clone, Copy)]
pub struct Operation {
    pub kind: Kind,
    pub table: usize,
    k: i64,
    v: i64,
}

fn fresh_rows(v: i64) -> Rows {
    (0..FIRST_KEYS).map(|k| (k, v)).collect()
}

pub fn first_state() -> State {
    TABLES.map(|_| Some(Table { rows: fresh_rows(1), columns: BTreeSet::new(), first_rows: Some(fresh_rows(1)) }))
}

pub fn creation(verb: &str, table: &str, setup: &Setup, v: i64) -> String {
    format!("{verb} {table} {} AS SELECT value AS k, {v} AS v FROM range({FIRST_KEYS})", setup.clauses)
}

impl Operation {
    /// `may_cross` tells whether a transaction may read one table and change the other.
    pub fn random(random: &mut StdRng, setups: &[Setup; 2], may_cross: bool) -> Self {
        use Kind::*;
        let table = usize::from(random.random_bool(0.3));
        let compact = Upkeep("CALL system.rewrite_data_files('TABLE', options => map('rewrite-all', 'true'))", false);
        let mut kinds = vec![Read, Read, Insert, Insert, Update, Update, Delete, Delete, Upsert, Upsert, Total, Shift];
        kinds.extend([AddColumn, Replace, Restore, Drop, Create, compact, Upkeep("VACUUM TABLE RETAIN 0 HOURS", true)]);
        if may_cross {
            kinds.extend([Copy; 4]);
        }
        if !setups[table].is_delta {
            kinds.push(Upkeep("CALL system.rewrite_position_delete_files('TABLE', map('rewrite-all', 'true'))", false));
            kinds.push(Upkeep("CALL system.rewrite_manifests('TABLE')", false));
        }
        if setups.iter().all(|setup| !setup.is_delta) {
            kinds.extend([Move; 2]);
        }
        let kind = kinds[random.random_range(0..kinds.len())];
        // A write skew needs one of these for each table.
        let table = if kind == Copy { random.random_range(0..2) } else { table };
        Self { kind, table, k: random.random_range(0..FIRST_KEYS + 2), v: random.random_range(2..1000) }
    }

    pub fn sql(self, setups: &[Setup; 2]) -> Vec<String> {
        let Self { kind, table, k, v } = self;
        let (t, other, setup) = (TABLES[table], TABLES[1 - table], &setups[table]);
        let transaction = |steps: &[String]| [&["BEGIN".to_owned()], steps, &["COMMIT".to_owned()]].concat();
        let insert = format!("INSERT INTO {t} (k, v) VALUES ({k}, {v})");
        let update = format!("UPDATE {t} SET v = v * 2 + {v} WHERE k >= {k}");
        vec![match kind {
            Kind::Read => format!("SELECT k, v FROM {t}"),
            Kind::Insert => insert,
            Kind::Update => update,
            Kind::Delete => format!("DELETE FROM {t} WHERE k = {k}"),
            Kind::Upsert => format!(
                "MERGE INTO {t} USING (SELECT {k} AS k, {v} AS v) s ON {t}.k = s.k
                 WHEN MATCHED THEN UPDATE SET v = {t}.v * 3 + s.v WHEN NOT MATCHED THEN INSERT (k, v) VALUES (s.k, s.v)"
            ),
            Kind::Total => format!("UPDATE {t} SET v = (SELECT sum(v) FROM {t}) WHERE k = {k}"),
            Kind::Shift => return transaction(&[insert, format!("DELETE FROM {t} WHERE k = {k} - 1"), update]),
            Kind::Move => {
                return transaction(&[
                    format!("INSERT INTO {other} (k, v) SELECT k, v FROM {t} WHERE k = {k}"),
                    format!("DELETE FROM {t} WHERE k = {k}"),
                    format!("UPDATE {other} SET v = v + {v} WHERE k = {k}"),
                ]);
            }
            Kind::Copy => {
                return transaction(&[format!(
                    "INSERT INTO {t} (k, v) SELECT {k}, coalesce(sum(v), 0) + {v} FROM {other}"
                )]);
            }
            Kind::AddColumn => format!("ALTER TABLE {t} ADD COLUMN IF NOT EXISTS c{v} INT"),
            Kind::Replace => creation("CREATE OR REPLACE TABLE", t, setup, v),
            Kind::Restore => format!("RESTORE TABLE {t} TO VERSION AS OF {}", setup.first_version),
            Kind::Drop => format!("DROP TABLE {t}"),
            Kind::Create => creation("CREATE TABLE", t, setup, v),
            Kind::Upkeep(statement, _) => statement.replace("TABLE", t),
        }]
    }

    /// The state after it, and the count of rows that it reports if it is one write. `None` if it must fail there.
    pub fn apply(self, mut state: State, setups: &[Setup; 2]) -> Option<(State, Option<usize>)> {
        let Self { kind, table: index, k, v } = self;
        let is_delta = setups[index].is_delta;
        let [first, second] = &mut state;
        let (slot, other) = if index == 0 { (first, second) } else { (second, first) };
        if slot.is_none() && matches!(kind, Kind::Create | Kind::Replace) {
            // Every Delta table has a version 0, but a new Iceberg table has other snapshot ids.
            *slot = Some(Table {
                rows: fresh_rows(v),
                columns: BTreeSet::new(),
                first_rows: is_delta.then(|| fresh_rows(v)),
            });
            return Some((state, None));
        }
        let table = slot.as_mut()?;
        let rows = &mut table.rows;
        let set = |rows: &mut Rows, wanted: &dyn Fn(i64) -> bool, value: &dyn Fn(i64) -> i64| {
            rows.iter_mut().filter(|row| wanted(row.0)).map(|row| row.1 = value(row.1)).count()
        };
        let total = |rows: &Rows| rows.iter().map(|row| row.1).sum::<i64>();
        let is_key = |key| key == k;
        let mut count = None;
        match kind {
            Kind::Read | Kind::Upkeep(..) => {}
            Kind::Upsert if rows.iter().any(|row| row.0 == k) => count = Some(set(rows, &is_key, &|old| old * 3 + v)),
            Kind::Insert | Kind::Upsert => {
                rows.push((k, v));
                count = Some(1);
            }
            Kind::Update => count = Some(set(rows, &|key| key >= k, &|old| old * 2 + v)),
            Kind::Delete => count = Some(rows.extract_if(.., |row| row.0 == k).count()),
            Kind::Total => {
                let total = total(rows);
                count = Some(set(rows, &is_key, &|_| total));
            }
            Kind::Shift => {
                rows.push((k, v));
                rows.retain(|row| row.0 != k - 1);
                set(rows, &|key| key >= k, &|old| old * 2 + v);
            }
            Kind::Move => {
                let target = &mut other.as_mut()?.rows;
                target.extend(rows.extract_if(.., |row| row.0 == k));
                set(target, &is_key, &|old| old + v);
            }
            Kind::Copy => rows.push((k, total(&other.as_ref()?.rows) + v)),
            Kind::AddColumn => drop(table.columns.insert(format!("c{v}"))),
            Kind::Replace => {
                *rows = fresh_rows(v);
                table.columns.clear();
            }
            Kind::Restore => {
                rows.clone_from(table.first_rows.as_ref()?);
                // Iceberg's schema is no part of a snapshot.
                table.columns.retain(|_| !is_delta);
            }
            Kind::Drop => *slot = None,
            Kind::Create => return None,
        }
        state.iter_mut().flatten().for_each(|table| table.rows.sort_unstable());
        Some((state, count))
    }
}
