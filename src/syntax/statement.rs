//! Statements as parsed. Queries and expressions inside them are sqlparser's.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::sql::parser::Statement as DataFusionStatement;
use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, Ident, Query, TableFactor};

use crate::catalog::CatalogOptions;
use crate::dml::Matching;
use crate::error::Result;
use crate::table::{Constraint, Field, Format, NewRef, Transform, Type};

/// A dotted name, as written.
pub(crate) type Name = Vec<Ident>;
pub(crate) type Properties = BTreeMap<String, String>;
/// A value of `None` removes the property.
pub(crate) type PropertyChanges = Vec<(String, Option<String>)>;
pub(crate) type Assignments = Vec<(Name, Expr)>;

#[derive(Clone)]
pub(crate) enum Statement {
    /// Runs at once and returns nothing.
    Command(Command),
    /// Becomes a plan, which runs when it is executed.
    Plan(Planned),
    /// An EXPLAIN of a placeholder query, which carries the options, and what to explain.
    Explain(DataFusionStatement, Planned),
    Show(Show),
    /// Runs at once and returns rows.
    Call(Call),
    /// Stands for another statement, which takes its place before it is prepared.
    Execute(Execute),
}

/// What a statement is made from. It is kept, so that the statement can be bound again on a newer snapshot.
#[derive(Clone)]
pub(crate) enum Original {
    Text(Arc<str>),
    /// A tree that a client's calls have built.
    #[cfg_attr(not(feature = "serve"), allow(dead_code))]
    Tree(Arc<Statement>),
}

impl Original {
    /// Empty for a tree.
    pub fn text(&self) -> &str {
        if let Self::Text(text) = self { text } else { "" }
    }
}

impl std::fmt::Debug for Original {
    /// Leaves out the text, which may hold a secret.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Original")
    }
}

impl Statement {
    #[cfg(feature = "serve")]
    pub fn query(query: Box<Query>) -> Self {
        let query = datafusion::sql::sqlparser::ast::Statement::Query(query);
        Self::Plan(Planned::DataFusion(DataFusionStatement::Statement(Box::new(query))))
    }

    /// Whether it changes, or would explain a change to, a catalog, a table or a file.
    pub fn is_write(&self, is_temporary: impl Fn(&[Ident]) -> bool, procedure_writes: fn(&[Ident]) -> bool) -> bool {
        use Command::*;
        match self {
            Self::Command(
                Attach { .. } | Detach { .. } | Use(_) | Set { .. } | Begin | Commit | Rollback | Session(_),
            )
            | Self::Show(_) => false,
            Self::Command(CreateView(view)) => view.text.is_some(),
            Self::Command(DropView { name, .. }) => !is_temporary(name),
            Self::Command(_) => true,
            Self::Call(Call::Procedure { name, .. }) => procedure_writes(name),
            Self::Call(_) | Self::Execute(_) => true,
            Self::Plan(planned) | Self::Explain(_, planned) => planned.is_write(),
        }
    }
}

impl Planned {
    pub fn is_write(&self) -> bool {
        match self {
            Self::DataFusion(statement) => matches!(statement, DataFusionStatement::CopyTo(_)),
            _ => true,
        }
    }
}

#[derive(Clone)]
pub(crate) enum Command {
    Attach {
        name: Ident,
        options: CatalogOptions,
    },
    Detach {
        name: Ident,
        if_exists: bool,
    },
    Use(Name),
    Account(AccountChange),
    Session(SessionChange),
    Begin,
    Commit,
    Rollback,
    /// A value of `None` restores the default.
    Set {
        /// The value with its quotes, which a variable of Spark's keeps.
        written: String,
        key: String,
        value: Option<String>,
    },
    CreateNamespace {
        name: Name,
        if_not_exists: bool,
        properties: Properties,
    },
    DropNamespace {
        name: Name,
        if_exists: bool,
        cascade: bool,
    },
    CreateTable(CreateTable),
    DropTable {
        name: Name,
        if_exists: bool,
        purge: bool,
    },
    CreateView(CreateView),
    DropView {
        name: Name,
        if_exists: bool,
    },
    AlterTable {
        name: Name,
        if_exists: bool,
        changes: Vec<Alteration>,
    },
    AlterView {
        name: Name,
        changes: PropertyChanges,
    },
    AlterNamespace {
        name: Name,
        changes: PropertyChanges,
    },
    Rename {
        name: Name,
        to: Name,
        is_view: bool,
        if_exists: bool,
    },
    /// The name is a table's or a view's, and then the column's.
    CommentOnColumn {
        name: Name,
        comment: Option<String>,
    },
}

#[derive(Clone)]
pub(crate) enum AccountChange {
    CreateUser { name: String, is_admin: bool, if_not_exists: bool },
    DropUser { name: String, if_exists: bool },
    DropToken { id: String, if_exists: bool },
}

