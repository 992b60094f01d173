//! The names that Spark gives to columns without an alias, such as `(a + 1)` and `count(1)`.

use datafusion::sql::sqlparser::ast::{
    self, AccessExpr, CastKind, Expr, FunctionArg, FunctionArgExpr, UnaryOperator, Value,
};

use crate::bind::query::select::unbracketed;
use crate::functions::spark;

/// A longer name is cut, so that naming a long expression takes no more than a moment.
const MAX_DEPTH: usize = 64;

/// The functions whose names Spark prints in capitals.
const IN_CAPITALS: &str = "acos acosh asin asinh atan atan2 atanh cbrt cos cosh cot csc degrees e exp expm1 hypot log \
    log10 log1p log2 pi power radians regexp regexp_like rlike sec signum sin sinh spark_partition_id sqrt tan tanh";
/// Those whose names show only their first argument, and not the options after it.
const WITH_OPTIONS: &str = "any_value first first_value last last_value mode from_csv from_json from_xml to_csv to_json \
    to_xml schema_of_csv schema_of_json schema_of_xml";

/// The name of a column or a field, or an alias.
pub(super) fn own_name(expr: &Expr) -> Option<String> {
    match unbracketed(expr) {
        Expr::Identifier(name) | Expr::Named { name, .. } => Some(name.value.clone()),
        Expr::CompoundIdentifier(parts) => parts.last().map(|last| last.value.clone()),
        Expr::CompoundFieldAccess { access_chain, .. } => match access_chain.last()? {
            AccessExpr::Dot(name) => own_name(name),
            AccessExpr::Subscript(_) => None,
        },
        _ => None,
    }
}

/// Of a whole item of a select list. A cast of a column keeps the column's name.
pub(crate) fn label_of(item: &Expr) -> String {
    let mut inner = unbracketed(item);
    while let Expr::Cast { expr, .. } = inner {
        inner = unbracketed(expr);
    }
    own_name(inner).filter(|_| !matches!(inner, Expr::CompoundFieldAccess { .. })).unwrap_or_else(|| pretty(item, 0))
}

fn pretty(expr: &Expr, depth: usize) -> String {
    let of = |inner: &Expr| pretty(inner, depth + 1);
    let list = |all: &[Expr]| all.iter().map(of).collect::<Vec<_>>().join(", ");
    match expr {
        _ if depth > MAX_DEPTH => "...".to_owned(),
        Expr::Nested(inner) | Expr::Named { expr: inner, .. } => of(inner),
        Expr::Identifier(_) | Expr::CompoundIdentifier(_) => own_name(expr).unwrap_or_default(),
        Expr::Value(value) => match &value.value {
            Value::SingleQuotedString(text) => text.clone(),
            Value::Number(digits, _) => spark::number_label(digits),
            other => other.to_string(),
        },
        Expr::BinaryOp { left, op, right } => match &*op.to_string() {
            "||" => format!("concat({}, {})", of(left), of(right)),
            "<>" => format!("(NOT ({} = {}))", of(left), of(right)),
            op => format!("({} {op} {})", of(left), of(right)),
        },
        Expr::UnaryOp { op: UnaryOperator::BitwiseNot, expr } => format!("~{}", of(expr)),
        Expr::UnaryOp { op, expr } => format!("({op} {})", of(expr)),
        Expr::IsNull(value) | Expr::IsUnknown(value) => format!("({} IS NULL)", of(value)),
        Expr::IsNotNull(value) | Expr::IsNotUnknown(value) => format!("({} IS NOT NULL)", of(value)),
        Expr::IsTrue(value) => format!("({} <=> true)", of(value)),
        Expr::IsFalse(value) => format!("({} <=> false)", of(value)),
        Expr::IsNotTrue(value) => format!("(NOT ({} <=> true))", of(value)),
        Expr::IsNotFalse(value) => format!("(NOT ({} <=> false))", of(value)),
        Expr::IsNotDistinctFrom(left, right) => format!("({} <=> {})", of(left), of(right)),
        Expr::IsDistinctFrom(left, right) => format!("(NOT ({} <=> {}))", of(left), of(right)),
        Expr::Between { expr, low, high, .. } => format!("between({}, {}, {})", of(expr), of(low), of(high)),
        Expr::InList { expr, list: all, .. } => format!("({} IN ({}))", of(expr), list(all)),
        Expr::InSubquery { expr, negated: false, .. } => format!("({} IN (listquery()))", of(expr)),
        Expr::InSubquery { expr, .. } => format!("(NOT ({} IN (listquery())))", of(expr)),
        Expr::Exists { .. } => "exists()".to_owned(),
        Expr::Subquery(_) => "scalarsubquery()".to_owned(),
        Expr::Cast { kind, expr, data_type, .. } => {
            let ty = match &*data_type.to_string() {
                "INTEGER" => "INT".to_owned(),
                "LONG" => "BIGINT".to_owned(),
                "DECIMAL" => "DECIMAL(10,0)".to_owned(),
                other => other.to_owned(),
            };
            format!("{}CAST({} AS {ty})", if *kind == CastKind::TryCast { "TRY_" } else { "" }, of(expr))
        }
        Expr::Case { operand, conditions, else_result, .. } => {
            let test = |own: &Expr| {
                operand.as_ref().map_or_else(|| of(own), |operand| format!("({} = {})", of(operand), of(own)))
            };
            let branches: String = conditions
                .iter()
                .map(|own| format!(" WHEN {} THEN {}", test(&own.condition), of(&own.result)))
                .collect();
            format!(
                "CASE{branches}{} END",
                else_result.as_ref().map(|other| format!(" ELSE {}", of(other))).unwrap_or_default()
            )
        }
        Expr::CompoundFieldAccess { root, access_chain } => {
            access_chain.iter().fold(of(root), |text, access| match access {
                AccessExpr::Subscript(ast::Subscript::Index { index }) => format!("{text}[{}]", of(index)),
                other => format!("{text}{other}"),
            })
        }
        Expr::Tuple(members) => format!("struct({})", list(members)),
        Expr::Lambda(_) => "lambdafunction()".to_owned(),
        Expr::Function(call) => pretty_call(call, &of),
        other => other.to_string(),
    }
}

