//! Calls. The client sends operators as calls too, and gives a few functions other arguments than SQL does.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{self, BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments};
use datafusion::sql::sqlparser::ast::{Ident, NullTreatment, UnaryOperator, Value};

use super::literals::{double, number};
use crate::bind::query::label_of;
use crate::syntax::trees::{binary, call, function, unary};

pub(super) fn lambda(names: impl IntoIterator<Item = Ident>, body: Expr) -> Expr {
    let params = names.into_iter().map(|name| ast::LambdaFunctionParameter { name, data_type: None }).collect();
    let params = ast::OneOrManyWithParens::Many(params);
    Expr::Lambda(ast::LambdaFunction { params, body: Box::new(body), syntax: ast::LambdaSyntax::Arrow })
}

/// Conditions and results by turns, and perhaps a last result.
pub(super) fn case(parts: Vec<Expr>) -> Expr {
    let (mut parts, mut conditions) = (parts.into_iter(), Vec::new());
    let else_result = loop {
        match (parts.next(), parts.next()) {
            (Some(condition), Some(result)) => conditions.push(ast::CaseWhen { condition, result }),
            (last, _) => break last.map(Box::new),
        }
    };
    let (case_token, end_token) = (AttachedToken::empty(), AttachedToken::empty());
    Expr::Case { case_token, end_token, operand: None, conditions, else_result }
}

pub(super) fn operator_named(name: &str) -> Option<BinaryOperator> {
    Some(match name {
        "==" | "=" => BinaryOperator::Eq,
        "and" => BinaryOperator::And,
        "or" => BinaryOperator::Or,
        "!=" => BinaryOperator::Custom("<>".to_owned()),
        "+" | "-" | "*" | "/" | "%" | "<" | "<=" | ">" | ">=" | "<=>" | "&" | "|" | "^" => {
            BinaryOperator::Custom(name.to_owned())
        }
        _ => return None,
    })
}

fn product(value: Expr) -> Expr {
    let ([so_far, next], values) =
        (["so far", "next"].map(Ident::new), call("collect_list", [call("double", [value.clone()])]));
    let step = binary(Expr::Identifier(so_far.clone()), BinaryOperator::Multiply, Expr::Identifier(next.clone()));
    let has_values = binary(call("count", [value]), BinaryOperator::Gt, number(0));
    case(vec![has_values, call("aggregate", [values, double(1.0), lambda([so_far, next], step)])])
}

/// The tree that SQL has for the same, if that is no plain call.
fn special(name: &str, mut values: Vec<Expr>) -> Option<Expr> {
    let rest = values.split_off(1.min(values.len()));
    let first = values.pop()?;
    Some(match (name, <[Expr; 1]>::try_from(rest)) {
        (_, Ok([second])) if let Some(operator) = operator_named(name) => binary(first, operator, second),
        ("not" | "!", Err(rest)) if rest.is_empty() => unary(UnaryOperator::Not, first),
        ("-", Err(rest)) if rest.is_empty() => unary(UnaryOperator::Minus, first),
        ("~", Err(rest)) if rest.is_empty() => unary(UnaryOperator::BitwiseNot, first),
        ("isnull", Err(rest)) if rest.is_empty() => Expr::IsNull(Box::new(first)),
        ("isnotnull", Err(rest)) if rest.is_empty() => Expr::IsNotNull(Box::new(first)),
        ("product", Err(rest)) if rest.is_empty() => {
            Expr::Named { name: Ident::new(format!("product({})", label_of(&first))), expr: Box::new(product(first)) }
        }
        ("in", Err(rest)) if rest.is_empty() => Expr::value(Value::Boolean(false)),
        ("in", rest) => {
            Expr::InList { expr: Box::new(first), list: rest.map_or_else(|all| all, Vec::from), negated: false }
        }
        ("when", rest) => case([vec![first], rest.map_or_else(|all| all, Vec::from)].concat()),
        _ => return None,
    })
}

fn is_special(name: &str, count: usize) -> bool {
    match count {
        0 => false,
        1 => ["not", "!", "-", "~", "isnull", "isnotnull", "product", "in"].contains(&name),
        _ => (count == 2 && operator_named(name).is_some()) || name == "in" || name == "when",
    }
}

pub(super) fn call_of(name: &str, mut arguments: Vec<FunctionArg>, is_distinct: bool) -> Option<Expr> {
    let name = name.to_lowercase();
    if is_special(&name, arguments.len()) {
        let plain = |own| if let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = own { Some(value) } else { None };
        return special(&name, arguments.into_iter().map(plain).collect::<Option<_>>()?);
    }
    let mut null_treatment = None;
    match (&*name, arguments.len()) {
        // Their last argument is a seed, which would not give Spark's values here.
        ("shuffle", 2) | ("uuid", 1) => drop(arguments.pop()),
        ("nth_value", 3) | ("lag" | "lead", 4) => {
            null_treatment =
                arguments.pop().filter(|flag| flag.to_string() == "true").map(|_| NullTreatment::IgnoreNulls);
        }
        _ => {}
    }
    let mut call = ast::Function { null_treatment, ..function(vec![Ident::new(name)], arguments) };
    if let FunctionArguments::List(list) = &mut call.args {
        list.duplicate_treatment = is_distinct.then_some(ast::DuplicateTreatment::Distinct);
    }
    Some(Expr::Function(call))
}
