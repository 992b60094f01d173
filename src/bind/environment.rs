//! The part of a session that a statement is bound in.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Ident;

use super::catalogs::Catalogs;
use super::names::pick;
use super::views::View;
use crate::error::{Error, ErrorClass, Result};
use crate::table::Transaction;

/// What statements change in a session. Each statement works on the one that it began with.
#[derive(Debug, Clone)]
pub(crate) struct Environment {
    pub catalogs: Catalogs,
    pub views: Vec<Arc<View>>,
    pub variables: HashMap<String, String>,
    pub overwrites_dynamically: bool,
    pub wap_branch: Option<String>,
    /// The snapshot properties that the session adds to every commit.
    pub summary: BTreeMap<String, String>,
    pub transaction: Option<Arc<Transaction>>,
    pub is_read_only: bool,
}

impl Environment {
    pub fn new(catalogs: Catalogs) -> Self {
        Self {
            catalogs,
            views: Vec::new(),
            variables: HashMap::new(),
            overwrites_dynamically: false,
            wap_branch: None,
            summary: BTreeMap::new(),
            transaction: None,
            is_read_only: false,
        }
    }

    /// A temporary one.
    pub fn view(&self, name: &[Ident]) -> Result<Option<&View>> {
        match name {
            [name] => pick(name, self.views.iter().map(Arc::as_ref), |view| &view.name),
            _ => Ok(None),
        }
    }

    pub fn check_may_write(&self) -> Result<()> {
        match self.is_read_only {
            true => Err(Error::of(ErrorClass::ReadOnlySession, "this statement writes, and the session is read-only")),
            false => Ok(()),
        }
    }

    /// For a statement that changes more than rows.
    pub fn check_no_transaction(&self) -> Result<()> {
        match self.transaction {
            Some(_) => {
                Err(Error::unsupported("a transaction can change only rows; COMMIT or ROLLBACK before this statement"))
            }
            None => Ok(()),
        }
    }
}
