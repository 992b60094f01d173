//! The table properties that hold in any format. They have Iceberg's names and defaults.

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use datafusion::parquet::basic::{BrotliLevel, Compression, GzipLevel, ZstdLevel};

use super::schema::descendants;
use super::{BloomFilter, MetricsMode, PartitionSpec, Schema, WriteSettings};
use crate::error::{Context, Error, Result};

pub(crate) const GC_ENABLED: &str = "gc.enabled";
pub(crate) const DISTRIBUTION_MODE: &str = "write.distribution-mode";
const COLUMN_METRICS: &str = "write.metadata.metrics.column.";
const BLOOM_ENABLED: &str = "write.parquet.bloom-filter-enabled.column.";
const BLOOM_FPP: &str = "write.parquet.bloom-filter-fpp.column.";
const BLOOM_NDV: &str = "write.parquet.bloom-filter-ndv.column.";

pub(crate) fn files_are_shared(table: &str, cause: &str) -> Error {
    Error::invalid(format!(
        "the files of table {table} may be another table's or catalog's too, since {cause}; nothing was deleted. \
         If nothing else uses them, ALTER TABLE ... SET TBLPROPERTIES ('{GC_ENABLED}' = 'true') first"
    ))
}

/// The prefix and the column of a property that is set for one column.
pub(crate) fn column_of(key: &str) -> Option<(&str, &str)> {
    [COLUMN_METRICS, BLOOM_ENABLED, BLOOM_FPP, BLOOM_NDV, "write.parquet.stats-enabled.column."]
        .into_iter()
        .find_map(|prefix| Some((prefix, key.strip_prefix(prefix)?)))
}

#[derive(Clone, Copy)]
pub(crate) struct TableProperties<'a>(pub &'a BTreeMap<String, String>);

/// How long to go on after losing races.
pub(crate) struct RetryPolicy {
    /// `None` unless the table sets it: a busy table is better served by a time limit.
    pub retries: Option<u32>,
    pub min_wait: Duration,
    pub max_wait: Duration,
    pub timeout: Duration,
}

