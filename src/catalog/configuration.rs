//! Catalogs that the user has named in `config.toml` or in `.pyiceberg.yaml`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use serde_json::Value as Json;

use super::CatalogOptions;
use crate::error::{Context, Error, Result, unless_missing};

type Options = BTreeMap<String, String>;

/// They choose among PyIceberg's own parts.
const PYTHON_ONLY: [&str; 6] =
    ["py-io-impl", "echo", "pool_pre_ping", "init_catalog_tables", "snapshot-loading-mode", "auth.type"];

#[derive(Default)]
pub(crate) struct Configuration {
    /// A fault in one is reported only when it is used.
    pub catalogs: BTreeMap<String, Result<CatalogOptions>>,
    pub storage: Options,
    pub dialect: Option<String>,
    pub warnings: Vec<Error>,
}

/// `s3.region = "x"` is a nested table to TOML, and a dotted key to us.
fn flatten(prefix: &str, value: &Json, options: &mut Options) {
    match value {
        Json::Object(entries) => {
            entries.iter().for_each(|(key, value)| flatten(&format!("{prefix}{key}."), value, options))
        }
        Json::Null => {}
        _ => {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            options.insert(prefix.trim_end_matches('.').to_owned(), text);
        }
    }
}

fn sections(file: &Json) -> BTreeMap<String, Options> {
    let section = |(name, values): (&String, _)| {
        let mut options = Options::new();
        flatten("", values, &mut options);
        (name.clone(), options)
    };
    file["catalog"].as_object().into_iter().flatten().map(section).collect()
}

/// Puts the environment's value in place of each `${NAME}`. `$${` stands for `${`.
fn expanded(mut options: Options) -> Result<Options> {
    for (key, value) in &mut options {
        let (mut done, mut rest) = (String::new(), value.as_str());
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                (done, rest) = (done + before + "${", after);
                continue;
            }
            let (name, after) =
                after.split_once('}').ok_or_else(|| Error::invalid(format!("{key} has a ${{ with no }}")))?;
            let found = std::env::var(name)
                .map_err(|_| Error::invalid(format!("{key} needs the environment variable {name}")))?;
            (done, rest) = (done + before + &found, after);
        }
        *value = done + rest;
    }
    Ok(options)
}

fn catalog(mut options: Options) -> Result<CatalogOptions> {
    let (kind, uri) = (options.remove("type"), options.remove("uri"));
    let location = uri.or_else(|| options.remove("warehouse").filter(|_| kind.is_some()));
    let location = location.ok_or_else(|| Error::invalid("it has no uri"))?;
    let implied = [("http", "rest"), ("postgres", "sql"), ("sqlite", "sql"), ("jdbc", "sql"), ("thrift", "hive")];
    let kind =
        kind.or(implied.into_iter().find(|(start, _)| location.starts_with(start)).map(|(_, kind)| kind.to_owned()));
    let start = CatalogOptions::new(kind.ok_or_else(|| Error::invalid("it has no type"))?, location);
    Ok(options.into_iter().fold(start, |all, (key, value)| all.with_option(key, value)))
}

