//! Functions that take a lambda, such as `array_transform(list, x -> x + 1)`.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, FieldRef};
use datafusion::logical_expr::expr::{HigherOrderFunction, Lambda, LambdaVariable};
use datafusion::logical_expr::type_coercion::functions::value_fields_with_higher_order_udf;
use datafusion::logical_expr::{Expr, ExprSchemable, HigherOrderUDF, LambdaParametersProgress, ValueOrLambda};
use datafusion::sql::sqlparser::ast::{self, Ident, LambdaFunction};

use super::{Binder, refuse};
use crate::bind::names::can_mean;
use crate::error::{Error, ErrorClass, Result};

/// A parameter of a lambda that is being bound. Its field has a name that no column has.
pub(super) struct LambdaParameter {
    label: String,
    field: FieldRef,
}

impl Binder<'_> {
    /// A parameter hides a column of its name.
    pub(super) fn lambda_parameter(&self, name: &Ident) -> Option<Expr> {
        let LambdaParameter { field, .. } = self.lambda_parameters.iter().rfind(|own| can_mean(name, &own.label))?;
        Some(Expr::LambdaVariable(LambdaVariable::new(field.name().clone(), Some(Arc::clone(field)))))
    }

    /// The types of one lambda's parameters can depend on another's result, so the function is asked until it knows them all.
    pub(super) fn higher_order_call(
        &mut self,
        function: &Arc<HigherOrderUDF>,
        arguments: &[&ast::Expr],
    ) -> Result<Expr> {
        let (mut values, mut fields, mut lambdas) = (Vec::new(), Vec::new(), Vec::new());
        for (place, argument) in arguments.iter().enumerate() {
            if let ast::Expr::Lambda(lambda) = argument {
                lambdas.push((place, lambda));
                values.push(Expr::default());
                fields.push(ValueOrLambda::Lambda(None));
            } else {
                let value = self.expr(argument)?;
                fields.push(ValueOrLambda::Value(value.to_field(&self.fields)?.1));
                values.push(value);
            }
        }
        let mut fields = value_fields_with_higher_order_udf(&fields, function)?;
        for step in 0..=function.signature().lambda_parameters_max_iterations {
            let (parameters, is_complete) = match function.lambda_parameters(step, &fields)? {
                LambdaParametersProgress::Partial(some) => (some, false),
                LambdaParametersProgress::Complete(all) => (all.into_iter().map(Some).collect(), true),
            };
            if parameters.len() != lambdas.len() {
                let cause = format!("{} takes {} lambdas, not {}", function.name(), parameters.len(), lambdas.len());
                return Err(Error::of(ErrorClass::InvalidStatement, cause));
            }
            for ((place, lambda), parameters) in lambdas.iter().zip(parameters) {
                let Some(parameters) = parameters else { continue };
                let lambda = self.lambda(lambda, &parameters)?;
                fields[*place] = ValueOrLambda::Lambda(Some(lambda.body.to_field(&self.fields)?.1));
                values[*place] = Expr::Lambda(lambda);
            }
            if is_complete {
                return Ok(Expr::HigherOrderFunction(HigherOrderFunction::new(Arc::clone(function), values)));
            }
        }
        Err(Error::internal(format!("{} never settled the parameters of its lambdas", function.name())))
    }

    fn lambda(&mut self, lambda: &LambdaFunction, fields: &[FieldRef]) -> Result<Lambda> {
        refuse([(lambda.params.iter().any(|own| own.data_type.is_some()), "a type for a lambda's parameter")])?;
        let invalid = |cause: String| Err(Error::of(ErrorClass::InvalidStatement, cause));
        if lambda.params.len() > fields.len() {
            return invalid(format!("the lambda {lambda} can have at most {} parameters", fields.len()));
        }
        let outer = self.lambda_parameters.len();
        for (own, field) in lambda.params.iter().zip(fields) {
            if self.lambda_parameters[outer..].iter().any(|other| can_mean(&own.name, &other.label)) {
                return invalid(format!("a lambda has two parameters named {}", own.name));
            }
            let field = Arc::new(Field::clone(field).with_name(self.tables.identities.fresh(&own.name.value).name));
            self.lambda_parameters.push(LambdaParameter { label: own.name.value.clone(), field });
        }
        let body = self.expr(&lambda.body)?;
        Ok(Lambda::new(self.lambda_parameters.drain(outer..).map(|own| own.field.name().clone()).collect(), body))
    }
}
