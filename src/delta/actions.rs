//! The lines of a commit file, and the paths in them.

use std::collections::BTreeMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::Json;
use super::protocol::Protocol;
use crate::error::{Error, Result};
use crate::storage::location::{below, bucket_and_key, is_remote, join};

type Extra = serde_json::Map<String, Json>;

/// One of its fields is set, or none if it is of a kind that we need not know.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Action {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit_info: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta_data: Option<Metadata>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub txn: Option<Txn>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain_metadata: Option<Domain>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub add: Option<FileAction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remove: Option<FileAction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cdc: Option<FileAction>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Metadata {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    pub format: Json,
    pub schema_string: String,
    pub partition_columns: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_time: Option<i64>,
    pub configuration: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Txn {
    pub app_id: String,
    pub version: i64,
    pub last_updated: Option<i64>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Domain {
    pub domain: String,
    pub configuration: String,
    pub removed: bool,
}

/// An add, a remove or a change file.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct FileAction {
    /// A URI. It is repeated exactly, as readers match a remove to its add by this text.
    pub path: String,
    pub partition_values: Option<BTreeMap<String, Option<String>>>,
    pub size: Option<u64>,
    #[serde(default)]
    pub data_change: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modification_time: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub extended_file_metadata: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stats: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<Extra>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_vector: Option<Vector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_row_id: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_row_commit_version: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clustering_provider: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Vector {
    pub storage_type: String,
    pub path_or_inline_dv: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<u32>,
    pub size_in_bytes: u32,
    pub cardinality: u64,
}

impl FileAction {
    /// The data file, and the file of its vector if that is stored in one.
    pub fn locations(&self, root: &str) -> Result<Vec<String>> {
        let vector = self.deletion_vector.as_ref().map(|vector| vector.location(root)).transpose()?.flatten();
        Ok([location_of(&self.path, root)?].into_iter().chain(vector).collect())
    }
}

impl Action {
    pub fn adding(file: FileAction) -> Self {
        Self { add: Some(file), ..Self::default() }
    }

    /// The remove carries the add's vector, by which readers know which add it ends.
    pub fn removing(file: &FileAction, data_change: bool, timestamp: i64) -> Self {
        let (deletion_timestamp, extended_file_metadata) = (Some(timestamp), Some(true));
        let (modification_time, clustering_provider) = (None, None);
        let remove = FileAction {
            data_change,
            deletion_timestamp,
            extended_file_metadata,
            modification_time,
            clustering_provider,
            ..file.clone()
        };
        Self { remove: Some(remove), ..Self::default() }
    }
}

pub(super) fn decode(lines: &[u8]) -> Result<Vec<Action>> {
    serde_json::Deserializer::from_slice(lines).into_iter().collect::<Result<_, _>>().map_err(Error::invalid)
}

pub(super) fn encode(actions: &[Action]) -> Result<Vec<u8>> {
    let mut lines = Vec::new();
    for action in actions {
        serde_json::to_writer(&mut lines, action).map_err(Error::invalid)?;
        lines.push(b'\n');
    }
    Ok(lines)
}

/// The location that a URI in the log of the table at `root` means. It is decoded exactly once.
pub(super) fn location_of(uri: &str, root: &str) -> Result<String> {
    let path =
        percent_decode_str(uri).decode_utf8().map_err(|_| Error::invalid(format!("the path {uri} is not UTF-8")))?;
    Ok(match (path.strip_prefix("file:"), bucket_and_key(root)) {
        (Some(local), _) if uri.starts_with("file:/") => {
            format!("/{}", local.trim_start_matches("//localhost/").trim_start_matches('/'))
        }
        _ if is_remote(uri) => path.into_owned(),
        (_, bucket) if uri.starts_with('/') => format!("{}{path}", bucket.map_or("", |(bucket, _)| bucket)),
        _ => join(root, &path),
    })
}

pub(super) fn uri_of(location: &str, root: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/').remove(b'=');
    let (start, path) = match (below(root, location), bucket_and_key(location)) {
        (Some(relative), _) => ("", relative),
        (None, Some((bucket, _))) => (bucket, &location[bucket.len()..]),
        (None, None) => {
            // DuckDB takes a `file:` URI for a relative path.
            let scheme = if is_remote(root) { "file://" } else { "" };
            (scheme, below("/", location).map_or(location, |rest| &location[location.len() - rest.len() - 1..]))
        }
    };
    format!("{start}{}", utf8_percent_encode(path, ESCAPED))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_escaped_once_and_decoded_once() {
        for (root, location, uri) in [
            ("/t", "/t/s=a%2Fb c+d:e/f", "s=a%252Fb%20c%2Bd%3Ae/f"),
            ("/t", "/else where/f", "/else%20where/f"),
            ("s3://b/t", "/else where/f", "file:///else%20where/f"),
            ("s3://b/t", "s3a://c/#/f", "s3a://c/%23/f"),
        ] {
            assert_eq!((uri_of(location, root).as_str(), location_of(uri, root).unwrap().as_str()), (uri, location));
        }
        assert_eq!(uri_of("file:/a/f", "/t"), "/a/f");
        assert_eq!(location_of("file:/a/f+g", "/t").unwrap(), "/a/f+g");
    }
}
