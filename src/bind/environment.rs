//! The part of a session that a statement is bound in.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::{Expr, Ident};

use super::catalogs::Catalogs;
use super::datasets::Datasets;
use super::names::{can_mean, pick};
use super::views::View;
use crate::error::{Error, ErrorClass, Result};
use crate::functions::spark::Typed;
use crate::syntax::statement::SqlFunction;
use crate::table::Transaction;

/// What statements change in a session. Each statement works on the one that it began with.
#[derive(Debug, Clone)]
pub(crate) struct Environment {
    pub catalogs: Catalogs,
    pub views: Vec<Arc<View>>,
    pub variables: HashMap<String, String>,
    pub objects: Arc<SessionObjects>,
    pub overwrites_dynamically: bool,
    pub wap_branch: Option<String>,
    /// The snapshot properties that the session adds to every commit.
    pub summary: BTreeMap<String, String>,
    pub transaction: Option<Arc<Transaction>>,
    pub is_read_only: bool,
    /// Only the copy that one statement of Spark Connect works on has any.
    pub datasets: Option<Arc<Datasets>>,
}

/// The variables and the functions that Spark's dialect gives a session.
#[derive(Debug, Clone, Default)]
pub(crate) struct SessionObjects {
    /// The arguments of an EXECUTE IMMEDIATE are among them, under names such as `$1`.
    pub variables: Vec<Variable>,
    pub functions: Vec<Arc<SqlFunction>>,
}

#[derive(Debug, Clone)]
pub(crate) struct Variable {
    pub name: String,
    pub value: Typed,
    pub default: Option<Expr>,
}

impl SessionObjects {
    pub fn variable(&self, name: &Ident) -> Option<&Variable> {
        self.variables.iter().rfind(|own| can_mean(name, &own.name))
    }

    pub fn function(&self, name: &str) -> Option<&Arc<SqlFunction>> {
        self.functions.iter().find(|own| can_mean(&own.name, name))
    }
}

impl Environment {
    pub fn new(catalogs: Catalogs) -> Self {
        Self {
            catalogs,
            views: Vec::new(),
            variables: HashMap::new(),
            objects: Arc::default(),
            overwrites_dynamically: false,
            wap_branch: None,
            summary: BTreeMap::new(),
            transaction: None,
            is_read_only: false,
            datasets: None,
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
    /// For a `statement` that would not hold its change back.
    pub fn check_publishes(&self, statement: &str) -> Result<()> {
        let key = match &self.wap_branch {
            Some(_) => "spark.wap.branch",
            None if self.summary.contains_key(crate::table::WAP_ID) => "spark.wap.id",
            None => return Ok(()),
        };
        Err(Error::unsupported(format!("{statement} works on the whole table; RESET {key} first")))
    }

    pub fn check_no_transaction(&self) -> Result<()> {
        match self.transaction {
            Some(_) => {
                Err(Error::unsupported("a transaction can change only rows; COMMIT or ROLLBACK before this statement"))
            }
            None => Ok(()),
        }
    }
}
