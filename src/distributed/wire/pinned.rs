//! A table as an executor knows it.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::catalog::format_named;
use crate::error::{Error, Result};
use crate::files::PLAIN;
use crate::scan::Origin;
use crate::storage::Storage;
use crate::table::{ColumnMatching, NameMapping, Positions, ScanFile};

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct TableSpec {
    name: String,
    format: String,
    matching: Matching,
}

#[derive(Debug, Serialize, Deserialize)]
enum Matching {
    Id(Option<NameMapping>),
    IdOrName(NameMapping),
    Name(NameMapping),
}

impl TableSpec {
    pub fn of(table: &dyn Origin) -> Self {
        let matching = match table.column_matching() {
            ColumnMatching::Id(mapping) => Matching::Id(mapping.cloned()),
            ColumnMatching::IdOrName(mapping) => Matching::IdOrName(mapping.clone()),
            ColumnMatching::Name(mapping) => Matching::Name(mapping.clone()),
        };
        Self { name: table.name().to_owned(), format: table.format().to_owned(), matching }
    }

    pub fn on(self, storage: Storage) -> Arc<dyn Origin> {
        let storage = if self.format == PLAIN { storage.with_own_cache() } else { storage };
        Arc::new(Pinned(self, storage))
    }
}

#[derive(Debug)]
struct Pinned(TableSpec, Storage);

#[async_trait]
impl Origin for Pinned {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn format(&self) -> &str {
        &self.0.format
    }

    fn storage(&self) -> &Storage {
        &self.1
    }

    fn column_matching(&self) -> ColumnMatching<'_> {
        match &self.0.matching {
            Matching::Id(mapping) => ColumnMatching::Id(mapping.as_ref()),
            Matching::IdOrName(mapping) => ColumnMatching::IdOrName(mapping),
            Matching::Name(mapping) => ColumnMatching::Name(mapping),
        }
    }

    async fn deleted_positions(&self, file: &ScanFile) -> Result<Arc<Positions>> {
        match format_named(self.format()) {
            Some(format) => format.deleted_positions(&self.1, file).await,
            None if self.format() == PLAIN => Ok(Arc::default()),
            None => Err(Error::unsupported(format!("the executor cannot read the format {}", self.format()))),
        }
    }
}
