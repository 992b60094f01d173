//! Reads the SQL of Spark's views as far as it means here what it means there, and refuses the rest.

use datafusion::common::tree_node::Transformed;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator};
use datafusion::sql::sqlparser::ast::{self, DataType, Query, TimezoneInfo};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::error::{Error, Result};
use crate::syntax::parser;
use crate::syntax::visit::{Visitor, visit};
use crate::upstream::rewrite_expressions;

const ALIKE: &str = "abs avg bool_and bool_or char_length character_length coalesce count current_date current_timestamp \
    dense_rank first_value ifnull lag last_value lead length lower max min named_struct now nullif nvl parse_json rank \
    replace reverse row_number sum try_variant_get upper variant_get";

fn differs(what: impl std::fmt::Display) -> Error {
    Error::unsupported(format!("it is in Spark's SQL, where {what} may mean something else; create it again here"))
}

pub(crate) fn parse(text: &str, options: &ConfigOptions) -> Result<Box<Query>> {
    for token in parser::tokens(text) {
        match token {
            Token::LBracket => return Err(differs("a subscript")),
            Token::Word(word) if word.quote_style == Some('"') => return Err(differs(word)),
            Token::SingleQuotedString(text) if text.contains(['\\', '\'']) => {
                return Err(differs("an escape in a string"));
            }
            _ => {}
        }
    }
    let mut query = parser::parse_query(text, options)?;
    visit(&mut query, &mut Translator)?;
    Ok(query)
}

struct Translator;

impl Visitor for Translator {
    fn enter_expr(&mut self, expr: &mut ast::Expr) -> Result<()> {
        match expr {
            ast::Expr::Function(call)
                if !ALIKE.split(' ').any(|name| call.name.to_string().eq_ignore_ascii_case(name)) =>
            {
                Err(differs(format!("the function {}", call.name)))
            }
            ast::Expr::Extract { .. } | ast::Expr::Substring { .. } => Err(differs(expr)),
            ast::Expr::Cast { data_type, .. } | ast::Expr::TypedString(ast::TypedString { data_type, .. }) => {
                match data_type {
                    DataType::Timestamp(_, zone) => *zone = TimezoneInfo::Tz,
                    DataType::Decimal(digits @ ast::ExactNumberInfo::None) => {
                        *digits = ast::ExactNumberInfo::PrecisionAndScale(10, 0)
                    }
                    _ => {}
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

/// What only types can tell.
pub(crate) fn check(plan: &LogicalPlan) -> Result<()> {
    plan.clone().transform_up_with_subqueries(|node| {
        rewrite_expressions(node, |expr, schema| {
            let ty = |expr: &Expr| expr.get_type(schema).unwrap_or(datafusion::arrow::datatypes::DataType::Null);
            let fault = match &expr {
                Expr::BinaryExpr(both)
                    if both.op == Operator::Divide
                        && !ty(&both.left).is_floating()
                        && !ty(&both.right).is_floating() =>
                {
                    "a division of integers or decimals"
                }
                Expr::AggregateFunction(call)
                    if call.func.name() == "avg" && call.params.args.iter().any(|one| ty(one).is_decimal()) =>
                {
                    "the average of decimals"
                }
                Expr::Cast(cast)
                    if cast.field.data_type().is_string()
                        && (ty(&cast.expr).is_floating() || ty(&cast.expr).is_temporal()) =>
                {
                    "a cast of a time or a float to text"
                }
                _ => return Ok(Transformed::no(expr)),
            };
            Err(differs(fault).into())
        })
    })?;
    Ok(())
}
