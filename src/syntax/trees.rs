//! Builds the parts of sqlparser's trees that have many fields, and names the calls that only our parser makes.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{self, FunctionArg, Ident, ObjectName, Query, Select, SetExpr};
use datafusion::sql::sqlparser::ast::{BinaryOperator, CastKind, Expr, FunctionArgExpr, UnaryOperator, Value};
use datafusion::sql::sqlparser::ast::{TableAlias, TableFactor, TableWithJoins};

/// The call that gives the column at a position of the input. It has a space, so no function has that name already.
pub(crate) const COLUMN_AT: &str = "column at";
const FILE_SOURCE: &str = "files of ";

/// The table function that reads files as one of Spark's data sources does.
pub(crate) fn file_source(format: &str) -> Ident {
    Ident::new(format!("{FILE_SOURCE}{}", format.to_lowercase()))
}

/// The format of a [`file_source`].
pub(crate) fn format_of_source(name: &[Ident]) -> Option<&str> {
    if let [only] = name { only.value.strip_prefix(FILE_SOURCE) } else { None }
}

/// The name of a variable without `system.session` or `session`, and the parts after it.
pub(crate) fn in_session(name: &[Ident]) -> Option<(&Ident, &[Ident])> {
    let is = |part: &Ident, word| part.value.eq_ignore_ascii_case(word);
    match name {
        [system, session, own, rest @ ..] if is(system, "system") && is(session, "session") => Some((own, rest)),
        [session, own, rest @ ..] if is(session, "session") => Some((own, rest)),
        _ => name.split_first(),
    }
}

pub(crate) fn query_of(body: SetExpr) -> Box<Query> {
    Box::new(Query {
        with: None,
        body: Box::new(body),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    })
}

/// `SELECT * FROM` these.
pub(crate) fn select_from(from: Vec<TableWithJoins>) -> Box<Select> {
    Box::new(Select {
        select_token: AttachedToken::empty(),
        optimizer_hints: Vec::new(),
        distinct: None,
        select_modifiers: None,
        top: None,
        top_before_distinct: false,
        projection: vec![ast::SelectItem::Wildcard(Default::default())],
        exclude: None,
        into: None,
        from,
        lateral_views: Vec::new(),
        prewhere: None,
        selection: None,
        connect_by: Vec::new(),
        group_by: ast::GroupByExpr::Expressions(Vec::new(), Vec::new()),
        cluster_by: Vec::new(),
        distribute_by: Vec::new(),
        sort_by: Vec::new(),
        having: None,
        named_window: Vec::new(),
        qualify: None,
        window_before_qualify: true,
        value_table_mode: None,
        flavor: ast::SelectFlavor::Standard,
    })
}

/// `SELECT * FROM name`.
pub(crate) fn select_all(name: ObjectName) -> Box<Query> {
    query_of(SetExpr::Select(select_from(vec![alone(table(name, None))])))
}

pub(crate) fn function(name: Vec<Ident>, args: Vec<FunctionArg>) -> ast::Function {
    ast::Function {
        name: name.into(),
        uses_odbc_syntax: false,
        parameters: ast::FunctionArguments::None,
        args: ast::FunctionArguments::List(ast::FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    }
}

/// With `args`, a table function.
pub(crate) fn table(name: ObjectName, args: Option<Vec<FunctionArg>>) -> TableFactor {
    TableFactor::Table {
        name,
        alias: None,
        args: args.map(|args| ast::TableFunctionArgs { args, settings: None }),
        with_hints: Vec::new(),
        version: None,
        with_ordinality: false,
        partitions: Vec::new(),
        json_path: None,
        sample: None,
        index_hints: Vec::new(),
    }
}

pub(crate) fn derived(subquery: Box<Query>, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::Derived { lateral: false, subquery, alias, sample: None }
}

pub(crate) fn alone(relation: TableFactor) -> TableWithJoins {
    TableWithJoins { relation, joins: Vec::new() }
}

pub(crate) fn alias(name: Ident, columns: Vec<Ident>) -> TableAlias {
    let columns = columns.into_iter().map(|name| ast::TableAliasColumnDef { name, data_type: None }).collect();
    TableAlias { explicit: true, name, columns, at: None }
}

/// In Spark's dialect, marks a SELECT whose rows go on to a step of a pipe.
pub(crate) const FEEDS_A_STEP: datafusion::sql::sqlparser::ast::SelectFlavor =
    datafusion::sql::sqlparser::ast::SelectFlavor::FromFirst;

pub(crate) fn unnamed(value: Expr) -> FunctionArg {
    FunctionArg::Unnamed(match value {
        Expr::Wildcard(_) => FunctionArgExpr::Wildcard,
        Expr::QualifiedWildcard(table, _) => FunctionArgExpr::QualifiedWildcard(table),
        other => FunctionArgExpr::Expr(other),
    })
}

pub(crate) fn named(name: Ident, value: Expr) -> FunctionArg {
    FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), operator: ast::FunctionArgOperator::RightArrow }
}

pub(crate) fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    Expr::Function(function(vec![Ident::new(name)], arguments.into_iter().map(unnamed).collect()))
}

pub(crate) fn text(value: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(value.into()))
}

pub(crate) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

pub(crate) fn unary(op: UnaryOperator, operand: Expr) -> Expr {
    Expr::UnaryOp { op, expr: Box::new(operand) }
}

pub(crate) fn named_type(text: String) -> ast::DataType {
    ast::DataType::Custom(Ident::new(text).into(), Vec::new())
}

pub(crate) fn cast(kind: CastKind, value: Expr, to: String) -> Expr {
    Expr::Cast { kind, expr: Box::new(value), data_type: named_type(to), array: false, format: None }
}

/// The visible column of the input at a place that counts from 0.
pub(crate) fn column_at(place: usize) -> Expr {
    call(COLUMN_AT, [Expr::value(Value::Number((place + 1).to_string(), false))])
}
