//! Walks sqlparser's trees. The walk is generic and large, so all our visitors share one copy.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Query, TableFactor, VisitMut, VisitorMut};

use crate::error::{Error, Result};

pub(crate) trait Visitor {
    fn enter_query(&mut self, _: &mut Query) -> Result<()> {
        Ok(())
    }

    fn leave_query(&mut self) {}

    fn enter_expr(&mut self, _: &mut Expr) -> Result<()> {
        Ok(())
    }

    fn leave_expr(&mut self, _: &mut Expr) -> Result<()> {
        Ok(())
    }

    fn leave_table(&mut self, _: &mut TableFactor) {}
}

pub(crate) fn visit(node: &mut impl VisitMut, visitor: &mut dyn Visitor) -> Result<()> {
    let mut adapter = Adapter { visitor, error: None };
    let _ = node.visit(&mut adapter);
    adapter.error.map_or(Ok(()), Err)
}

struct Adapter<'a> {
    visitor: &'a mut dyn Visitor,
    error: Option<Error>,
}

impl Adapter<'_> {
    fn step(&mut self, step: impl FnOnce(&mut dyn Visitor) -> Result<()>) -> ControlFlow<()> {
        self.error = step(self.visitor).err();
        if self.error.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

impl VisitorMut for Adapter<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.step(|visitor| visitor.enter_query(query))
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.visitor.leave_query();
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.step(|visitor| visitor.enter_expr(expr))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.step(|visitor| visitor.leave_expr(expr))
    }

    fn post_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<()> {
        self.visitor.leave_table(factor);
        ControlFlow::Continue(())
    }
}