/// A change to the variables or the functions that Spark's dialect gives a session.
#[derive(Clone)]
pub(crate) enum SessionChange {
    /// `default` has a cast to the variables' type, if they were given one.
    Declare {
        names: Vec<Ident>,
        or_replace: bool,
        default: Box<Expr>,
    },
    /// The query's one row has a value for each variable.
    Assign {
        names: Vec<Ident>,
        query: Box<Query>,
    },
    CreateFunction {
        or_replace: bool,
        function: Box<SqlFunction>,
    },
    Drop {
        name: Ident,
        if_exists: bool,
        is_function: bool,
    },
    /// A statement that only tunes Spark, such as REFRESH TABLE, with the table that must exist.
    Nothing(Option<Name>),
}

#[derive(Debug, Clone)]
pub(crate) struct SqlFunction {
    pub name: Ident,
    pub parameters: Vec<RoutineParameter>,
    pub comment: Option<String>,
    pub body: RoutineBody,
}

#[derive(Debug, Clone)]
pub(crate) struct RoutineParameter {
    pub name: Ident,
    /// As Spark spells it.
    pub ty: String,
    pub default: Option<Expr>,
}

#[derive(Debug, Clone)]
pub(crate) enum RoutineBody {
    Scalar(Box<Expr>),
    /// Without `columns`, those of the query.
    Table {
        columns: Vec<RoutineParameter>,
        query: Box<Query>,
    },
}

/// EXECUTE IMMEDIATE.
#[derive(Clone)]
pub(crate) struct Execute {
    pub text: Box<Expr>,
    pub into: Vec<Ident>,
    pub arguments: Vec<(Option<Ident>, Expr)>,
}

#[derive(Clone)]
pub(crate) enum Planned {
    /// A query, COPY, CREATE EXTERNAL TABLE, or SHOW of DataFusion's own.
    DataFusion(DataFusionStatement),
    CreateTableAs(CreateTable, Box<Query>),
    Insert(Insert),
    /// An application's rows, whose columns are matched by name.
    Append(Name, Arc<dyn TableProvider>),
    Truncate(Name),
    Delete {
        table: TargetName,
        condition: Option<Expr>,
    },
    Update {
        table: TargetName,
        assignments: Assignments,
        condition: Option<Expr>,
    },
    Merge(Box<Merge>),
    /// A write with options.
    With(Properties, Box<Planned>),
    /// A write that can name these WITH queries.
    AfterWith(datafusion::sql::sqlparser::ast::With, Box<Planned>),
}

#[derive(Clone)]
pub(crate) enum Show {
    Catalogs {
        like: Option<String>,
    },
    Namespaces {
        within: Option<Name>,
        like: Option<String>,
    },
    Tables {
        within: Option<Name>,
        like: Option<String>,
        views: bool,
    },
    TablesExtended {
        within: Option<Name>,
        like: Option<String>,
    },
    Procedures {
        like: Option<String>,
    },
    Properties {
        name: Name,
        key: Option<String>,
    },
    Create(Name),
    Describe(Box<Query>),
    DescribeTable {
        name: Name,
        is_extended: bool,
    },
    Columns(Name),
    Partitions(Name),
    CurrentNamespace,
    Users,
    /// Those of one user, or else all.
    Tokens(Option<String>),
    Functions {
        like: Option<String>,
        built_in: bool,
        temporary: bool,
    },
    DescribeFunction(String),
    History {
        name: Name,
        limit: Option<usize>,
    },
    Detail(Name),
    DescribeNamespace {
        name: Name,
        is_extended: bool,
    },
}

#[derive(Clone)]
pub(crate) enum Call {
    Procedure {
        name: Name,
        arguments: Vec<FunctionArg>,
    },
    Optimize {
        table: Name,
        condition: Option<Box<Expr>>,
        z_order: Vec<Name>,
        is_full: bool,
    },
    CreateToken {
        user: String,
        lifetime_ms: Option<i64>,
    },
    /// REORG TABLE ... APPLY (PURGE).
    Purge {
        table: Name,
        condition: Option<Box<Expr>>,
    },
    /// FSCK REPAIR TABLE.
    Repair {
        table: Name,
        is_dry_run: bool,
    },
    Analyze {
        table: Name,
        /// Empty for all of them.
        columns: Vec<Name>,
        /// Whether it passes over a table that has no place for statistics, as a job for Spark needs.
        is_optional: bool,
    },
    Vacuum {
        table: Name,
        retain_ms: Option<i64>,
        is_dry_run: bool,
    },
    /// `clause` is that of time travel.
    Restore {
        table: Name,
        clause: &'static str,
        point: Box<Expr>,
    },
}

#[derive(Clone)]
pub(crate) struct CreateTable {
    pub name: Name,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub columns: Vec<ColumnDefinition>,
    pub partitioning: Vec<PartitionTerm>,
    pub clustering: Vec<Name>,
    /// The table whose definition it copies.
    pub like: Option<Name>,
    /// Only such a copy has any.
    pub constraints: Vec<Constraint>,
    /// `None` leaves it to the catalog.
    pub format: Option<&'static dyn Format>,
    pub location: Option<String>,
    pub properties: Properties,
    /// Spark's `USING parquet` or its like.
    pub is_of_files: bool,
    /// Whether the Parquet files in its folder become its own.
    pub adopts_files: bool,
}

