//! The objects that a statement reads and writes.

use std::collections::BTreeSet;
use std::fmt::{self, Display};

/// What sort of thing an [`Object`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ObjectKind {
    /// A catalog, whose contents the statement lists.
    Catalog,
    /// A namespace.
    Namespace,
    /// A table of a catalog. A branch, an earlier version or a metadata table counts as its table.
    Table,
    /// A view that a catalog stores.
    View,
    /// Files, or a table that is named by its folder.
    Path,
    /// A temporary view, or a table that is registered with DataFusion.
    Temporary,
}

/// Something that a [`Statement`](crate::Statement) reads or writes.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Object {
    kind: ObjectKind,
    name: Vec<String>,
}

impl Object {
    pub(crate) fn new(kind: ObjectKind, name: Vec<String>) -> Self {
        Self { kind, name }
    }

    pub(crate) fn path(path: &str) -> Self {
        Self::new(ObjectKind::Path, vec![path.to_owned()])
    }

    /// What sort of thing it is.
    pub fn kind(&self) -> ObjectKind {
        self.kind
    }

    /// The catalog, the levels of the namespace and the object's own name, each spelled as the catalog has it. A path
    /// is one part.
    pub fn name(&self) -> &[String] {
        &self.name
    }
}

/// The parts of its name, joined by dots.
impl Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name.join("."))
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Accesses {
    pub reads: BTreeSet<Object>,
    pub writes: BTreeSet<Object>,
}
