//! A table of either format, for the statements that are particular to one.

use std::ops::Deref;
use std::sync::Arc;

use async_trait::async_trait;

use super::hadoop::HadoopCatalog;
use super::{Catalog, Provenance};
use crate::delta::{self, DeltaTable, Registrar};
use crate::error::{Context, Error, ErrorKind, Result};
use crate::iceberg::{self, IcebergTable, TableId};
use crate::storage::location::split;
use crate::table::{MIRROR_LOCATION, Table};

/// A mirror that keeps losing to other writers is being kept current by them.
const MAX_MIRROR_ROUNDS: usize = 20;

#[derive(Debug, Clone)]
pub(crate) enum AnyTable {
    Iceberg(Arc<IcebergTable>),
    Delta(Arc<DeltaTable>),
}

impl Deref for AnyTable {
    type Target = dyn Table;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Iceberg(table) => &**table,
            Self::Delta(table) => &**table,
        }
    }
}

impl From<IcebergTable> for AnyTable {
    fn from(table: IcebergTable) -> Self {
        Self::Iceberg(Arc::new(table))
    }
}

impl From<DeltaTable> for AnyTable {
    fn from(table: DeltaTable) -> Self {
        Self::Delta(Arc::new(table))
    }
}

/// A Delta table's place in a catalog.
#[derive(Debug)]
pub(crate) struct Entry(pub Arc<dyn Catalog>, pub TableId);

#[async_trait]
impl Registrar for Entry {
    async fn register(&self, table: &DeltaTable) -> Result<()> {
        self.0.register_delta(&self.1, table, Provenance::Created).await
    }

    async fn root(&self) -> Result<Option<String>> {
        Ok(self.0.find_delta(&self.1).await?.map(|site| site.root))
    }

    async fn is_shared(&self, root: &str) -> Result<bool> {
        self.0.is_shared_folder(root).await
    }

    async fn claim(&self, root: &str) -> Result<()> {
        self.0.claim_folder(root).await
    }
}

impl AnyTable {
    pub async fn load(catalog: &Arc<dyn Catalog>, id: &TableId) -> Result<Option<Self>> {
        if let Some(table) = IcebergTable::load(&(Arc::clone(catalog) as _), id).await? {
            return Ok(Some(table.into()));
        }
        let name = format!("{}.{id}", catalog.name());
        let Some(site) = catalog.find_delta(id).await.context(|| format!("table {name}"))? else { return Ok(None) };
        let entry = Arc::new(Entry(Arc::clone(catalog), id.clone()));
        Ok(Some(DeltaTable::open(name, site).await?.named_by(entry).into()))
    }

    pub fn shared(&self) -> Arc<dyn Table> {
        match self {
            Self::Iceberg(table) => Arc::clone(table) as _,
            Self::Delta(table) => Arc::clone(table) as _,
        }
    }

    /// `what` is the thing that only Iceberg has.
    pub fn iceberg(&self, what: &str) -> Result<&Arc<IcebergTable>> {
        match self {
            Self::Iceberg(table) => Ok(table),
            Self::Delta(table) => {
                Err(Error::unsupported(format!("{what} is for Iceberg tables, and {} is a Delta table", table.name())))
            }
        }
    }

    /// Without what a statement adds to its commits.
    pub fn unattached(&self) -> Self {
        match self {
            Self::Iceberg(table) => IcebergTable::clone(table).with_context(Default::default()).into(),
            Self::Delta(table) => DeltaTable::clone(table).with_context(Default::default()).into(),
        }
    }

    /// Brings its mirror, if it has one, up to the newest version of its main branch.
    pub async fn update_mirror(&self) -> Result<()> {
        let Some(folder) = self.properties().get(MIRROR_LOCATION) else { return Ok(()) };
        let source = match self.unattached() {
            Self::Iceberg(table) => Arc::new(table.at(iceberg::Version::main())?),
            other => other.shared(),
        };
        // The statement may have taken the property away.
        match source.refresh().await? {
            source if source.properties().get(MIRROR_LOCATION) == Some(folder) => self.reflect(source, folder).await,
            _ => Ok(()),
        }
    }

    pub async fn reflect(&self, source: Arc<dyn Table>, folder: &str) -> Result<()> {
        let storage = self.storage();
        let once = async || match self {
            Self::Iceberg(_) => {
                delta::reflect(
                    &*source,
                    delta::Site { root: folder.to_owned(), storage: storage.clone(), read_only: None },
                )
                .await
            }
            Self::Delta(_) => {
                let (parent, name) = split(folder);
                let (catalog, id) = (
                    Arc::new(HadoopCatalog::new("mirror", parent, storage)) as _,
                    TableId { namespace: Vec::new(), name: name.to_owned() },
                );
                iceberg::reflect(&*source, &catalog, &id, folder).await
            }
        };
        for _ in 1..MAX_MIRROR_ROUNDS {
            match Box::pin(once()).await {
                // Another writer may have found nothing to do, just before we wrote an older state.
                Ok(shown) if shown.snapshot_id() != source.refresh().await?.snapshot_id() => {}
                Err(error) if error.kind() == ErrorKind::Conflict => {}
                outcome => return outcome.map(drop).context(|| format!("cannot mirror table {}", self.name())),
            }
        }
        Box::pin(once()).await.map(drop).context(|| format!("cannot mirror table {}", self.name()))
    }
}
