//! What a table demands of its readers and writers, and the properties that go with that.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::table::TableProperties;

pub(crate) const CONSTRAINT_PREFIX: &str = "delta.constraints.";
pub(super) const APPEND_ONLY: &str = "delta.appendOnly";
pub(super) const CHANGE_DATA_FEED: &str = "delta.enableChangeDataFeed";
pub(super) const DELETION_VECTORS: &str = "delta.enableDeletionVectors";
pub(super) const IN_COMMIT_TIMESTAMPS: &str = "delta.enableInCommitTimestamps";
pub(super) const MAPPING_MODE: &str = "delta.columnMapping.mode";
pub(super) const MAX_COLUMN_ID: &str = "delta.columnMapping.maxColumnId";
pub(super) const PROTECTED_BEFORE: &str = "delta.requireCheckpointProtectionBeforeVersion";
pub(super) const ROW_TRACKING: &str = "delta.enableRowTracking";
pub(super) const TYPE_WIDENING: &str = "delta.enableTypeWidening";
/// They name the hidden columns for a row's id and for its commit version.
pub(super) const LINEAGE_COLUMNS: [&str; 2] =
    ["delta.rowTracking.materializedRowIdColumnName", "delta.rowTracking.materializedRowCommitVersionColumnName"];

/// Each feature with the property that turns it on.
pub(super) const SWITCHES: [(&str, &str); 6] = [
    ("appendOnly", APPEND_ONLY),
    ("changeDataFeed", CHANGE_DATA_FEED),
    ("deletionVectors", DELETION_VECTORS),
    ("inCommitTimestamp", IN_COMMIT_TIMESTAMPS),
    ("rowTracking", ROW_TRACKING),
    ("typeWidening", TYPE_WIDENING),
];

/// Before version 7, a writer version stands for the features up to it.
const LEGACY: [(&str, i32); 7] = [
    ("appendOnly", 2),
    ("invariants", 2),
    ("checkConstraints", 3),
    ("changeDataFeed", 4),
    ("generatedColumns", 4),
    ("columnMapping", 5),
    ("identityColumns", 6),
];
const FOR_READERS: [&str; 12] = [
    "catalogManaged",
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantShredding-preview",
    "variantType",
    "variantType-preview",
];
const FOR_WRITERS: [&str; 10] = [
    "allowColumnDefaults",
    "checkpointProtection",
    "clustering",
    "domainMetadata",
    "icebergCompatV1",
    "icebergCompatV2",
    "icebergCompatV3",
    "inCommitTimestamp",
    "materializePartitionColumns",
    "rowTracking",
];

/// Each feature with one that Spark demands beside it.
const DEPENDENCIES: [(&str, &str); 7] = [
    ("clustering", "domainMetadata"),
    ("icebergCompatV1", "columnMapping"),
    ("icebergCompatV2", "columnMapping"),
    ("icebergCompatV3", "columnMapping"),
    ("icebergCompatV3", "rowTracking"),
    ("rowTracking", "domainMetadata"),
    ("variantShredding", "variantType"),
];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Protocol {
    pub min_reader_version: i32,
    pub min_writer_version: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reader_features: Option<BTreeSet<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writer_features: Option<BTreeSet<String>>,
}

impl Default for Protocol {
    fn default() -> Self {
        Self { min_reader_version: 1, min_writer_version: 2, reader_features: None, writer_features: None }
    }
}

fn legacy_version(feature: &str) -> Option<i32> {
    LEGACY.iter().find(|(name, _)| *name == feature).map(|(_, version)| *version)
}

pub(super) fn is_known(feature: &str) -> bool {
    legacy_version(feature).is_some() || FOR_READERS.contains(&feature) || FOR_WRITERS.contains(&feature)
}

impl Protocol {
    pub fn features(&self) -> BTreeSet<&str> {
        let implied = LEGACY.iter().filter(|(_, since)| (*since..7).contains(&self.min_writer_version));
        let listed = self.reader_features.iter().chain(&self.writer_features).flatten();
        implied.map(|(name, _)| *name).chain(listed.map(String::as_str)).collect()
    }

    /// The lowest protocol that lists just these features.
    pub fn with_only(features: BTreeSet<&str>) -> Self {
        let legacy = |min_writer_version| Self {
            min_reader_version: 1 + min_writer_version / 5,
            min_writer_version,
            ..Self::default()
        };
        if let Some(same) = (2..7).map(legacy).find(|legacy| legacy.features() == features) {
            return same;
        }
        let all: BTreeSet<_> = features.into_iter().map(str::to_owned).collect();
        let for_readers: BTreeSet<_> = all.iter().filter(|own| FOR_READERS.contains(&own.as_str())).cloned().collect();
        let min_reader_version = match for_readers.iter().any(|own| own != "columnMapping") {
            true => 3,
            false => 1 + i32::from(!for_readers.is_empty()),
        };
        let reader_features = Some(for_readers).filter(|_| min_reader_version == 3);
        Self { min_reader_version, min_writer_version: 7, reader_features, writer_features: Some(all) }
    }

