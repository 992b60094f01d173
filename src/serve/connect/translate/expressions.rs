//! Expressions, as the trees that the parser of Spark's SQL would make.

use bytes::Bytes;
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{self, AccessExpr, CastKind, Expr, FunctionArg, Ident, OrderByExpr, SelectItem};
use datafusion::sql::sqlparser::ast::{SelectItemQualifiedWildcardKind, WindowFrameBound, WindowFrameUnits};

use super::functions::{call_of, lambda, operator_named};
use super::{PYTHON_CODE, PlanColumns, Translator, column_name, decoded, too_complex};
use crate::error::{Error, ErrorClass, Result};
use crate::functions::spark::{Role, find};
use crate::serve::connect::errors::{lacks, refused};
use crate::serve::connect::proto::expression::cast::{CastToType, EvalMode};
use crate::serve::connect::proto::expression::sort_order::{NullOrdering, SortDirection};
use crate::serve::connect::proto::expression::window::window_frame::frame_boundary::Boundary;
use crate::serve::connect::proto::expression::window::window_frame::{FrameBoundary, FrameType};
use crate::serve::connect::proto::expression::{ExprType, SortOrder, Window};
use crate::serve::connect::proto::subquery_expression::SubqueryType;
use crate::serve::connect::proto::{Expression, SubqueryExpression};
use crate::serve::connect::types::text_of;
use crate::syntax::dataset::{DROP_FIELD, Item, WITH_FIELD, plan_qualifier};
use crate::syntax::statement::Name;
use crate::syntax::trees::{call, cast, named, unnamed};
use crate::syntax::visit::{Visitor, visit};

/// An operator counts as one level, and anything else as four. SQL may nest about as deep.
const MAX_DEPTH: usize = 1024;

fn kind_of(encoded: &Bytes) -> Result<ExprType> {
    decoded::<Expression>(encoded)?.expr_type.ok_or_else(|| lacks("an expression"))
}

/// Puts a window on the outermost aggregates and window functions of an expression. An aggregate inside one stays as it is.
struct Over {
    window: ast::WindowSpec,
    /// How many calls the walk is inside, and how many have got the window.
    depth: usize,
    count: usize,
}

fn takes_window(expr: &mut Expr) -> Option<&mut ast::Function> {
    let Expr::Function(call) = expr else { return None };
    find(&call.name.to_string().to_lowercase()).is_some_and(|own| own.role != Role::Scalar).then_some(call)
}

impl Visitor for Over {
    fn enter_expr(&mut self, expr: &mut Expr) -> Result<()> {
        self.depth += usize::from(takes_window(expr).is_some());
        Ok(())
    }

    fn leave_expr(&mut self, expr: &mut Expr) -> Result<()> {
        if let Some(call) = takes_window(expr) {
            self.depth -= 1;
            if self.depth == 0 && call.over.is_none() {
                call.over = Some(ast::WindowType::WindowSpec(self.window.clone()));
                self.count += 1;
            }
        }
        Ok(())
    }
}

