//! Feeds our parsers changed copies of good input. They may refuse it, but not panic or hang.
//!
//! Each target makes a few hundred tries, or goes on for `NUNATAK_FUZZ_SECONDS`.

use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::time::{Duration, Instant};

use futures::FutureExt;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::error::Result;
use crate::iceberg::IcebergTable;
use crate::iceberg::spec::manifest_list::{self, ManifestFile};
use crate::iceberg::spec::{Json, manifest};
use crate::session::Session;
use crate::storage::Storage;
use crate::syntax::dialect::{Dialect, Language};
use crate::syntax::parser::{Reader, split_statements};
use crate::table::METADATA_TABLES;
use crate::table::{Column, FileStats, Positions, Table, vector};

const QUICK_TRIES: u64 = 300;
const EDGES: [&[u8]; 16] = [
    b"\0",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    b"\xfe\xff\xff\xff\x0f",
    b"-1",
    b"0",
    b"9223372036854775807",
    b"1e999",
    b"\"",
    b"'",
    b"\n",
    b"(",
    b"[",
    b"{",
    b"\\",
    "é".as_bytes(),
    "\u{1F9CA}".as_bytes(),
];

fn mutated(seeds: &[Vec<u8>], random: &mut StdRng) -> Vec<u8> {
    let mut input = seeds.choose(random).unwrap().clone();
    for _ in 0..random.random_range(1..4) {
        let piece = |of: &[u8], random: &mut StdRng| {
            // Avro's records are at the end, and the header before them is easier to break.
            let least = if random.random_bool(0.4) { of.len().saturating_sub(300) } else { 0 };
            let start = random.random_range(least..=of.len());
            start..of.len().min(start + *[0, 1, 1, 2, 4, 9, 30].choose(random).unwrap())
        };
        let (place, other) = (piece(&input, random), seeds.choose(random).unwrap());
        let new = match random.random_range(0..6) {
            0 => Vec::new(),
            1 => EDGES.choose(random).unwrap().to_vec(),
            2 => other[piece(other, random)].to_vec(),
            3 => input[place.clone()].repeat(*[2, 3, 300].choose(random).unwrap()),
            4 => input[place.clone()].iter().map(|byte| byte ^ (1 << random.random_range(0..8))).collect(),
            _ => place.clone().map(|_| random.random()).collect(),
        };
        input.splice(place, new);
    }
    input
}

async fn fuzz(make: impl Fn(&mut StdRng) -> Vec<u8>, parse: impl AsyncFn(&[u8]) -> Result<()>) {
    let budget =
        std::env::var("NUNATAK_FUZZ_SECONDS").ok().map(|seconds| Duration::from_secs(seconds.parse().unwrap()));
    let mut random = StdRng::seed_from_u64(if budget.is_some() { rand::random() } else { 0 });
    let (started, mut tries, mut refused, mut slowest) = (Instant::now(), 0, 0, Duration::ZERO);
    while budget.map_or(tries < QUICK_TRIES, |budget| started.elapsed() < budget) {
        let (input, began) = (make(&mut random), Instant::now());
        match AssertUnwindSafe(parse(&input)).catch_unwind().await {
            Ok(Ok(())) => {}
            Ok(Err(error)) if !error.to_string().contains("panicked") => refused += 1,
            _ => panic!("it panicked on b\"{}\"", input.escape_ascii()),
        }
        (tries, slowest) = (tries + 1, slowest.max(began.elapsed()));
    }
    println!("{tries} tries, {refused} refused, the slowest {slowest:?}");
    assert!(0 < refused && refused < tries, "{refused} of {tries} were refused");
}

async fn run(session: &Session, sql: &str) -> Result<()> {
    Ok(session.sql(sql).await?.collect().await.map(drop)?)
}

