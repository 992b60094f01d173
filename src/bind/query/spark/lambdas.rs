//! The lambdas of functions such as `transform`.

use std::cell::RefCell;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, ident};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, LambdaFunction};

use super::calls::invalid;
use crate::bind::plans::{replace, subquery_of};
use crate::bind::query::Binder;
use crate::bind::query::calls::Call;
use crate::error::{Error, Result};
use crate::functions::spark::{self, Body, Lambdas, Typed};

struct Written<'b, 'a> {
    binder: &'b mut Binder<'a>,
    lambdas: Vec<&'b LambdaFunction>,
}

impl Lambdas for Written<'_, '_> {
    fn count(&self) -> usize {
        self.lambdas.len()
    }

    fn bind(&mut self, which: usize, types: &[DataType]) -> Result<Body> {
        let (binder, lambda) = (&mut *self.binder, self.lambdas[which]);
        if lambda.params.len() > types.len() {
            return Err(invalid(format!("this lambda can have at most {} parameters", types.len())));
        }
        let outer = binder.spark_scope.lambda_parameters.len();
        for (own, ty) in lambda.params.iter().zip(types) {
            let column = binder.new_column(&own.name.value, ty.clone());
            binder.spark_scope.lambda_parameters.push((own.name.value.clone(), column));
        }
        let value = binder.spark_expr(&lambda.body);
        let parameters: Vec<_> =
            binder.spark_scope.lambda_parameters.drain(outer..).map(|(_, column)| Expr::Column(column)).collect();
        let mut value = value?;
        if value.expr.exists(|part| Ok(subquery_of(part).is_some()))? {
            return Err(Error::unsupported("a subquery in a lambda is not supported"));
        }
        let captured = RefCell::new(Vec::<Expr>::new());
        value.expr = replace(value.expr, |part| {
            if !matches!(part, Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::Placeholder(_)) {
                return None;
            }
            let place = parameters.iter().position(|own| own == part).unwrap_or_else(|| {
                let mut captured = captured.borrow_mut();
                let known = captured.iter().position(|own| own == part).unwrap_or(captured.len());
                let new = (known == captured.len()).then(|| part.clone());
                captured.extend(new);
                types.len() + known
            });
            Some(ident(place.to_string()))
        })?;
        Ok(Body {
            value,
            captured: captured.into_inner().into_iter().map(|own| binder.with_type(own)).collect::<Result<_>>()?,
        })
    }
}

impl Binder<'_> {
    pub(super) fn call_with_lambdas(&mut self, call: &Call) -> Result<Typed> {
        let (mut values, mut lambdas) = (Vec::new(), Vec::new());
        for argument in call.arguments {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Lambda(lambda))) => lambdas.push(lambda),
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => values.push(self.spark_expr(value)?),
                other => return Err(invalid(format!("{} cannot take the argument {other}", call.name))),
            }
        }
        spark::apply_with_lambdas(&self.spark()?, &call.name, values, &mut Written { binder: self, lambdas })
    }
}
