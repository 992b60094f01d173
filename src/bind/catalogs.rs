//! A session's catalogs and current namespace, and what a dotted name means among them.

use std::sync::{Arc, OnceLock};

use datafusion::sql::sqlparser::ast::Ident;

use super::objects::{Object, ObjectKind};
use crate::bind::names::pick;
use crate::bind::views::FoundView;
use crate::catalog::{Attached, Catalog, DEFAULT_NAMESPACE, Named};
use crate::error::{Error, ErrorClass, Result};
use crate::storage::Storage;
use crate::syntax::statement::display_name;
use crate::table::{Table, TableId};

/// A namespace of a catalog. With no levels, the catalog's root.
#[derive(Debug, Clone)]
pub(crate) struct Place {
    pub attached: Attached,
    pub namespace: Vec<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct Catalogs {
    all: Vec<Attached>,
    pub current: Place,
    /// Set inside a stored view whose names start from a catalog that is not attached.
    missing_current: Option<String>,
    /// Configured, and attached when a statement first names them.
    pub waiting: Vec<String>,
    /// The one of those that this statement has named.
    pub wanted: Arc<OnceLock<String>>,
    /// Whether `spark_catalog`, which jobs call Spark's own catalog, means `main`.
    pub has_spark_catalog: bool,
}

impl Place {
    pub fn catalog(&self) -> &Arc<dyn Catalog> {
        &self.attached.catalog
    }

    /// The table or the view of this name here.
    pub fn object(&self, kind: ObjectKind, name: &str) -> Object {
        Object::new(kind, [self.path(), vec![name.to_owned()]].concat())
    }

    pub fn id(&self, name: &str) -> TableId {
        TableId { namespace: self.namespace.clone(), name: name.to_owned() }
    }

    /// The catalog's name and then the levels.
    pub fn path(&self) -> Vec<String> {
        std::iter::once(self.catalog().name().to_owned()).chain(self.namespace.clone()).collect()
    }

    pub fn child(&self, level: &str) -> Self {
        Self { attached: self.attached.clone(), namespace: [&self.namespace[..], &[level.to_owned()]].concat() }
    }

    /// The exact name of the one of this kind that `name` means here.
    pub async fn find(&self, kind: Named, name: &Ident) -> Result<Option<String>> {
        pick(name, self.catalog().candidates(kind, &self.namespace, &name.value).await?, |name| name)
    }

    /// Follows `levels` as far as they exist, and returns the rest.
    pub async fn descend(mut self, mut levels: &[Ident]) -> Result<(Self, &[Ident])> {
        while let Some((level, rest)) = levels.split_first()
            && let Some(exact) = self.find(Named::Namespace, level).await?
        {
            (self, levels) = (self.child(&exact), rest);
        }
        Ok((self, levels))
    }

    /// The current namespace may have been dropped since USE.
    pub async fn exists(&self) -> Result<bool> {
        let Some((last, parent)) = self.namespace.split_last() else { return Ok(true) };
        Ok(self.catalog().candidates(Named::Namespace, parent, last).await?.contains(last))
    }

    /// This namespace and all inside it, parents first.
    pub async fn with_descendants(self) -> Result<Vec<Self>> {
        let (mut found, mut pending) = (Vec::new(), vec![self]);
        while let Some(place) = pending.pop() {
            pending.extend(
                place.catalog().namespaces(&place.namespace).await?.iter().rev().map(|level| place.child(level)),
            );
            found.push(place);
        }
        Ok(found)
    }

    /// The exact name of the table that `name` means here.
    pub async fn table_name(&self, name: &Ident) -> Result<Option<String>> {
        self.find(Named::Table, name).await
    }

    /// The kind and the exact name of the table or the view that `name` means here.
    pub async fn occupant(&self, name: &Ident) -> Result<Option<(&'static str, String)>> {
        let candidates = |kind| self.catalog().candidates(kind, &self.namespace, &name.value);
        let (tables, views) = (candidates(Named::Table).await?, candidates(Named::View).await?);
        let all = tables.into_iter().map(|name| ("table", name)).chain(views.into_iter().map(|name| ("view", name)));
        pick(name, all, |(_, name)| name)
    }

    pub fn already_has(&self, kind: &str, name: &str) -> Error {
        Error::of(ErrorClass::TableAlreadyExists, format!("{kind} {}.{name} already exists", self.path().join(".")))
    }

    pub async fn load_view(self, name: &str) -> Result<Option<FoundView>> {
        let id = self.id(name);
        Ok(Arc::clone(self.catalog()).load_view(&id).await?.map(|stored| FoundView { place: self, id, stored }))
    }
}

impl Catalogs {
    pub fn new(main: Attached) -> Self {
        Self {
            all: vec![main.clone()],
            current: Place { attached: main, namespace: vec![DEFAULT_NAMESPACE.to_owned()] },
            missing_current: None,
            waiting: Vec::new(),
            wanted: Arc::default(),
            has_spark_catalog: false,
        }
    }

