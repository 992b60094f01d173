//! DROP TABLE and DROP VIEW.

use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Ident;

use crate::bind::catalogs::Catalogs;
use crate::error::{Error, Result};
use crate::syntax::statement::display_name;

/// Doesn't load the table, so one whose metadata is damaged can still be dropped.
pub(super) async fn table(catalogs: &Catalogs, name: &[Ident], if_exists: bool, purge: bool) -> Result<()> {
    if let (Some(home), table) = catalogs.find_home(name).await?
        && let Some(exact) = home.table_name(table).await?
    {
        return Arc::clone(home.catalog()).drop_table(&home.id(&exact), purge).await;
    }
    if catalogs.find_view(name).await?.is_some() {
        return Err(Error::invalid(format!("{} is a view; use DROP VIEW", display_name(name))));
    }
    if if_exists { Ok(()) } else { Err(catalogs.no_such_table(name, Vec::new()).await) }
}

/// Doesn't load the view either.
pub(super) async fn view(catalogs: &Catalogs, name: &[Ident], if_exists: bool) -> Result<()> {
    let (home, view) = catalogs.find_home(name).await?;
    let found = match &home {
        Some(home) => home.occupant(view).await?,
        None => None,
    };
    match home.zip(found) {
        Some((home, ("view", exact))) => home.catalog().drop_view(&home.id(&exact)).await,
        None if if_exists => Ok(()),
        _ => Err(catalogs.no_such_view(name).await),
    }
}
