//! Puffin files. A reader of vectors needs no footer: a manifest says where each blob lies.

use std::ops::Range;

use serde_json::json;

use super::Json;
use crate::error::Result;
use crate::table::{MetadataColumn, Positions, vector};

const MAGIC: &[u8] = b"PFA1";

/// A file with the vector of one data file, and the bytes that the vector takes in it.
pub(crate) fn encode_vector(data_file: &str, positions: &Positions) -> Result<(Vec<u8>, Range<u64>)> {
    let about = json!({
        "type": "deletion-vector-v1",
        "fields": [MetadataColumn::Pos.id()],
        "snapshot-id": -1,
        "sequence-number": -1,
        "properties": {"referenced-data-file": data_file, "cardinality": positions.len().to_string()},
    });
    let (content, mut ranges) = encode_blobs(vec![(about, vector::encode(positions)?)]);
    Ok((content, ranges.pop().unwrap_or_default()))
}

/// Takes each blob's metadata and content.
pub(crate) fn encode_blobs(contents: Vec<(Json, Vec<u8>)>) -> (Vec<u8>, Vec<Range<u64>>) {
    let mut file = MAGIC.to_vec();
    let (mut blobs, mut ranges) = (Vec::new(), Vec::new());
    for (mut about, content) in contents {
        let offset = file.len() as u64;
        (about["offset"], about["length"]) = (offset.into(), content.len().into());
        blobs.push(about);
        file.extend(content);
        ranges.push(offset..file.len() as u64);
    }
    let footer = json!({"blobs": blobs, "properties": {"created-by": concat!("Nunatak ", env!("CARGO_PKG_VERSION"))}})
        .to_string();
    let no_flags = [0; 4];
    file.extend([MAGIC, footer.as_bytes(), &(footer.len() as u32).to_le_bytes(), &no_flags, MAGIC].concat());
    (file, ranges)
}
