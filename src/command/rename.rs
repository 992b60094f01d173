//! ALTER TABLE ... RENAME TO, and the same for a view.

use datafusion::sql::sqlparser::ast::Ident;

use crate::bind::planner::Planner;
use crate::error::{Error, Result};
use crate::syntax::statement::display_name;

impl Planner<'_> {
    /// A new name without a namespace stays in the old one.
    pub(super) async fn rename(&mut self, name: &[Ident], to: &[Ident], is_view: bool, if_exists: bool) -> Result<()> {
        let found = match is_view {
            _ if self.is_session_name(name).await? => {
                return Err(Error::unsupported(format!("{} is temporary, and cannot be renamed", display_name(name))));
            }
            true => self.catalogs.find_view(name).await?.map(|view| (view.place, view.id)),
            false => self.catalogs.find_table(name).await?.map(|(place, id, _)| (place, id)),
        };
        let (place, old) = match found {
            Some(found) => found,
            None if if_exists => return Ok(()),
            None if is_view => return Err(self.catalogs.no_such_view(name).await),
            None => return Err(self.not_a_table(name).await),
        };
        let (home, new) = match to {
            [new] => (place.clone(), new),
            to => self.catalogs.new_home(to).await?,
        };
        if home.catalog().name() != place.catalog().name() {
            return Err(Error::unsupported(format!("{old} cannot be renamed into another catalog")));
        }
        match home.occupant(new).await? {
            // Its letter case may change.
            Some((kind, taken)) if home.id(&taken) != old || taken == new.value => Err(home.already_has(kind, &taken)),
            _ => place.catalog().rename(&old, &home.id(&new.value)).await,
        }
    }
}
