//! The options of a read or a write. One that nothing takes is refused, since it might have changed the rows.

use std::collections::{BTreeMap, HashMap};

use datafusion::sql::sqlparser::ast::Expr;

use crate::error::{Error, Result};
use crate::serve::connect::errors::refused;
use crate::syntax::trees::{call, text};

/// By the name in lower case, the name as it was written and the value.
pub(in crate::serve::connect) struct Options(BTreeMap<String, (String, String)>);

impl Options {
    pub fn new(options: HashMap<String, String>) -> Self {
        Self(options.into_iter().map(|(name, value)| (name.to_lowercase(), (name, value))).collect())
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name).map(|(_, value)| value)
    }

    pub fn flag(&mut self, name: &str) -> Result<bool> {
        let parse = |value: String| {
            value.to_lowercase().parse().map_err(|_| Error::invalid(format!("the option {name} is true or false")))
        };
        self.take(name).map_or(Ok(false), parse)
    }

    pub fn take_all(&mut self, is_wanted: impl Fn(&str) -> bool) -> BTreeMap<String, String> {
        self.0.extract_if(.., |name, _| is_wanted(name)).map(|(_, written)| written).collect()
    }

    /// As functions such as `from_csv` take them.
    pub fn as_map(&self) -> Expr {
        call("map", self.0.values().flat_map(|(name, value)| [text(name), text(value)]))
    }

    pub fn check_is_empty(&self, target: &str) -> Result<()> {
        self.0.values().next().map_or(Ok(()), |(name, _)| Err(refused(&format!("the option {name} for {target}"))))
    }
}