fn pretty_call(call: &ast::Function, of: &dyn Fn(&Expr) -> String) -> String {
    let ast::FunctionArguments::List(list) = &call.args else { return call.to_string() };
    let name = call.name.to_string().to_lowercase();
    let argument = |own: &FunctionArg| match own {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value))
        | FunctionArg::Named { arg: FunctionArgExpr::Expr(value), .. } => of(value),
        FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if name == "count" => "1".to_owned(),
        other => other.to_string(),
    };
    let mut arguments: Vec<_> = list.args.iter().map(argument).collect();
    let is_among = |names: &str| names.split_whitespace().any(|own| own == name);
    if is_among(WITH_OPTIONS) {
        arguments.truncate(1);
    }
    let defaults: &[&str] = match (&*name, &arguments[..]) {
        ("trim" | "ltrim" | "rtrim", [characters, text]) => {
            let side = if name == "trim" {
                "BOTH"
            } else if name == "ltrim" {
                "LEADING"
            } else {
                "TRAILING"
            };
            return format!("TRIM({side} {characters} FROM {text})");
        }
        ("positive", [only]) => return format!("(+ {only})"),
        ("log", [only]) => return format!("LOG(E(), {only})"),
        ("assert_true", [test]) => return format!("assert_true({test}, '{test}' is not true!)"),
        ("listagg" | "string_agg", [_]) => &["NULL"],
        ("hll_sketch_agg" | "theta_sketch_agg" | "theta_union_agg", [_]) | ("theta_union", [_, _]) => &["12"],
        ("hll_union_agg", [_]) | ("hll_union", [_, _]) => &["false"],
        ("regexp_instr", [_, _]) => &["0"],
        ("like", [text, pattern]) => return format!("{text} LIKE {pattern}"),
        ("if", _) => return format!("(IF({}))", arguments.join(", ")),
        ("round" | "bround", [_]) => &["0"],
        ("substr" | "substring", [_, _]) => &["2147483647"],
        ("split", [_, _]) => &["-1"],
        ("regexp_replace", [_, _, _]) | ("regexp_extract" | "regexp_extract_all" | "locate" | "position", [_, _]) => {
            &["1"]
        }
        ("from_unixtime" | "unix_timestamp" | "to_unix_timestamp", [_]) => &["yyyy-MM-dd HH:mm:ss"],
        ("sort_array", [_]) | ("months_between", [_, _]) => &["true"],
        ("lag" | "lead", [_]) => &["1", "NULL"],
        ("lag" | "lead", [_, _]) => &["NULL"],
        _ => &[],
    };
    arguments.extend(defaults.iter().map(|own| (*own).to_owned()));
    let distinct = if list.duplicate_treatment.is_some() { "DISTINCT " } else { "" };
    let filter = call.filter.as_ref().map(|filter| format!(" FILTER (WHERE {})", of(filter))).unwrap_or_default();
    let over = call.over.as_ref().map(|window| format!(" OVER {window}")).unwrap_or_default();
    let name = match (&*name, arguments.len()) {
        ("current_database", _) => "current_schema".to_owned(),
        ("dateadd", 2) => "date_add".to_owned(),
        ("ceil" | "floor", 1) => name.to_uppercase(),
        _ if is_among(IN_CAPITALS) => name.to_uppercase(),
        _ => name,
    };
    format!("{name}({distinct}{}){filter}{over}", arguments.join(", "))
}