impl<'a> TableProperties<'a> {
    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn parse<T>(&self, key: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let invalid = |value| Error::invalid(format!("table property {key} is '{value}'; expected {expected}"));
        self.get(key).map(|value| parse(&value.trim().to_ascii_lowercase()).ok_or_else(|| invalid(value))).transpose()
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Result<Option<T>> {
        self.parse(key, "a whole number", |value| value.parse().ok())
    }

    pub fn size(&self, key: &str, default: usize) -> Result<usize> {
        Ok(self.parse(key, "a number above 0", |value| value.parse().ok().filter(|size| *size > 0))?.unwrap_or(default))
    }

    pub fn choice<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let expected = choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" or ");
        self.parse(key, &expected, |value| choices.iter().find(|(name, _)| *name == value).map(|(_, choice)| *choice))
    }

    pub fn flag(&self, key: &str, default: bool) -> Result<bool> {
        Ok(self.choice(key, &[("true", true), ("false", false)])?.unwrap_or(default))
    }

    /// False if the table's files may be another table's too.
    pub fn gc_enabled(&self) -> Result<bool> {
        self.flag(GC_ENABLED, true)
    }

    /// Fails unless the table may delete its files.
    pub fn check_owns_files(&self, table: &str) -> Result<()> {
        if self.gc_enabled()? { Ok(()) } else { Err(files_are_shared(table, &format!("{GC_ENABLED} is false"))) }
    }

    pub fn optimizes_itself(&self) -> Result<bool> {
        self.flag("nunatak.auto-optimize", false)
    }

    pub fn retry_policy(&self) -> Result<RetryPolicy> {
        let millis = |key, default| Ok::<_, Error>(Duration::from_millis(self.number(key)?.unwrap_or(default)));
        Ok(RetryPolicy {
            retries: self.number("commit.retry.num-retries")?,
            min_wait: millis("commit.retry.min-wait-ms", 5)?,
            max_wait: millis("commit.retry.max-wait-ms", 1000)?,
            timeout: millis("commit.retry.total-timeout-ms", 120_000)?,
        })
    }

    pub fn write_settings(
        &self,
        schema: &Schema,
        spec: &Arc<PartitionSpec>,
        data_folder: String,
    ) -> Result<WriteSettings> {
        if let Some(format) = self.get("write.format.default").filter(|format| !format.eq_ignore_ascii_case("parquet"))
        {
            return Err(Error::unsupported(format!(
                "write.format.default is '{format}', and only Parquet is supported"
            )));
        }
        let (mut column_metrics, mut bloom_filters) = (HashMap::new(), HashMap::new());
        if self.0.keys().any(|key| column_of(key).is_some()) {
            for (id, name) in descendants(&schema.fields).map(|field| (field.id, schema.path_name(field.id))) {
                column_metrics.extend(self.metrics_mode(&format!("{COLUMN_METRICS}{name}"))?.map(|mode| (id, mode)));
                bloom_filters.extend(self.bloom_filter(&name)?.map(|filter| (id, filter)));
            }
        }
        Ok(WriteSettings {
            change_folder: None,
            clustering: Vec::new(),
            data_folder,
            file_ending: ".parquet".to_owned(),
            spec: spec.clone(),
            sort_order: None,
            bloom_filters,
            target_file_bytes: self.size("write.target-file-size-bytes", 512 << 20)?,
            row_group_bytes: self.size("write.parquet.row-group-size-bytes", 128 << 20)?,
            page_bytes: self.size("write.parquet.page-size-bytes", 1 << 20)?,
            page_rows: self.size("write.parquet.page-row-limit", 20_000)?,
            dictionary_bytes: self.size("write.parquet.dict-size-bytes", 2 << 20)?,
            compression: self.compression()?,
            // Spark's vectorized reader of Iceberg tables fails on it before Iceberg 1.10.
            allows_delta_encoding: self.flag("nunatak.parquet.delta-encoding", false)?,
            default_metrics: self.metrics_mode("write.metadata.metrics.default")?.unwrap_or(MetricsMode::Truncate(16)),
            column_metrics,
            stored_names: Arc::default(),
            refuses_empty_partition_values: false,
            checks: Vec::new(),
        })
    }

    fn compression(&self) -> Result<Compression> {
        const LEVEL: &str = "write.parquet.compression-level";
        let codecs = [
            ("zstd", Compression::ZSTD(ZstdLevel::default())),
            ("gzip", Compression::GZIP(GzipLevel::default())),
            ("brotli", Compression::BROTLI(BrotliLevel::default())),
            ("snappy", Compression::SNAPPY),
            // Hadoop's framing of the older LZ4 codec takes no block over 256 KiB, and our pages are larger.
            ("lz4", Compression::LZ4_RAW),
            ("lz4_raw", Compression::LZ4_RAW),
            ("uncompressed", Compression::UNCOMPRESSED),
        ];
        let codec = self.choice("write.parquet.compression-codec", &codecs)?.unwrap_or(codecs[0].1);
        match (codec, self.number::<i32>(LEVEL)?) {
            (Compression::ZSTD(_), Some(level)) => ZstdLevel::try_new(level).map(Compression::ZSTD),
            (Compression::GZIP(_), Some(level)) => GzipLevel::try_new(level.cast_unsigned()).map(Compression::GZIP),
            (Compression::BROTLI(_), Some(level)) => {
                BrotliLevel::try_new(level.cast_unsigned()).map(Compression::BROTLI)
            }
            _ => Ok(codec),
        }
        .context(|| format!("table property {LEVEL}"))
    }

    fn bloom_filter(&self, column: &str) -> Result<Option<BloomFilter>> {
        let is_rate = |rate: &f64| *rate > 0.0 && *rate < 1.0;
        let rate = self.parse(&format!("{BLOOM_FPP}{column}"), "a number between 0 and 1", |value| {
            value.parse().ok().filter(is_rate)
        });
        let false_positive_rate = rate?.unwrap_or(0.01);
        // A split-block filter takes this many bytes for each value.
        let bytes_each = -1.0 / (1.0 - false_positive_rate.powf(0.125)).ln();
        let most = (self.size("write.parquet.bloom-filter-max-bytes", 1 << 20)? as f64 / bytes_each) as usize;
        let max_distinct_values = self.size(&format!("{BLOOM_NDV}{column}"), most)?.min(most).max(1) as u64;
        let is_enabled = self.flag(&format!("{BLOOM_ENABLED}{column}"), false)?;
        Ok(is_enabled.then_some(BloomFilter { false_positive_rate, max_distinct_values }))
    }

    fn metrics_mode(&self, key: &str) -> Result<Option<MetricsMode>> {
        self.parse(key, "none, counts, truncate(length) or full", |value| match value {
            "none" => Some(MetricsMode::None),
            "counts" => Some(MetricsMode::Counts),
            "full" => Some(MetricsMode::Full),
            _ => value
                .strip_prefix("truncate(")?
                .strip_suffix(')')?
                .parse()
                .ok()
                .filter(|length| *length > 0)
                .map(MetricsMode::Truncate),
        })
    }
}
