//! A node that yields its input's rows, and tells less about them. It never tells a unique key.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Result, Statistics};
use datafusion::config::ConfigOptions;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::equivalence::{EquivalenceClass, EquivalenceGroup};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::execution_plan::CardinalityEffect;
use datafusion::physical_plan::filter_pushdown::{FilterDescription, FilterPushdownPhase};
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties, StatisticsArgs,
};
use serde::{Deserialize, Serialize};

use super::fence::Plan;
use crate::write::only_child;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Kept {
    pub equalities: Equalities,
    /// An order is cut at its first key that uses another column.
    pub orders_of: Range<usize>,
    /// How many columns after those are ranks, whose order holds too. It is told only while no sorted column has NULLs,
    /// because DataFusion would then take `v > 0 OR rank > 3` to be sorted.
    pub ranks: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Equalities {
    All,
    /// Equal columns become NULL together. A constant, or an expression such as `coalesce`, does not.
    OfColumns,
    /// Nor that equal keys share a partition.
    None,
}

impl Kept {
    fn orders_by(&self, key: &PhysicalSortExpr, known: &EquivalenceProperties) -> bool {
        let is_within = |key: &PhysicalSortExpr, end| {
            collect_columns(&key.expr).iter().all(|column| (self.orders_of.start..end).contains(&column.index()))
        };
        let mut others = known.oeq_class().iter().flatten().filter(|other| is_within(other, self.orders_of.end));
        is_within(key, self.orders_of.end)
            || (is_within(key, self.orders_of.end + self.ranks)
                && others.all(|other| matches!(other.expr.nullable(known.schema()), Ok(false))))
    }

    fn equates(&self, member: &Arc<dyn PhysicalExpr>, known: &EquivalenceProperties) -> bool {
        match self.equalities {
            Equalities::All => true,
            Equalities::OfColumns => member.is::<Column>() && known.is_expr_constant(member).is_none(),
            Equalities::None => false,
        }
    }
}

#[derive(Debug)]
pub(crate) struct ForgetExec {
    pub input: Plan,
    pub kept: Kept,
    properties: Arc<PlanProperties>,
}

impl ForgetExec {
    pub fn over(input: Plan, kept: Kept) -> Result<Plan> {
        let (before, mut known) = (input.equivalence_properties(), EquivalenceProperties::new(input.schema()));
        let classes = before.eq_group().iter().map(|class| match kept.equalities {
            Equalities::All => class.clone(),
            _ => EquivalenceClass::new(class.iter().filter(|member| kept.equates(member, before)).cloned()),
        });
        known.add_equivalence_group(EquivalenceGroup::new(classes.filter(|class| !class.is_trivial())))?;
        known.add_orderings(
            before.oeq_class().iter().map(|order| order.iter().take_while(|key| kept.orders_by(key, before)).cloned()),
        );
        let mut properties = input.properties().as_ref().clone().with_eq_properties(known);
        if kept.equalities == Equalities::None {
            properties.partitioning = Partitioning::UnknownPartitioning(properties.partitioning.partition_count());
        }
        Ok(Arc::new(Self { input, kept, properties: Arc::new(properties) }))
    }

    pub(super) fn hides_something(&self) -> bool {
        let known = self.input.equivalence_properties();
        self.kept.equalities == Equalities::None
            || known.oeq_class().iter().flatten().any(|key| !self.kept.orders_by(key, known))
            || known.eq_group().iter().flat_map(|class| class.iter()).any(|member| !self.kept.equates(member, known))
    }
}

impl DisplayAs for ForgetExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        if format == DisplayFormatType::TreeRender { Ok(()) } else { f.write_str(self.name()) }
    }
}

impl ExecutionPlan for ForgetExec {
    fn name(&self) -> &str {
        "ForgetExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        Self::over(only_child(children)?, self.kept.clone())
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(partition)]
    }

    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> Result<Arc<Statistics>> {
        only_child(inputs.to_vec())
    }

    fn supports_limit_pushdown(&self) -> bool {
        true
    }

    fn cardinality_effect(&self) -> CardinalityEffect {
        CardinalityEffect::Equal
    }

    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        FilterDescription::from_children(filters, &self.children())
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, context)
    }
}
