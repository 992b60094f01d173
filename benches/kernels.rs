//! The inner loops of planning, scanning and partitioning: `cargo bench --bench kernels`.
//!
//! They are private to the crate, so their modules are compiled in here by path.

#![allow(dead_code, unused_imports, reason = "only part of each module is measured")]

#[path = "../src/error/mod.rs"]
mod error;
#[path = "../src/scan/selection.rs"]
mod selection;
#[path = "../src/storage/mod.rs"]
mod storage;
#[path = "../src/table/mod.rs"]
mod table;
#[path = "../src/threads.rs"]
mod threads;
#[path = "../src/iceberg"]
mod iceberg {
    pub mod spec;
}

use std::sync::Arc;

use bytes::Bytes;
use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use datafusion::arrow::array::{
    ArrayRef, Decimal128Array, Int64Array, RecordBatch, StringViewArray, TimestampMicrosecondArray,
};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use iceberg::spec::manifest::{self, DataFile, ManifestEntry, Status};
use iceberg::spec::metadata::TableMetadata;
use table::{Column, ColumnMetrics, NewFile, PartitionSpec, Positions, Primitive, Transform, Value, vector};

const ROWS: usize = 8192;

fn entry(index: i128) -> ManifestEntry {
    let metrics = |id| ColumnMetrics {
        column: Column { id, ty: Primitive::Long },
        size: 4000,
        value_count: Some(1000),
        null_count: Some(0),
        nan_count: None,
        lower: Some(Value::Int(index * 1000)),
        upper: Some(Value::Int(index * 1000 + 999)),
    };
    let (path, columns) =
        (format!("/warehouse/db/t/data/{}.parquet", uuid::Uuid::new_v4()), (1..=16).map(metrics).collect());
    let file = NewFile {
        path,
        size: 64_000,
        record_count: 1000,
        spec_id: 0,
        partition: Arc::default(),
        columns,
        split_offsets: vec![4],
        sort_order_id: None,
    };
    ManifestEntry {
        status: Status::Added,
        snapshot_id: Some(1),
        sequence_number: 1,
        file_sequence_number: Some(1),
        file: Arc::new(DataFile::new(&file)),
    }
}

fn manifests(criterion: &mut Criterion) {
    let (entries, spec): (Vec<_>, _) = ((0..1000).map(entry).collect(), PartitionSpec::default());
    let table =
        TableMetadata { format_version: 3, schemas: vec![Arc::new(serde_json::json!({}))], ..TableMetadata::default() };
    let (content, listed) = manifest::encode("m.avro", &entries, &spec, &table, (1, 1)).unwrap();
    let content = Bytes::from(content);
    let mut group = criterion.benchmark_group("manifest of 16 columns");
    group.throughput(Throughput::Elements(entries.len() as u64));
    group.bench_function("decode", |bench| bench.iter(|| manifest::decode(content.clone(), &listed, &spec).unwrap()));
    group.bench_function("decode with apache-avro", |bench| {
        bench.iter(|| apache_avro::Reader::new(&content[..]).unwrap().map(Result::unwrap).count())
    });
}

fn vectors(criterion: &mut Criterion) {
    let column: ArrayRef = Arc::new(Decimal128Array::from_iter_values(0..ROWS as i128));
    let batch = RecordBatch::try_from_iter(["a", "b", "c", "d"].map(|name| (name, Arc::clone(&column)))).unwrap();
    let mut group = criterion.benchmark_group("deletion vector");
    group.throughput(Throughput::Elements(ROWS as u64));
    for percent in [1, 10] {
        let mut random = StdRng::seed_from_u64(0);
        let deleted: Positions = (0..ROWS as u64).filter(|_| random.random_ratio(percent, 100)).collect();
        let blob = vector::encode(&deleted).unwrap();
        group.bench_function(format!("decode {percent}%"), |bench| bench.iter(|| vector::decode(&blob).unwrap()));
        group.bench_function(format!("apply {percent}%"), |bench| {
            bench.iter(|| selection::keep_rows(&batch, selection::live_rows(&deleted, 0, ROWS)).unwrap())
        });
    }
}

fn transforms(criterion: &mut Criterion) {
    let numbers = || (0..ROWS as i64).map(|row| row * 987_654_321_987);
    let longs: (ArrayRef, _) = (Arc::new(Int64Array::from_iter_values(numbers())), Primitive::Long);
    let texts: (ArrayRef, _) =
        (Arc::new(StringViewArray::from_iter_values(numbers().map(|n| n.to_string()))), Primitive::String);
    let times: (ArrayRef, _) = (
        Arc::new(TimestampMicrosecondArray::from_iter_values(numbers())),
        Primitive::Timestamp { nanos: false, zoned: false },
    );
    let mut group = criterion.benchmark_group("transform");
    group.throughput(Throughput::Elements(ROWS as u64));
    for (transform, (array, ty)) in [
        (Transform::Bucket(16), &longs),
        (Transform::Bucket(16), &texts),
        (Transform::Truncate(10), &longs),
        (Transform::Truncate(4), &texts),
        (Transform::Month, &times),
        (Transform::Day, &times),
    ] {
        group
            .bench_function(format!("{transform} of {ty}"), |bench| bench.iter(|| transform.apply(array, ty).unwrap()));
    }
}

criterion_group!(benches, manifests, vectors, transforms);
criterion_main!(benches);
