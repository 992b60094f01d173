//! All that a running scan asks of its table. An executor has this much of a table, and no more.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;

use crate::error::Result;
use crate::storage::Storage;
use crate::table::{ColumnMatching, Positions, ScanFile, Table};

/// The methods mean what those of [`Table`] do.
#[async_trait]
pub(crate) trait Origin: Debug + Send + Sync {
    fn name(&self) -> &str;

    #[cfg(feature = "distributed")]
    fn format(&self) -> &str;

    fn storage(&self) -> &Storage;

    fn column_matching(&self) -> ColumnMatching<'_>;

    async fn deleted_positions(&self, file: &ScanFile) -> Result<Arc<Positions>>;
}

#[async_trait]
impl Origin for Arc<dyn Table> {
    fn name(&self) -> &str {
        Table::name(&**self)
    }

    #[cfg(feature = "distributed")]
    fn format(&self) -> &str {
        Table::format(&**self).name()
    }

    fn storage(&self) -> &Storage {
        Table::storage(&**self)
    }

    fn column_matching(&self) -> ColumnMatching<'_> {
        Table::column_matching(&**self)
    }

    async fn deleted_positions(&self, file: &ScanFile) -> Result<Arc<Positions>> {
        Table::deleted_positions(&**self, file).await
    }
}