/// A table with some of everything.
async fn sample_table(warehouse: &Path) -> (Session, IcebergTable) {
    let session = Session::open(warehouse).unwrap();
    let script = "CREATE TABLE t (id INT NOT NULL, d DECIMAL(9, 2) DEFAULT 1.5, at TIMESTAMP, u UUID, g GEOMETRY, x DOUBLE,
            s STRUCT<a: ARRAY<STRING>, m: MAP<INT, FIXED(2)>>) PARTITIONED BY (days(at), truncate(10, d), bucket(2, id));
        ALTER TABLE t WRITE ORDERED BY x DESC;
        INSERT INTO t (id, at, x) VALUES (1, '2026-01-01', 0.5), (2, '2026-01-01', NULL), (3, NULL, 'NaN');
        ALTER TABLE t CREATE TAG v1 RETAIN 3 DAYS; DELETE FROM t WHERE id = 1; CALL system.compute_table_stats('t');";
    for statement in split_statements(script).0 {
        run(&session, statement).await.unwrap();
    }
    (
        session,
        crate::catalog::sql::table_at(&Storage::local(), warehouse.join("default/t").to_str().unwrap()).await.unwrap(),
    )
}

#[tokio::test]
async fn sql() {
    let (mut seeds, options) = (Vec::new(), Default::default());
    for file in glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/sql-tests/**/*.slt*")).unwrap() {
        let text = std::fs::read_to_string(file.unwrap()).unwrap();
        let records = text.split("\n\n").filter_map(|record| {
            record.split("\n----").next()?.rsplit_once("\nstatement").map_or(record, |(_, rest)| rest).split_once('\n')
        });
        seeds.extend(records.filter_map(|(_, sql)| Some(sql.split("\n----").next()?.as_bytes().to_vec())));
    }
    let parse = async |input: &[u8]| {
        let text = String::from_utf8_lossy(input);
        split_statements(&text);
        let variables = [("name".to_owned(), "db.t".to_owned())].into();
        let reader = Reader { variables: Some(&variables), ..Reader::new(&options) };
        let language = Language { dialect: Dialect::Spark, is_legacy: false };
        Reader { language, ..reader }.statement(&text).map(drop).and(reader.statement(&text).map(drop))
    };
    fuzz(|random| mutated(&seeds, random), parse).await;
}

async fn text_file(name: &str, seeds: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let (session, path) = (Session::open(&folder).unwrap(), folder.path().join(name));
    let seeds: Vec<_> = seeds.iter().map(|seed| seed.as_bytes().to_vec()).collect();
    let read = async |input: &[u8]| {
        std::fs::write(&path, input).unwrap();
        run(&session, &format!("FROM '{}'", path.display())).await
    };
    fuzz(|random| mutated(&seeds, random), read).await;
}

#[tokio::test]
async fn csv() {
    let seeds = [
        "id,name,at,ok\n1,\"a \"\"b\"\"\nc\",2026-01-31 12:00:00.123+05:30,true\n-2,,2026-02-01T00:00:00Z,FALSE\n",
        "\u{FEFF}Report\r\n\r\nzip; amount ;day\r\n01067;1.234,50;31.01.2026\r\n;;\r\n99;-0,5;1.2.2026\r\n",
        "sep=\t\na\tb\tc\td\n1e3\t13/1/2026 1:05 PM\t3 Feb 2026\t12:30:01\nNaN\t2/1/2026 11:00 AM\t14 March 2026\t00:00:00\n",
    ];
    text_file("input.csv", &seeds).await;
}

#[tokio::test]
async fn json() {
    let seeds = [
        "{\"id\": 1, \"x\": 1.50, \"s\": {\"a\": [1, null], \"b\": \"\\u00e9\"}, \"at\": \"2026-01-31T12:00:00Z\"}\n{\"id\": 2, \"ok\": true}\n",
        "[{\"a\": [[{\"b\": 1e3}]], \"d\": \"2026-01-31\"},\n {\"a\": null, \"n\": 12345678901234567890}]",
    ];
    text_file("input.json", &seeds).await;
}

