//! RESTORE.

use datafusion::arrow::array::ArrayRef;
use datafusion::sql::sqlparser::ast::{Expr, Ident};

use crate::bind::planner::Planner;
use crate::error::Result;
use crate::table::report::longs;

impl Planner<'_> {
    pub(super) async fn restore(&mut self, name: &[Ident], clause: &str, point: &Expr) -> Result<Vec<ArrayRef>> {
        let now = self.table(name).await?;
        self.environment.check_publishes("RESTORE")?;
        let then = self.travel(now.clone(), (clause, point)).await?.table;
        self.commit.watch.begin_sending()?;
        let current = now.table.restore(&*then).await?;
        Ok(vec![longs([now.table.snapshot_id()]), longs([current])])
    }
}
