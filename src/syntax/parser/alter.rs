//! ALTER and COMMENT ON.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::Parser;
use crate::catalog::LOCATION;
use crate::error::{Error, Result};
use crate::syntax::statement::{Alteration, ColumnChange, Command, Name, Placement, PropertyChanges, SortTerm};
use crate::table::NewRef;

const REF_KINDS: [(&str, &str); 2] = [("BRANCH", "branch"), ("TAG", "tag")];

impl Parser<'_> {
    pub(super) fn alter(&mut self) -> Result<Command> {
        let kind = self.one_of(&["TABLE", "VIEW", "NAMESPACE", "SCHEMA", "DATABASE"]);
        let kind = kind.ok_or_else(|| self.expected("TABLE, VIEW or NAMESPACE"))?;
        let (if_exists, name) = (kind == "TABLE" && self.words("IF EXISTS"), self.name()?);
        if ["TABLE", "VIEW"].contains(&kind) && self.words("RENAME TO") {
            return Ok(Command::Rename { name, to: self.name()?, is_view: kind == "VIEW", if_exists });
        }
        if !["TABLE", "VIEW"].contains(&kind) && self.one_of(&["SET LOCATION", "SET MANAGED LOCATION"]).is_some() {
            return Ok(Command::AlterNamespace { name, changes: vec![(LOCATION.to_owned(), Some(self.string()?))] });
        }
        Ok(match (kind, self.property_changes()?) {
            ("TABLE", Some(changes)) => {
                Command::AlterTable { name, if_exists, changes: vec![Alteration::Properties(changes)] }
            }
            ("TABLE", None) => Command::AlterTable { name, if_exists, changes: self.alterations()? },
            ("VIEW", Some(changes)) => Command::AlterView { name, changes },
            (_, Some(changes)) => Command::AlterNamespace { name, changes },
            (_, None) => return Err(self.expected("SET or UNSET of properties")),
        })
    }

    pub(super) fn comment_on(&mut self) -> Result<Command> {
        let kind = self.one_of(&["TABLE", "COLUMN", "VIEW", "NAMESPACE", "SCHEMA", "DATABASE"]);
        let (kind, name) = (kind.ok_or_else(|| self.expected("TABLE, COLUMN, VIEW or NAMESPACE"))?, self.name()?);
        self.expect_words("IS")?;
        let comment = if self.words("NULL") { None } else { Some(self.string()?) };
        let changes = vec![("comment".to_owned(), comment.clone())];
        Ok(match kind {
            "TABLE" => Command::AlterTable { name, if_exists: false, changes: vec![Alteration::Properties(changes)] },
            "COLUMN" => Command::CommentOnColumn { name, comment },
            "VIEW" => Command::AlterView { name, changes },
            _ => Command::AlterNamespace { name, changes },
        })
    }

    fn property_changes(&mut self) -> Result<Option<PropertyChanges>> {
        if self.one_of(&["SET TBLPROPERTIES", "SET PROPERTIES", "SET DBPROPERTIES"]).is_some() {
            return Ok(Some(self.properties()?.into_iter().map(|(key, value)| (key, Some(value))).collect()));
        }
        if self.one_of(&["UNSET TBLPROPERTIES", "UNSET PROPERTIES", "UNSET DBPROPERTIES"]).is_none() {
            return Ok(None);
        }
        self.words("IF EXISTS");
        let key = |parser: &mut Self| parser.bare_text(|token| matches!(token, Token::Comma | Token::RParen));
        Ok(Some(self.parenthesized(key)?.into_iter().map(|key| (key, None)).collect()))
    }

    fn alterations(&mut self) -> Result<Vec<Alteration>> {
        if let Some(change) = self.layout_change()? {
            return Ok(vec![change]);
        }
        if let Some(change) = self.ref_change()? {
            return Ok(vec![change]);
        }
        if let Some(verb) = self.one_of(&["ADD CONSTRAINT", "DROP CONSTRAINT"]) {
            let (if_exists, name, mut condition) =
                (verb == "DROP CONSTRAINT" && self.words("IF EXISTS"), self.identifier()?, None);
            if verb == "ADD CONSTRAINT" {
                self.expect_words("CHECK")?;
                condition = Some(self.stored_expression("a constraint")?);
            }
            return Ok(vec![Alteration::Constraint { name, condition, if_exists }]);
        }
        // `DROP feature` alone is of a column.
        if matches!(self.peek(2).token, Token::Word(_) | Token::SingleQuotedString(_)) && self.words("DROP FEATURE") {
            let feature = self.identifier()?.value;
            return match self.words("TRUNCATE HISTORY") {
                true => Err(Error::unsupported("TRUNCATE HISTORY is not supported; DROP FEATURE works without it")),
                false => Ok(vec![Alteration::DropFeature(feature)]),
            };
        }
        let refused = ["SET LOCATION", "REPLACE COLUMNS", "ADD PARTITION", "DROP PARTITION", "EXECUTE"];
        if let Some(clause) = self.one_of(&refused) {
            return Err(Error::unsupported(format!("ALTER TABLE ... {clause} is not supported")));
        }
        let verb = self.one_of(&["ADD", "DROP", "RENAME", "ALTER", "CHANGE"]);
        let verb =
            verb.ok_or_else(|| self.expected("ADD, DROP, RENAME, ALTER, SET, UNSET, WRITE, CREATE or REPLACE"))?;
        self.one_of(&["COLUMNS", "COLUMN"]);
        match verb {
            "ADD" => {
                let if_not_exists = self.words("IF NOT EXISTS");
                self.list(|parser| parser.new_column(if_not_exists))
            }
            "DROP" => {
                let if_exists = self.words("IF EXISTS");
                self.list(|parser| Ok(Alteration::DropColumn { name: parser.name()?, if_exists }))
            }
            "RENAME" => {
                let name = self.name()?;
                self.expect_words("TO")?;
                Ok(vec![Alteration::Column(name, ColumnChange::Name(self.identifier()?.value))])
            }
            _ => Ok(self.separated(&Token::Comma, Self::column_changes)?.into_iter().flatten().collect()),
        }
    }

    /// With or without parentheses.
    pub(super) fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.peek(0).token == Token::LParen { self.parenthesized(item) } else { self.separated(&Token::Comma, item) }
    }

    fn new_column(&mut self, if_not_exists: bool) -> Result<Alteration> {
        let mut parent = Name::new();
        while self.peek(1).token == Token::Period {
            parent.push(self.identifier()?);
            self.symbol(&Token::Period);
        }
        Ok(Alteration::AddColumn {
            parent,
            column: Box::new(self.column()?),
            placement: self.placement()?,
            if_not_exists,
        })
    }

    fn placement(&mut self) -> Result<Option<Placement>> {
        Ok(match self.one_of(&["FIRST", "AFTER"]) {
            Some("FIRST") => Some(Placement::First),
            Some(_) => Some(Placement::After(self.identifier()?)),
            None => None,
        })
    }

    fn column_changes(&mut self) -> Result<Vec<Alteration>> {
        let (name, mut changes) = (self.name()?, Vec::new());
        if self.words("SYNC IDENTITY") {
            return Err(Error::unsupported("ALTER TABLE ... SYNC IDENTITY is not supported"));
        }
        let actions =
            ["TYPE", "SET DATA TYPE", "COMMENT", "SET NOT NULL", "DROP NOT NULL", "SET DEFAULT", "DROP DEFAULT"];
        loop {
            let change = match self.one_of(&actions) {
                Some("TYPE" | "SET DATA TYPE") => ColumnChange::Type(self.data_type(0, &mut 0)?),
                Some("COMMENT") => ColumnChange::Comment(Some(self.string()?)),
                Some(action @ ("SET NOT NULL" | "DROP NOT NULL")) => ColumnChange::Required(action == "SET NOT NULL"),
                Some("SET DEFAULT") => ColumnChange::Default(Some(Box::new(self.default_value()?))),
                Some(_) => ColumnChange::Default(None),
                None => match self.placement()? {
                    Some(placement) => ColumnChange::Place(placement),
                    None if changes.is_empty() => {
                        return Err(self.expected("TYPE, COMMENT, FIRST, AFTER, or SET or DROP of NOT NULL or DEFAULT"));
                    }
                    None => return Ok(changes),
                },
            };
            changes.push(Alteration::Column(name.clone(), change));
        }
    }

    fn layout_change(&mut self) -> Result<Option<Alteration>> {
        let clauses = [
            "ADD PARTITION FIELD",
            "DROP PARTITION FIELD",
            "REPLACE PARTITION FIELD",
            "SET IDENTIFIER FIELDS",
            "DROP IDENTIFIER FIELDS",
            "WRITE",
            "CLUSTER BY",
        ];
        let Some(clause) = self.one_of(&clauses) else { return Ok(None) };
        Ok(Some(match clause {
            "ADD PARTITION FIELD" => Alteration::Partitioning { old: None, new: Some(self.partition_field()?) },
            "DROP PARTITION FIELD" => Alteration::Partitioning { old: Some(self.term()?), new: None },
            "REPLACE PARTITION FIELD" => {
                let old = Some(self.term()?);
                self.expect_words("WITH")?;
                Alteration::Partitioning { old, new: Some(self.partition_field()?) }
            }
            "CLUSTER BY" => Alteration::Clustering(self.clustering()?),
            "WRITE" => self.write_order()?,
            _ => Alteration::Identifiers { is_dropped: clause.starts_with("DROP"), names: self.list(Self::name)? },
        }))
    }

    /// The distribution that goes with each order is Spark's.
    fn write_order(&mut self) -> Result<Alteration> {
        let (mut is_hashed, mut clause, mut order) = (false, None, Vec::new());
        loop {
            match self.one_of(&["DISTRIBUTED BY PARTITION", "LOCALLY ORDERED BY", "ORDERED BY", "UNORDERED"]) {
                Some("DISTRIBUTED BY PARTITION") if !is_hashed => is_hashed = true,
                Some(found) if clause.is_none() && found != "DISTRIBUTED BY PARTITION" => {
                    clause = Some(found);
                    if found != "UNORDERED" {
                        order = self.list(Self::sort_term)?;
                    }
                }
                Some(twice) => return Err(Error::invalid(format!("WRITE ... {twice} repeats an earlier clause"))),
                None => break,
            }
        }
        let distribution = match clause {
            _ if is_hashed => Some("hash"),
            Some("UNORDERED") => Some("none"),
            Some("ORDERED BY") => Some("range"),
            Some(_) => None,
            None => return Err(self.expected("ORDERED BY, LOCALLY ORDERED BY, UNORDERED or DISTRIBUTED BY PARTITION")),
        };
        Ok(Alteration::Write { distribution, order })
    }

    pub(super) fn sort_term(&mut self) -> Result<SortTerm> {
        let (term, descending) = (self.term()?, self.one_of(&["ASC", "DESC"]) == Some("DESC"));
        let nulls = self.one_of(&["NULLS FIRST", "NULLS LAST"]);
        Ok(SortTerm { term, descending, nulls_first: nulls.map_or(!descending, |nulls| nulls == "NULLS FIRST") })
    }

    fn ref_change(&mut self) -> Result<Option<Alteration>> {
        for verb in ["CREATE OR REPLACE", "CREATE", "REPLACE", "DROP"] {
            let Some((_, kind)) = REF_KINDS.into_iter().find(|(word, _)| {
                // `DROP tag` alone is of a column.
                let has_name = matches!(
                    self.peek(verb.split(' ').count() + 1).token,
                    Token::Word(_) | Token::SingleQuotedString(_)
                );
                has_name && self.words(&format!("{verb} {word}"))
            }) else {
                continue;
            };
            if verb == "DROP" {
                return Ok(Some(Alteration::DropRef {
                    kind,
                    if_exists: self.words("IF EXISTS"),
                    name: self.identifier()?.value,
                }));
            }
            let (if_not_exists, name) = (verb == "CREATE" && self.words("IF NOT EXISTS"), self.identifier()?.value);
            return Ok(Some(Alteration::Ref(NewRef {
                kind,
                name,
                may_create: verb != "REPLACE",
                may_replace: verb != "CREATE",
                if_not_exists,
                snapshot_id: self.words("AS OF VERSION").then(|| self.snapshot_id()).transpose()?,
                retention: self.retention(kind)?,
            })));
        }
        Ok(None)
    }

    /// A variable gives it as text.
    fn snapshot_id(&mut self) -> Result<i64> {
        let (span, text) = (self.peek(0).span, self.bare_text(|token| *token == Token::SemiColon)?);
        text.parse().map_err(|_| Error::invalid(format!("{text} is not a snapshot id")).at(span))
    }

    fn retention(&mut self, kind: &str) -> Result<Vec<(&'static str, i64)>> {
        let mut retention = Vec::new();
        if self.words("RETAIN") {
            retention.push(("max-ref-age-ms", self.duration()?));
        }
        if kind == "branch" && self.words("WITH SNAPSHOT RETENTION") {
            let has_count = super::is_word(&self.peek(1).token, "SNAPSHOTS");
            if has_count {
                retention.push(("min-snapshots-to-keep", self.number::<i32>()?.into()));
                self.words("SNAPSHOTS");
            }
            if !has_count || matches!(self.peek(0).token, Token::Number(..)) {
                retention.push(("max-snapshot-age-ms", self.duration()?));
            }
        }
        match retention.iter().any(|(_, value)| *value == 0) {
            true => Err(Error::invalid("a retention must be above 0")),
            false => Ok(retention),
        }
    }

    /// In milliseconds.
    pub(super) fn duration(&mut self) -> Result<i64> {
        let count: i64 = self.number()?;
        let units = ["DAYS", "DAY", "HOURS", "HOUR", "MINUTES", "MINUTE", "SECONDS", "SECOND"];
        let seconds = match self.one_of(&units) {
            Some("DAYS" | "DAY") => 24 * 3600,
            Some("HOURS" | "HOUR") => 3600,
            Some("MINUTES" | "MINUTE") => 60,
            Some(_) => 1,
            None => return Err(self.expected("DAYS, HOURS, MINUTES or SECONDS")),
        };
        count.checked_mul(seconds * 1000).ok_or_else(|| Error::invalid(format!("{count} is too large here")))
    }
}