/// Changes a value somewhere in the tree, so that the text stays JSON.
fn change_json(json: &mut Json, random: &mut StdRng) {
    let children: Vec<_> = match json {
        Json::Array(items) => items.iter_mut().collect(),
        Json::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    let count = children.len();
    if count > 0 && random.random_bool(0.95) {
        return children
            .into_iter()
            .nth(random.random_range(0..count))
            .into_iter()
            .for_each(|child| change_json(child, random));
    }
    *json = match (&*json, random.random_range(0..4)) {
        (Json::String(text), 0..3) => String::from_utf8_lossy(&mutated(&[text.clone().into()], random)).into(),
        (Json::Array(items), 0..3) => [&items[..], items].concat().into(),
        (_, 0..3) => [-1, 0, 1, 2, 3, 1000, i32::MAX.into(), i64::MAX, i64::MIN].choose(random).copied().into(),
        _ => [Json::Null, true.into(), "".into(), Json::Array(Vec::new()), serde_json::json!({})]
            .choose(random)
            .cloned()
            .into(),
    };
}

#[tokio::test]
async fn table_metadata() {
    let folder = tempfile::tempdir().unwrap();
    let (_, table) = sample_table(folder.path()).await;
    let path = table.stored().metadata_location.clone().unwrap();
    let intact: Json = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    let make = |random: &mut StdRng| {
        let mut json = intact.clone();
        (0..random.random_range(1..3)).for_each(|_| change_json(&mut json, random));
        json.to_string().into()
    };
    let turn = std::cell::Cell::new(0);
    let read = async |input: &[u8]| {
        std::fs::write(&path, input).unwrap();
        let listing = METADATA_TABLES[turn.replace(turn.get() + 1) % METADATA_TABLES.len()];
        let session = Session::open(&folder)?;
        run(&session, "SELECT *, _partition, _row_id FROM t WHERE id > 0 AND d > 1 AND at > '2020-01-01'").await?;
        run(&session, &format!("FROM t.{listing}")).await?;
        run(&session, "SHOW CREATE TABLE t").await
    };
    fuzz(make, read).await;
}

/// Takes the compression off an Avro file of one block, so that changes reach its records.
fn inflated(content: &[u8]) -> Vec<u8> {
    let find = |part: &[u8]| content.windows(part.len()).position(|window| window == part).unwrap();
    let sync = &content[content.len() - 16..];
    let (codec, body) = (find(b"\x0edeflate"), find(sync) + 16);
    let block = body + 2 + content[body + 1..].iter().take_while(|byte| **byte > 127).count();
    let mut records = Vec::new();
    std::io::Read::read_to_end(&mut flate2::read::DeflateDecoder::new(&content[block..]), &mut records).unwrap();
    let length = [(records.len() * 2) as u8 | 0x80, (records.len() >> 6) as u8];
    [&content[..codec], b"\x08null", &content[codec + 8..=body], &length, &records, sync].concat()
}

#[tokio::test]
async fn avro() {
    let folder = tempfile::tempdir().unwrap();
    let (_, table) = sample_table(folder.path()).await;
    let files = glob::glob(folder.path().join("default/t/metadata/*.avro").to_str().unwrap()).unwrap();
    let seeds: Vec<_> = files.map(|file| inflated(&std::fs::read(file.unwrap()).unwrap())).collect();
    let columns = table
        .schema()
        .fields
        .iter()
        .filter_map(|field| Some(Column { id: field.id, ty: field.ty.as_primitive()?.clone() }));
    let decode = async |input: &[u8]| {
        let listed = ManifestFile { first_row_id: Some(1), added_snapshot_id: Some(1), ..ManifestFile::default() };
        let Ok((entries, _)) = manifest::decode(input.to_vec().into(), &listed, table.default_spec()?) else {
            return manifest_list::decode(input.to_vec().into()).map(drop);
        };
        entries.iter().for_each(|entry| columns.clone().for_each(|column| drop(entry.file.column(&column))));
        Ok(())
    };
    fuzz(|random| mutated(&seeds, random), decode).await;
}

#[tokio::test]
async fn deletion_vector() {
    let body = |positions: Positions| vector::encode(&positions).map(|blob| blob[4..blob.len() - 4].to_vec()).unwrap();
    let seeds =
        [(0..5000).chain([1 << 33]).collect(), (0..99).map(|n| n * 7001).collect(), (0..20_000).step_by(2).collect()]
            .map(body);
    let decode = async |body: &[u8]| {
        let blob = [&(body.len() as u32).to_be_bytes()[..], body, &crc32fast::hash(body).to_be_bytes()].concat();
        vector::encode(&(vector::decode(&blob)? | Positions::from([3]))).map(drop)
    };
    fuzz(|random| mutated(&seeds, random), decode).await;
}