fn from_pyiceberg(name: &str, options: Options) -> Result<CatalogOptions> {
    let mut options: Options = options.into_iter().map(|(key, value)| (key.to_lowercase(), value)).collect();
    if let Some(kind @ ("glue" | "dynamodb" | "bigquery" | "in-memory")) = options.get("type").map(String::as_str) {
        return Err(Error::unsupported(format!("catalog type {kind} is not supported")));
    }
    if let Some(kind) = options.get("auth.type").filter(|kind| !["oauth2", "noop"].contains(&kind.as_str())) {
        return Err(Error::unsupported(format!("its authentication, {kind}, is not supported")));
    }
    let mut oauth = |key: &str| options.remove(&format!("auth.oauth2.{key}"));
    let credential = oauth("client_id").zip(oauth("client_secret")).map(|(id, secret)| format!("{id}:{secret}"));
    let renamed = [("credential", credential), ("oauth2-server-uri", oauth("token_url")), ("scope", oauth("scope"))];
    options.extend(renamed.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
    options.retain(|key, _| !PYTHON_ONLY.contains(&key.as_str()) && !key.starts_with("auth.oauth2."));
    catalog(options).map(|catalog| catalog.known_as(name))
}

fn read(path: &Path) -> Result<Option<String>> {
    unless_missing(std::fs::read_to_string(path).context(|| format!("cannot read {}", path.display())))
}

/// A parser's own message can quote the line, and a secret with it.
fn malformed(path: &Path, format: &str, line: usize) -> Error {
    Error::invalid(format!("{} is not valid {format}, at line {line}", path.display()))
}

impl Configuration {
    /// Where both files name a catalog, ours goes first.
    pub fn of_user() -> Result<Self> {
        let mut configuration = Self::default();
        if let Err(error) = configuration.add_pyiceberg() {
            configuration.warnings.push(error);
        }
        let named = std::env::var_os("NUNATAK_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
        if let Some(path) = named.as_ref().filter(|path| !path.exists()) {
            return Err(Error::not_found(format!("NUNATAK_CONFIG names {}, which does not exist", path.display())));
        }
        let usual = || Some(etcetera::choose_base_strategy().ok()?.config_dir().join("nunatak/config.toml"));
        named.or_else(usual).map_or(Ok(()), |path| configuration.add_own(&path))?;
        Ok(configuration)
    }

    fn add_own(&mut self, path: &Path) -> Result<()> {
        let Some(text) = read(path)? else { return Ok(()) };
        let file: Json = toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            malformed(path, "TOML", before.matches('\n').count() + 1)
        })?;
        self.dialect = file["dialect"].as_str().map(str::to_owned);
        let is_section = |(key, value): &(&String, &Json)| match key.as_str() {
            "dialect" => value.is_string(),
            other => ["catalog", "storage"].contains(&other) && value.is_object(),
        };
        if let Some((key, _)) = file.as_object().into_iter().flatten().find(|entry| !is_section(entry)) {
            return Err(Error::invalid(format!(
                "{} has {key}, and its sections are [catalog.NAME] and [storage], after the key dialect",
                path.display()
            )));
        }
        for (name, options) in sections(&file) {
            let options =
                expanded(options).and_then(catalog).context(|| format!("catalog {name} in {}", path.display()));
            self.catalogs.insert(name.clone(), options.map(|options| options.known_as(&name)));
        }
        let mut storage = Options::new();
        flatten("", &file["storage"], &mut storage);
        self.storage = expanded(storage).context(|| format!("[storage] in {}", path.display()))?;
        Ok(())
    }

    /// Looks where PyIceberg does, and takes its variables too.
    fn add_pyiceberg(&mut self) -> Result<()> {
        let folders =
            [std::env::var_os("PYICEBERG_HOME").map(PathBuf::from), std::env::home_dir(), Some(PathBuf::new())];
        let path =
            folders.into_iter().flatten().map(|folder| folder.join(".pyiceberg.yaml")).find(|path| path.is_file());
        let mut all = BTreeMap::new();
        if let Some(path) = &path {
            let file = serde_norway::from_str(&read(path)?.unwrap_or_default());
            all = sections(&file.map_err(|error| malformed(path, "YAML", error.location().map_or(1, |at| at.line())))?);
            all = all.into_iter().map(|(name, options)| (name.to_lowercase(), options)).collect();
        }
        for (variable, value) in
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        {
            if let Some((name, key)) =
                variable.to_lowercase().strip_prefix("pyiceberg_catalog__").and_then(|rest| rest.split_once("__"))
            {
                all.entry(name.replace('_', "-")).or_default().insert(key.replace("__", ".").replace('_', "-"), value);
            }
        }
        for (name, options) in all {
            let options = from_pyiceberg(&name, options).context(|| format!("PyIceberg's catalog {name}"));
            self.catalogs.insert(name, options);
        }
        Ok(())
    }
}
