//! `mirror`, which shows a table in another format.

use datafusion::arrow::array::ArrayRef;
use datafusion::sql::sqlparser::ast::Ident;

use crate::bind::arguments::Arguments;
use crate::bind::planner::Planner;
use crate::catalog::{mirror_format, mirror_into};
use crate::error::{Error, Result};
use crate::syntax::statement::Alteration;
use crate::table::mirror::still_mirrored;
use crate::table::report::texts;
use crate::table::{MIRROR_LOCATION, MIRROR_SOURCE};

impl Planner<'_> {
    pub(super) async fn mirror(&mut self, name: &[Ident], arguments: &Arguments<'_, '_>) -> Result<Vec<ArrayRef>> {
        let table = self.table(name).await?.table;
        let format = mirror_format(&*table)?.name();
        if !arguments.required("format", Arguments::text)?.eq_ignore_ascii_case(format) {
            let cause = format!(
                "table {} is in the format {}, so its mirror's is {format}",
                table.name(),
                table.format().name()
            );
            return Err(Error::invalid(cause).about("format"));
        }
        if table.properties().get(MIRROR_SOURCE).is_some() {
            return Err(Error::invalid(format!("table {} is a mirror itself", table.name())));
        }
        table.check_writable()?;
        let known = table.properties().get(MIRROR_LOCATION);
        let usual = || format!("{}_{format}", table.details().location.trim_end_matches('/'));
        let folder = table
            .storage()
            .absolute(&arguments.text("location")?.or(known.map(str::to_owned)).unwrap_or_else(usual))?;
        if let Some(known) = known.filter(|known| *known != folder) {
            return Err(still_mirrored(table.name(), known));
        }
        self.commit.watch.begin_sending()?;
        // First, so that a table which can't be mirrored gets no property.
        mirror_into(&*table, &folder).await?;
        if known.is_none() {
            let property = Alteration::Properties(vec![(MIRROR_LOCATION.to_owned(), Some(folder.clone()))]);
            self.alter_table(name, false, &[property]).await?;
        }
        Ok(vec![texts([Some(format)]), texts([Some(folder)])])
    }
}
