//! Which SQL a session speaks.

use std::any::Any;
use std::fmt;
use std::str::FromStr;

use datafusion::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};

use crate::error::{Error, Result};

pub(crate) const DIALECT_SETTING: &str = "nunatak.dialect";

/// The rules by which statements are read, and by which their expressions get their types and values.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dialect {
    /// DataFusion's SQL, which is close to PostgreSQL's.
    #[default]
    DataFusion,
    /// The SQL of Spark 4.1.
    Spark,
}

impl Dialect {
    /// `text` as a string literal.
    pub fn string(self, text: &str) -> String {
        match self {
            Self::DataFusion => format!("'{}'", text.replace('\'', "''")),
            Self::Spark => format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'")),
        }
    }
}

impl FromStr for Dialect {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = [Self::DataFusion, Self::Spark].into_iter().find(|own| own.to_string().eq_ignore_ascii_case(name));
        found.ok_or_else(|| Error::invalid(format!("the dialect is datafusion or spark, and not '{name}'")))
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::DataFusion => "datafusion",
            Self::Spark => "spark",
        })
    }
}

/// A dialect, with the setting that changes what its expressions give.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Language {
    pub dialect: Dialect,
    /// Set by `spark.sql.ansi.enabled = false`. Bad values then give NULL, as they did in Spark 3.
    pub is_legacy: bool,
}

impl Language {
    pub fn of(options: &ConfigOptions) -> Self {
        options.extensions.get::<Self>().copied().unwrap_or_default()
    }

    pub fn is_spark(self) -> bool {
        self.dialect == Dialect::Spark
    }

    pub fn change(options: &mut ConfigOptions, change: impl FnOnce(&mut Self)) {
        let mut language = Self::of(options);
        change(&mut language);
        options.extensions.insert(language);
    }
}

impl ConfigExtension for Language {
    const PREFIX: &'static str = "nunatak";
}

/// It has no entries, because only the binder reads it, and a cluster's executors would not know them.
impl ExtensionOptions for Language {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(*self)
    }

    fn set(&mut self, key: &str, _: &str) -> datafusion::common::Result<()> {
        Err(Error::invalid(format!("unknown setting nunatak.{key}")).into())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        Vec::new()
    }
}
