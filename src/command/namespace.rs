//! CREATE, ALTER and DROP NAMESPACE.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Ident;

use crate::bind::catalogs::Catalogs;
use crate::error::{Error, ErrorClass, Result};
use crate::syntax::statement::{Properties, PropertyChanges, display_name};
use crate::table::CommitWatch;

pub(super) async fn create(
    catalogs: &Catalogs,
    name: &[Ident],
    if_not_exists: bool,
    properties: Properties,
) -> Result<()> {
    let (root, levels) = catalogs.split(name)?;
    if levels.is_empty() {
        return Err(Error::invalid(format!("{} is the name of a catalog", display_name(name))));
    }
    let (parent, missing) = root.descend(levels).await?;
    let place = missing.iter().fold(parent, |place, level| place.child(&level.value));
    let is_new = !missing.is_empty() && place.catalog().create_namespace(&place.namespace, properties).await?;
    if is_new || if_not_exists {
        Ok(())
    } else {
        Err(Error::of(
            ErrorClass::NamespaceAlreadyExists,
            format!("namespace {} already exists", place.path().join(".")),
        ))
    }
}

pub(super) async fn drop(
    catalogs: &Catalogs,
    name: &[Ident],
    if_exists: bool,
    cascade: bool,
    watch: &CommitWatch,
) -> Result<()> {
    if if_exists && catalogs.find_namespace(name).await?.is_none() {
        return Ok(());
    }
    let place = catalogs.namespace(name).await?;
    if place.namespace.is_empty() {
        return Err(Error::invalid(format!("{} is a catalog, not a namespace", display_name(name))));
    }
    if place.namespace == [crate::catalog::DEFAULT_NAMESPACE] {
        return Err(Error::invalid("the namespace default cannot be dropped"));
    }
    let places = if cascade { place.with_descendants().await? } else { vec![place] };
    for place in places.iter().rev() {
        for table in if cascade { place.catalog().tables(&place.namespace).await? } else { Vec::new() } {
            Arc::clone(place.catalog()).drop_table(&place.id(&table), false).await?;
            watch.note_stored_part();
        }
        for view in if cascade { place.catalog().views(&place.namespace).await? } else { Vec::new() } {
            place.catalog().drop_view(&place.id(&view)).await?;
            watch.note_stored_part();
        }
        if !place.catalog().drop_namespace(&place.namespace).await? {
            let advice = if cascade { "" } else { "; drop what is in it, or add CASCADE" };
            return Err(Error::invalid(format!("namespace {} is not empty{advice}", place.path().join("."))));
        }
        watch.note_stored_part();
    }
    Ok(())
}

pub(super) async fn alter(
    catalogs: &Catalogs,
    name: &[Ident],
    changes: PropertyChanges,
    watch: &CommitWatch,
) -> Result<()> {
    let place = catalogs.namespace(name).await?;
    if place.namespace.is_empty() {
        return Err(Error::invalid(format!("{} is a catalog, not a namespace", display_name(name))));
    }
    if let Some((key, _)) = changes.iter().find(|(key, _)| key == "exists") {
        return Err(Error::unsupported(format!("the namespace property {key} cannot be changed")));
    }
    for (key, value) in changes {
        place.catalog().set_namespace_property(&place.namespace, &key, value).await?;
        watch.note_stored_part();
    }
    Ok(())
}