    /// The session's own, with no attached catalog's properties.
    pub fn main(&self) -> &dyn Catalog {
        &*self.all.first().unwrap_or(&self.current.attached).catalog
    }

    pub fn main_storage(&self) -> &Storage {
        self.main().storage()
    }

    pub fn roots(&self) -> impl Iterator<Item = Place> {
        self.all.iter().map(|attached| Place { attached: attached.clone(), namespace: Vec::new() })
    }

    pub fn attach(&mut self, attached: Attached) -> Result<()> {
        let name = attached.catalog.name();
        if self.attached_root(&Ident::new(name))?.is_some() {
            return Err(Error::invalid(format!("a catalog named {name} is already attached")));
        }
        self.waiting.retain(|waiting| !waiting.eq_ignore_ascii_case(name));
        self.all.push(attached);
        Ok(())
    }

    pub fn detach(&mut self, name: &Ident, if_exists: bool) -> Result<()> {
        let Some(root) = self.attached_root(name)? else {
            let error = Error::of(ErrorClass::CatalogNotFound, format!("catalog {name} is not attached")).at(name.span);
            let known = self.all.iter().map(|attached| attached.catalog.name());
            return if if_exists { Ok(()) } else { Err(error.suggesting(&name.value, known)) };
        };
        let is_it = |attached: &Attached| attached.catalog.name() == root.catalog().name();
        if self.all.first().is_some_and(is_it) {
            return Err(Error::invalid("the catalog main cannot be detached"));
        }
        // Going on in another would send the next statements to the wrong tables.
        if is_it(&self.current.attached) {
            return Err(Error::invalid(format!("catalog {name} is the current one; USE another first")));
        }
        self.all.retain(|attached| !is_it(attached));
        Ok(())
    }

    fn attached_root(&self, name: &Ident) -> Result<Option<Place>> {
        pick(name, self.roots(), |root| root.catalog().name())
    }

    /// Fails for a catalog that is waiting. The session then attaches it, and plans the statement again.
    fn root(&self, name: &Ident) -> Result<Option<Place>> {
        match (self.attached_root(name)?, pick(name, &self.waiting, |name| name)?) {
            (None, Some(waiting)) => {
                self.wanted.get_or_init(|| waiting.clone());
                Err(Error::invalid(format!("catalog {waiting} is not attached")))
            }
            (attached, _) => Ok(attached),
        }
    }

    /// The root that a namespace's name starts from, and its levels. A catalog's name comes first.
    pub fn split<'a>(&self, name: &'a [Ident]) -> Result<(Place, &'a [Ident])> {
        match name.split_first().map(|(first, rest)| Ok::<_, Error>((self.root(first)?, rest))).transpose()? {
            Some((Some(root), levels)) => Ok((root, levels)),
            Some((None, levels))
                if self.has_spark_catalog
                    && name[0].value.eq_ignore_ascii_case("spark_catalog")
                    && let Some(main) = self.roots().next() =>
            {
                Ok((main, levels))
            }
            _ if let Some(catalog) = &self.missing_current => Err(Error::of(
                ErrorClass::CatalogNotFound,
                format!("its names start from the catalog {catalog}, which is not attached"),
            )),
            _ => Ok((Place { namespace: Vec::new(), ..self.current.clone() }, name)),
        }
    }

    /// A namespace, or the root of a catalog that is named alone.
    pub async fn find_namespace(&self, name: &[Ident]) -> Result<Option<Place>> {
        let (root, levels) = self.split(name)?;
        let (place, missing) = root.descend(levels).await?;
        Ok(missing.is_empty().then_some(place))
    }

    pub async fn namespace(&self, name: &[Ident]) -> Result<Place> {
        match self.find_namespace(name).await? {
            Some(place) => Ok(place),
            None => Err(self.no_such_namespace(name).await),
        }
    }

    pub async fn no_such_namespace(&self, name: &[Ident]) -> Error {
        self.missing(
            Error::of(ErrorClass::NamespaceNotFound, format!("namespace {} does not exist", display_name(name))),
            name,
        )
        .await
    }

    /// Points `error` at the first level of a namespace's name that doesn't exist.
    async fn missing(&self, error: Error, name: &[Ident]) -> Error {
        let Ok((root, levels)) = self.split(name) else { return error };
        let Ok((parent, [level, ..])) = root.descend(levels).await else { return error };
        let mut known = parent.catalog().namespaces(&parent.namespace).await.unwrap_or_default();
        known.extend(self.roots().filter(|_| *level == name[0]).map(|root| root.catalog().name().to_owned()));
        error.at(level.span).suggesting(&level.value, known)
    }