    /// A feature's preview counts as the feature.
    pub fn has(&self, feature: &str) -> bool {
        self.features().iter().any(|own| *own == feature || own.strip_suffix("-preview") == Some(feature))
    }

    /// The lowest protocol that has this one's features, `feature`, and those that it depends on.
    pub fn require(&mut self, feature: &str) {
        for (_, needed) in DEPENDENCIES.iter().filter(|(own, _)| *own == feature.trim_end_matches("-preview")) {
            self.require(needed);
        }
        if self.has(feature) {
            // Writer versions 5 and 6 imply column mapping for writers alone.
            if feature == "columnMapping" {
                self.min_reader_version = self.min_reader_version.max(2);
                self.reader_features.iter_mut().for_each(|features| features.extend([feature.to_owned()]));
            }
            return;
        }
        let mut all: BTreeSet<_> = self.features().into_iter().chain([feature]).map(str::to_owned).collect();
        match legacy_version(feature).filter(|_| self.min_writer_version < 7) {
            Some(version) => self.min_writer_version = version,
            None => (self.min_writer_version, self.writer_features) = (7, Some(all.clone())),
        }
        all.retain(|feature| FOR_READERS.contains(&feature.as_str()));
        if self.min_reader_version == 3 || all.iter().any(|feature| feature != "columnMapping") {
            (self.min_reader_version, self.reader_features) = (3, Some(all));
        } else if !all.is_empty() {
            self.min_reader_version = 2;
        }
    }

    #[cfg_attr(not(feature = "delta"), allow(dead_code, reason = "only the kernel opens a table"))]
    pub fn check_readable(&self) -> Result<()> {
        match self.reader_features.iter().flatten().find(|feature| !FOR_READERS.contains(&feature.as_str())) {
            Some(feature) => {
                Err(Error::unsupported(format!("it needs the reader feature {feature}, which is not supported")))
            }
            None => Ok(()),
        }
    }

    /// Why we must not write the table, if so.
    pub fn obstacle(&self) -> Option<String> {
        let unknown = self
            .features()
            .into_iter()
            .find(|feature| !is_known(feature))
            .map(|feature| format!("the writer feature {feature}"));
        let need =
            unknown.or((self.min_writer_version > 7).then(|| format!("writer version {}", self.min_writer_version)));
        need.map(|need| format!("it needs {need}, which is not supported"))
    }
}

/// The log of a catalog-managed table may lack its newest commits.
pub(super) fn needs_its_catalog() -> Error {
    Error::unsupported("it has the feature catalogManaged, so it can be used only through its catalog")
}

/// A property such as `interval 7 days`, in milliseconds.
pub(super) fn duration(properties: TableProperties, key: &str, default_days: i64) -> Result<i64> {
    const DAY: i64 = 86_400_000;
    let units = [
        ("millisecond", 1),
        ("second", 1000),
        ("minute", 60_000),
        ("hour", 3_600_000),
        ("day", DAY),
        ("week", 7 * DAY),
    ];
    let parse = |text: &str| {
        let words: Vec<_> = text.split_whitespace().skip_while(|word| *word == "interval").collect();
        let term = |pair: &[&str]| {
            let (_, length) =
                units.iter().find(|(unit, _)| Some(*unit) == pair.get(1).map(|word| word.trim_end_matches('s')))?;
            i64::from(pair[0].parse::<u32>().ok()?).checked_mul(*length)
        };
        words.chunks(2).map(term).reduce(|all, term| all?.checked_add(term?))?
    };
    Ok(properties.parse(key, "a time such as 'interval 7 days'", parse)?.unwrap_or(default_days * DAY))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readers_learn_of_mapping_that_only_writers_knew() {
        let mut protocol = Protocol { min_writer_version: 6, ..Protocol::default() };
        protocol.require("columnMapping");
        assert_eq!((protocol.min_reader_version, protocol.min_writer_version), (2, 6));
    }

    #[test]
    fn an_upgrade_keeps_what_the_old_version_implied() {
        let mut protocol = Protocol::default();
        protocol.require("columnMapping");
        assert_eq!(
            (protocol.min_reader_version, protocol.min_writer_version, &protocol.writer_features),
            (2, 5, &None)
        );
        protocol.require("deletionVectors");
        assert_eq!(protocol.reader_features, Some(["columnMapping", "deletionVectors"].map(str::to_owned).into()));
        assert!(
            protocol.min_writer_version == 7 && protocol.has("checkConstraints") && !protocol.has("identityColumns")
        );
    }
}
