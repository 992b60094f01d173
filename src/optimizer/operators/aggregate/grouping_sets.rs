//! The partial aggregate of a ROLLUP or a CUBE. DataFusion adds each row to a group of every set. This adds it to a group of
//! the finest set only, and then gives that group's state once for each set. The final aggregate merges the states.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy, evaluate_group_by};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::replace_children_if_necessary;
use futures::TryStreamExt;

use crate::optimizer::few_groups::FewGroupsExec;
use crate::optimizer::operators::sizes::batch_of;
use crate::optimizer::operators::{Operator, Output, OwnExec, Plan, Task};

#[derive(Debug)]
struct GroupingSets {
    stock: Plan,
    finest: Plan,
    /// Of the columns of `finest`.
    sets: PhysicalGroupBy,
}

pub(super) fn operator(plan: &Plan) -> Option<Arc<dyn Operator>> {
    let stock = plan.downcast_ref::<AggregateExec>().filter(|stock| *stock.mode() == AggregateMode::Partial)?;
    let (groups, calls) = (stock.group_expr(), stock.aggr_expr());
    let has_finest = groups.groups().iter().any(|is_null| !is_null.contains(&true));
    let is_ordered = calls.iter().any(|call| !call.order_bys().is_empty());
    if groups.groups().len() < 2 || groups.expr().is_empty() || !has_finest || is_ordered {
        return None;
    }
    let finest = AggregateExec::try_new(
        AggregateMode::Partial,
        PhysicalGroupBy::new_single(groups.expr().to_vec()),
        calls.to_vec(),
        stock.filter_expr().to_vec(),
        Arc::clone(stock.input()),
        stock.input_schema(),
    );
    let finest: Plan = Arc::new(finest.ok()?);
    let keys =
        groups.expr().iter().zip(0..).map(|((_, name), index)| (Arc::new(Column::new(name, index)) as _, name.clone()));
    let sets = PhysicalGroupBy::new(keys.collect(), groups.null_expr().to_vec(), groups.groups().to_vec(), true);
    Some(Arc::new(GroupingSets {
        stock: Arc::clone(plan),
        finest: FewGroupsExec::over(&finest).unwrap_or_else(|| OwnExec::over(finest)),
        sets,
    }))
}

#[async_trait]
impl Operator for GroupingSets {
    async fn run(self: Arc<Self>, task: Task, output: &mut Output) -> Result<()> {
        let (mut groups, mut is_empty) = (self.finest.execute(task.partition, Arc::clone(&task.context))?, true);
        while let Some(batch) = groups.try_next().await? {
            is_empty &= batch.num_rows() == 0;
            let states = &batch.columns()[self.sets.expr().len()..];
            for keys in evaluate_group_by(&self.sets, &batch)? {
                output.send(batch_of(&self.stock.schema(), [&keys, states].concat(), batch.num_rows())?).await?;
            }
        }
        if is_empty {
            // The set without keys has a row even then.
            let inputs = self.stock.children().into_iter().map(|input| Arc::new(EmptyExec::new(input.schema())) as _);
            let mut totals =
                task.read(&replace_children_if_necessary(Arc::clone(&self.stock), inputs.collect())?, 0)?;
            while let Some(batch) = totals.try_next().await? {
                output.send(batch).await?;
            }
        }
        Ok(())
    }
}