    /// The namespace that a table's name leads to, if that exists, and the name's last part.
    pub async fn find_home<'a>(&self, name: &'a [Ident]) -> Result<(Option<Place>, &'a Ident)> {
        let (table, qualifier) = name.split_last().ok_or_else(|| Error::invalid("a table needs a name"))?;
        let home = match qualifier {
            [] => Some(self.current.clone()),
            qualifier => self.find_namespace(qualifier).await?,
        };
        // `catalog.table` is in that catalog's default namespace.
        let home = match home {
            Some(root) if root.namespace.is_empty() => {
                let default = [Ident::new(DEFAULT_NAMESPACE)];
                Some(root.descend(&default).await?.0)
            }
            other => other,
        };
        Ok((home, table))
    }

    /// Like [`Catalogs::find_home`], for a table or a view that is to be made there.
    pub async fn new_home<'a>(&self, name: &'a [Ident]) -> Result<(Place, &'a Ident)> {
        match self.find_home(name).await? {
            (None, _) => Err(self.no_such_namespace(&name[..name.len() - 1]).await),
            (Some(root), last) if root.namespace.is_empty() => {
                Err(Error::invalid(format!("table {last} needs a namespace of catalog {}", root.catalog().name())))
            }
            (Some(home), last) if home.exists().await? => Ok((home, last)),
            (Some(home), _) => Err(Error::of(
                ErrorClass::NamespaceNotFound,
                format!("namespace {} does not exist", home.path().join(".")),
            )),
        }
    }

    /// A table's name as a procedure of `catalog` takes it.
    pub fn within(&self, catalog: Option<&Ident>, name: Vec<Ident>) -> Result<Vec<Ident>> {
        let Some(written) = catalog else { return Ok(name) };
        let wanted = self.root(written)?.ok_or_else(|| {
            Error::of(ErrorClass::CatalogNotFound, format!("catalog {written} does not exist")).at(written.span)
        })?;
        let (root, levels) = self.split(&name[..name.len().saturating_sub(1)])?;
        match root.catalog().name() == wanted.catalog().name() {
            true => Ok(name),
            false if levels.len() + 1 == name.len() => Ok([vec![written.clone()], name].concat()),
            false => Err(Error::invalid(format!("table {} is not in the catalog {written}", display_name(&name)))),
        }
    }

    /// As a view in `home` sees them. With no `catalog`, its names start from its own.
    pub fn starting_from(&self, home: &Place, catalog: Option<&str>, namespace: &[String]) -> Result<Self> {
        let root = catalog.map_or(Ok(Some(home.clone())), |name| self.root(&Ident::new(name)))?;
        let missing_current = catalog.filter(|_| root.is_none()).map(str::to_owned);
        let current = Place { namespace: namespace.to_vec(), ..root.unwrap_or_else(|| home.clone()) };
        Ok(Self { current, missing_current, ..self.clone() })
    }

    pub async fn find_view(&self, name: &[Ident]) -> Result<Option<FoundView>> {
        let (Some(home), view) = self.find_home(name).await? else { return Ok(None) };
        match home.find(Named::View, view).await? {
            Some(exact) => home.load_view(&exact).await,
            None => Ok(None),
        }
    }

    pub async fn no_such_view(&self, name: &[Ident]) -> Error {
        match self.find_table(name).await {
            Ok(Some(_)) => Error::invalid(format!("{} is a table, not a view", display_name(name))),
            _ => Error::of(ErrorClass::TableNotFound, format!("view {} does not exist", display_name(name))),
        }
    }

    pub async fn find_table(&self, name: &[Ident]) -> Result<Option<(Place, TableId, Arc<dyn Table>)>> {
        // Most names are written exactly, and then one lookup does.
        if let Some((table, qualifier)) = name.split_last() {
            let (root, levels) = self.split(qualifier)?;
            let place = if qualifier.is_empty() {
                self.current.clone()
            } else {
                levels.iter().fold(root, |place, level| place.child(&level.value))
            };
            if !place.namespace.is_empty()
                && let Some(found) = load(place, &table.value).await?
            {
                return Ok(Some(found));
            }
        }
        let (Some(home), table) = self.find_home(name).await? else { return Ok(None) };
        match home.table_name(table).await? {
            Some(exact) => load(home, &exact).await,
            None => Ok(None),
        }
    }

    /// `known` are the session's own names, which it may be a slip for too.
    pub async fn no_such_table(&self, name: &[Ident], mut known: Vec<String>) -> Error {
        let place = if name.len() == 1 { format!(" in {}", self.current.path().join(".")) } else { String::new() };
        let error = Error::of(ErrorClass::TableNotFound, format!("table {} does not exist{place}", display_name(name)));
        match self.find_home(name).await {
            Ok((Some(home), table)) => {
                known.retain(|_| name.len() == 1);
                known.extend(home.catalog().tables(&home.namespace).await.unwrap_or_default());
                known.extend(home.catalog().views(&home.namespace).await.unwrap_or_default());
                error.at(table.span).suggesting(&table.value, known)
            }
            _ => self.missing(error, &name[..name.len().saturating_sub(1)]).await,
        }
    }
}

async fn load(place: Place, name: &str) -> Result<Option<(Place, TableId, Arc<dyn Table>)>> {
    let id = place.id(name);
    Ok(Arc::clone(place.catalog()).load_table(&id).await?.map(|table| (place, id, table)))
}