impl CreateTable {
    pub fn named(name: Name) -> Self {
        Self {
            name,
            or_replace: false,
            if_not_exists: false,
            columns: Vec::new(),
            partitioning: Vec::new(),
            clustering: Vec::new(),
            like: None,
            constraints: Vec::new(),
            format: None,
            location: None,
            properties: Properties::new(),
            is_of_files: false,
            adopts_files: false,
        }
    }
}

#[derive(Clone)]
pub(crate) struct CreateView {
    pub name: Name,
    pub or_replace: bool,
    pub if_not_exists: bool,
    /// Names and comments.
    pub columns: Vec<(String, Option<String>)>,
    pub properties: Properties,
    pub query: Box<Query>,
    /// The query as written, to be stored. `None` for a temporary view.
    pub text: Option<String>,
}

impl CreateView {
    pub fn temporary(name: Name, query: Box<Query>) -> Self {
        let (columns, properties) = Default::default();
        Self { name, or_replace: false, if_not_exists: false, columns, properties, query, text: None }
    }
}

#[derive(Clone)]
pub(crate) struct ColumnDefinition {
    pub field: Field,
    pub default: Option<DefaultValue>,
}

#[derive(Clone)]
pub(crate) struct DefaultValue {
    pub value: Expr,
    /// Its text, or why Spark would not read that in the same way.
    pub sql: Result<String>,
}

/// A column, or a transform of one.
#[derive(Clone)]
pub(crate) struct Term {
    pub source: Name,
    pub transform: Transform,
}

#[derive(Clone)]
pub(crate) struct PartitionTerm {
    pub term: Term,
    pub name: Option<String>,
}

#[derive(Clone)]
pub(crate) struct SortTerm {
    pub term: Term,
    pub descending: bool,
    pub nulls_first: bool,
}

/// One change of an ALTER TABLE.
#[derive(Clone)]
pub(crate) enum Alteration {
    AddColumn {
        parent: Name,
        column: Box<ColumnDefinition>,
        placement: Option<Placement>,
        if_not_exists: bool,
    },
    DropColumn {
        name: Name,
        if_exists: bool,
    },
    Column(Name, ColumnChange),
    Properties(PropertyChanges),
    /// Drops a partition field, adds one, or both.
    Partitioning {
        old: Option<Term>,
        new: Option<PartitionTerm>,
    },
    /// A `distribution` of `None` stays as it is.
    Write {
        distribution: Option<&'static str>,
        order: Vec<SortTerm>,
    },
    /// With no columns for `CLUSTER BY NONE`.
    Clustering(Vec<Name>),
    DropFeature(String),
    Identifiers {
        names: Vec<Name>,
        is_dropped: bool,
    },
    /// Adds a CHECK constraint, or with no `condition` drops one.
    Constraint {
        name: Ident,
        condition: Option<String>,
        if_exists: bool,
    },
    Ref(NewRef),
    DropRef {
        kind: &'static str,
        name: String,
        if_exists: bool,
    },
}

#[derive(Clone)]
pub(crate) enum ColumnChange {
    Name(String),
    Type(Type),
    Required(bool),
    Comment(Option<String>),
    Default(Option<Box<DefaultValue>>),
    Place(Placement),
}

#[derive(Clone)]
pub(crate) enum Placement {
    First,
    After(Ident),
}

#[derive(Clone)]
pub(crate) struct Insert {
    pub table: Name,
    pub overwrite: bool,
    /// A column without a value is dynamic: the rows bring it.
    pub partition: Vec<(Ident, Option<Expr>)>,
    pub columns: Option<Vec<Ident>>,
    pub by_name: bool,
    pub evolves_schema: bool,
    /// The condition of REPLACE WHERE, and its text.
    pub replace_where: Option<Box<(Expr, String)>>,
    pub query: Box<Query>,
}

#[derive(Clone)]
pub(crate) struct TargetName {
    pub name: Name,
    pub alias: Option<Ident>,
}

#[derive(Clone)]
pub(crate) struct Merge {
    pub evolves_schema: bool,
    pub table: TargetName,
    pub source: TableFactor,
    pub on: Expr,
    pub clauses: Vec<MergeClause>,
}

#[derive(Clone)]
pub(crate) struct MergeClause {
    pub matching: Matching,
    pub condition: Option<Expr>,
    pub action: MergeAction,
}

#[derive(Clone)]
pub(crate) enum MergeAction {
    Delete,
    Update(Assignments),
    UpdateAll,
    Insert { columns: Option<Vec<Name>>, values: Vec<Expr> },
    InsertAll,
}

pub(crate) fn display_name(name: &[Ident]) -> String {
    name.iter().map(Ident::to_string).collect::<Vec<_>>().join(".")
}