impl Translator<'_> {
    /// A whole expression. The tables that it names will be loaded with the statement's.
    pub fn expression(&mut self, encoded: &Bytes) -> Result<Expr> {
        self.value(encoded).map(|value| self.mentioned(value))
    }

    pub(super) fn mentioned<T: ast::VisitMut>(&mut self, mut tree: T) -> T {
        self.datasets.mentions.add(&mut tree);
        tree
    }

    pub(super) fn expressions(&mut self, all: &[Bytes]) -> Result<Vec<Expr>> {
        all.iter().map(|own| self.expression(own)).collect()
    }

    pub(super) fn items(&mut self, all: &[Bytes]) -> Result<Vec<Item>> {
        let item = |own| match kind_of(own)? {
            ExprType::UnresolvedRegex(own) => {
                match own.col_name.strip_prefix('`').and_then(|rest| rest.strip_suffix('`')) {
                    Some(pattern) => Ok(Item::Matching(pattern.to_owned())),
                    None => Ok(Item::Select(SelectItem::UnnamedExpr(self.column(&own.col_name, own.plan_id)?).into())),
                }
            }
            other => Ok(Item::Select(self.item_of(other)?.into())),
        };
        all.iter().map(item).collect()
    }

    pub(super) fn select_items(&mut self, all: &[Bytes]) -> Result<Vec<SelectItem>> {
        all.iter().map(|own| self.item_of(kind_of(own)?)).collect()
    }

    fn item_of(&mut self, kind: ExprType) -> Result<SelectItem> {
        let item = match kind {
            ExprType::Alias(own) if own.name.len() > 1 => SelectItem::ExprWithAliases {
                expr: self.value(&own.expr)?,
                aliases: own.name.iter().map(Ident::new).collect(),
            },
            ExprType::ExpressionString(own) => self.parsed_item(&own.expression)?,
            other => match self.value_of(other)? {
                Expr::Named { expr, name } => SelectItem::ExprWithAlias { expr: *expr, alias: name },
                Expr::Wildcard(_) => SelectItem::Wildcard(Default::default()),
                Expr::QualifiedWildcard(name, _) => {
                    SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), Default::default())
                }
                value => SelectItem::UnnamedExpr(value),
            },
        };
        Ok(self.mentioned(item))
    }

    /// The text of `expr()` or `selectExpr`, which may end in an alias.
    fn parsed_item(&self, text: &str) -> Result<SelectItem> {
        self.draft.read(|reader| reader.select_item(text))
    }

    pub(super) fn sort_keys(&mut self, keys: &[SortOrder]) -> Result<Vec<OrderByExpr>> {
        let key = |own: &SortOrder| {
            let nulls_first =
                (own.null_ordering() != NullOrdering::Unspecified).then(|| own.null_ordering() == NullOrdering::First);
            let options = ast::OrderByOptions { asc: Some(own.direction() != SortDirection::Descending), nulls_first };
            Ok(OrderByExpr { expr: self.expression(&own.child)?, options, with_fill: None })
        };
        keys.iter().map(key).collect()
    }

    fn value(&mut self, encoded: &Bytes) -> Result<Expr> {
        let kind = kind_of(encoded)?;
        let is_operator =
            matches!(&kind, ExprType::UnresolvedFunction(own) if operator_named(&own.function_name).is_some());
        let levels = if is_operator { 1 } else { 4 };
        if self.depth + levels > MAX_DEPTH {
            return Err(too_complex(format!(
                "an expression has over {MAX_DEPTH} operators or {} calls inside each other",
                MAX_DEPTH / 4
            )));
        }
        self.depth += levels;
        let value = self.value_of(kind);
        self.depth -= levels;
        value
    }

    fn qualifier(&mut self, plan_id: Option<i64>) -> Result<Name> {
        match (plan_id, &mut self.plan_columns) {
            (None, _) | (_, PlanColumns::ByName) => Ok(Vec::new()),
            (Some(id), PlanColumns::ById) => {
                self.datasets.used_plan_ids.insert(id);
                Ok(vec![plan_qualifier(id)])
            }
            (Some(id), PlanColumns::OfSource { ids, qualifier, is_used }) if ids.contains(&id) => {
                *is_used = true;
                Ok(vec![qualifier.clone()])
            }
            _ => Err(Error::of(
                ErrorClass::ColumnNotFound,
                "a column of another DataFrame cannot stand in mergeInto; use col(\"table.name\")",
            )),
        }
    }

    pub(super) fn column(&mut self, written: &str, plan_id: Option<i64>) -> Result<Expr> {
        let parts = [self.qualifier(plan_id)?, column_name(written)?].concat();
        Ok(<[Ident; 1]>::try_from(parts).map_or_else(Expr::CompoundIdentifier, |[only]| Expr::Identifier(only)))
    }

    pub(super) fn arguments_of(&mut self, all: &[Bytes]) -> Result<Vec<FunctionArg>> {
        let argument = |own| match kind_of(own)? {
            ExprType::NamedArgumentExpression(own) => Ok(named(Ident::new(own.key), self.value(&own.value)?)),
            _ => self.value(own).map(unnamed),
        };
        all.iter().map(argument).collect()
    }

    fn call(&mut self, name: &str, arguments: &[Bytes], is_distinct: bool) -> Result<Expr> {
        let misplaced =
            || Error::of(ErrorClass::InvalidStatement, format!("{name} cannot take a star or a named argument"));
        call_of(name, self.arguments_of(arguments)?, is_distinct).ok_or_else(misplaced)
    }

    fn value_of(&mut self, kind: ExprType) -> Result<Expr> {
        Ok(match kind {
            ExprType::Literal(own) => self.literal(&own)?,
            ExprType::UnresolvedAttribute(own) => self.column(&own.unparsed_identifier, own.plan_id)?,
            ExprType::UnresolvedRegex(own) if !own.col_name.starts_with('`') => {
                self.column(&own.col_name, own.plan_id)?
            }
            ExprType::UnresolvedFunction(own) => self.call(&own.function_name, &own.arguments, own.is_distinct)?,
            ExprType::CallFunction(own) => self.call(&own.function_name, &own.arguments, false)?,
            ExprType::ExpressionString(own) => match self.parsed_item(&own.expression)? {
                SelectItem::UnnamedExpr(value) => value,
                SelectItem::ExprWithAlias { expr, alias } => Expr::Named { expr: Box::new(expr), name: alias },
                SelectItem::Wildcard(options) if options == Default::default() => {
                    Expr::Wildcard(AttachedToken::empty())
                }
                other => {
                    return Err(Error::of(ErrorClass::InvalidStatement, format!("{other} can only stand in select")));
                }
            },
            ExprType::UnresolvedStar(own) => {
                let target = own.unparsed_target.as_deref().and_then(|target| target.strip_suffix(".*"));
                match target.map_or_else(|| self.qualifier(own.plan_id), column_name)? {
                    parts if parts.is_empty() => Expr::Wildcard(AttachedToken::empty()),
                    parts => Expr::QualifiedWildcard(parts.into(), AttachedToken::empty()),
                }
            }
            ExprType::Alias(own) => {
                let [name] = &own.name[..] else {
                    return Err(Error::invalid("only a generator in select can have several aliases"));
                };
                let expr = match self.value(&own.expr)? {
                    Expr::Named { expr, .. } => expr,
                    other => Box::new(other),
                };
                Expr::Named { expr, name: Ident::new(name) }
            }
            ExprType::Cast(own) => {
                let kind = if own.eval_mode() == EvalMode::Try { CastKind::TryCast } else { CastKind::Cast };
                let ty = match own.cast_to_type.ok_or_else(|| lacks("a type"))? {
                    CastToType::Type(ty) => text_of(&ty)?,
                    CastToType::TypeStr(ty) if ty.contains('<') => ty,
                    CastToType::TypeStr(ty) => ty.to_uppercase(),
                };
                cast(kind, self.value(&own.expr)?, ty)
            }
            ExprType::LambdaFunction(own) => {
                lambda(own.arguments.iter().map(|own| Ident::new(own.name_parts.concat())), self.value(&own.function)?)
            }
            ExprType::UnresolvedNamedLambdaVariable(own) => Expr::Identifier(Ident::new(own.name_parts.concat())),
            ExprType::UnresolvedExtractValue(own) => {
                let (root, index) = (Box::new(self.value(&own.child)?), self.value(&own.extraction)?);
                Expr::CompoundFieldAccess {
                    root,
                    access_chain: vec![AccessExpr::Subscript(ast::Subscript::Index { index })],
                }
            }
            ExprType::UpdateFields(own) => {
                let start =
                    [self.value(&own.struct_expression)?, Expr::CompoundIdentifier(column_name(&own.field_name)?)];
                match own.value_expression.is_empty() {
                    true => call(DROP_FIELD, start),
                    false => call(WITH_FIELD, start.into_iter().chain([self.value(&own.value_expression)?])),
                }
            }
            ExprType::Window(own) => self.windowed(own)?,
            ExprType::SubqueryExpression(own) => self.subquery(&own)?,
            ExprType::DirectShufflePartitionId(own) => self.value(&own.child)?,
            ExprType::CommonInlineUserDefinedFunction(_) | ExprType::TypedAggregateExpression(_) => {
                return Err(refused(PYTHON_CODE));
            }
            ExprType::Extension(_) => return Err(refused("extensions of Spark Connect")),
            ExprType::SortOrder(_)
            | ExprType::UnresolvedRegex(_)
            | ExprType::NamedArgumentExpression(_)
            | ExprType::MergeAction(_) => {
                return Err(Error::of(
                    ErrorClass::InvalidStatement,
                    "a sort order, a colRegex or a named argument is no value",
                ));
            }
        })
    }

    fn windowed(&mut self, window: Window) -> Result<Expr> {
        let mut spec = ast::WindowSpec {
            window_name: None,
            partition_by: window.partition_spec.iter().map(|key| self.value(key)).collect::<Result<_>>()?,
            order_by: self.sort_keys(&window.order_spec)?,
            window_frame: None,
        };
        if let Some(frame) = window.frame_spec {
            let units =
                if frame.frame_type() == FrameType::Range { WindowFrameUnits::Range } else { WindowFrameUnits::Rows };
            let mut bound = |bound: Option<FrameBoundary>, unbounded| match bound.and_then(|own| own.boundary) {
                Some(Boundary::CurrentRow(_)) => Ok(WindowFrameBound::CurrentRow),
                Some(Boundary::Unbounded(_)) => Ok(unbounded),
                Some(Boundary::Value(offset)) => Ok(WindowFrameBound::Following(Some(Box::new(self.value(&offset)?)))),
                None => Err(lacks("the end of a frame")),
            };
            let start_bound = bound(frame.lower, WindowFrameBound::Preceding(None))?;
            let end_bound = Some(bound(frame.upper, WindowFrameBound::Following(None))?);
            spec.window_frame = Some(ast::WindowFrame { units, start_bound, end_bound });
        }
        let mut value = match self.value(&window.window_function)? {
            Expr::Named { expr, .. } => *expr,
            other => other,
        };
        let mut over = Over { window: spec, depth: 0, count: 0 };
        visit(&mut value, &mut over)?;
        match over.count {
            0 => {
                Err(Error::of(ErrorClass::InvalidStatement, format!("{value} is no aggregate and no window function")))
            }
            _ => Ok(value),
        }
    }

    fn subquery(&mut self, subquery: &SubqueryExpression) -> Result<Expr> {
        let dataset = self.references.get(&subquery.plan_id).cloned().ok_or_else(|| lacks("the plan of a subquery"))?;
        let query = self.datasets.add(dataset);
        Ok(match subquery.subquery_type() {
            SubqueryType::Scalar => Expr::Subquery(query),
            SubqueryType::Exists => Expr::Exists { subquery: query, negated: false },
            SubqueryType::In => {
                let values =
                    subquery.in_subquery_values.iter().map(|own| self.value(own)).collect::<Result<Vec<_>>>()?;
                let expr = Box::new(<[Expr; 1]>::try_from(values).map_or_else(Expr::Tuple, |[only]| only));
                Expr::InSubquery { expr, subquery: query, negated: false }
            }
            SubqueryType::TableArg | SubqueryType::Unknown => return Err(refused("a table as an argument")),
        })
    }
}
