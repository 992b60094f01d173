//! FROM, with its joins, inline tables, samples, pivots and lateral views.

use datafusion::sql::sqlparser::ast::{self, Expr, ExprWithAlias, Ident, JoinConstraint, JoinOperator, SetExpr};
use datafusion::sql::sqlparser::ast::{TableAlias, TableFactor, TableSampleUnit, TableWithJoins, Value};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::error::{Error, Result};
use crate::syntax::parser::{Parser, TIMESTAMP_AS_OF, VERSION_AS_OF};
use crate::syntax::trees::named;
use crate::syntax::trees::{alias, alone, derived, query_of, select_from, table};

/// What a table's name is short for, as in ``parquet.`/data/trips` ``.
const FILE_SOURCES: [&str; 5] = ["parquet", "csv", "json", "text", "orc"];

pub(super) fn as_one(mut tables: Vec<TableWithJoins>) -> TableFactor {
    match tables.pop() {
        Some(only) if tables.is_empty() && only.joins.is_empty() => only.relation,
        last => derived(query_of(SetExpr::Select(select_from(tables.into_iter().chain(last).collect()))), None),
    }
}

impl Parser<'_> {
    pub(super) fn spark_from(&mut self) -> Result<Vec<TableWithJoins>> {
        let mut tables = self.commas(Self::relation)?;
        self.lateral_views(&mut tables)?;
        Ok(tables)
    }

    /// Each becomes one more table, which can read those before it.
    pub(super) fn lateral_views(&mut self, tables: &mut Vec<TableWithJoins>) -> Result<()> {
        while self.words("LATERAL VIEW") {
            let is_outer = *self.token(1) != Token::LParen && self.words("OUTER");
            let (mut name, args) = (self.word()?, self.spark_arguments()?);
            let has_outer_form =
                ["explode", "posexplode", "inline", "variant_explode"].contains(&&*name.value.to_lowercase());
            name.value += if is_outer && has_outer_form { "_outer" } else { "" };
            let own = if self.at_words("AS") || !self.takes_alias() { name.clone() } else { self.word()? };
            let columns = if self.takes_alias() { self.commas(Self::word)? } else { Vec::new() };
            let alias = Some(alias(own, columns));
            tables.push(alone(TableFactor::Function {
                lateral: true,
                name: name.into(),
                args,
                with_ordinality: false,
                alias,
            }));
        }
        while self.at_words("PIVOT") || self.at_words("UNPIVOT") {
            *tables = vec![alone(self.reshaped(as_one(std::mem::take(tables)))?)];
        }
        Ok(())
    }

    fn relation(&mut self) -> Result<TableWithJoins> {
        let mut joined = alone(self.spark_table()?);
        loop {
            if self.at_words("PIVOT") || self.at_words("UNPIVOT") {
                joined = alone(self.reshaped(as_one(vec![joined]))?);
            } else if let Some(join) = self.join()? {
                joined.joins.push(join);
            } else {
                return Ok(joined);
            }
        }
    }

    pub(super) fn join(&mut self) -> Result<Option<ast::Join>> {
        type Kind = fn(JoinConstraint) -> JoinOperator;
        let kinds: [(&str, Kind); 13] = [
            ("JOIN", JoinOperator::Inner),
            ("INNER JOIN", JoinOperator::Inner),
            ("CROSS JOIN", JoinOperator::Inner),
            ("LEFT JOIN", JoinOperator::Left),
            ("LEFT OUTER JOIN", JoinOperator::Left),
            ("RIGHT JOIN", JoinOperator::Right),
            ("RIGHT OUTER JOIN", JoinOperator::Right),
            ("FULL JOIN", JoinOperator::FullOuter),
            ("FULL OUTER JOIN", JoinOperator::FullOuter),
            ("SEMI JOIN", JoinOperator::LeftSemi),
            ("LEFT SEMI JOIN", JoinOperator::LeftSemi),
            ("ANTI JOIN", JoinOperator::LeftAnti),
            ("LEFT ANTI JOIN", JoinOperator::LeftAnti),
        ];
        let is_natural = self.words("NATURAL");
        let Some((_, kind)) = kinds.into_iter().find(|(words, _)| self.words(words)) else {
            return if is_natural { Err(self.expected("JOIN")) } else { Ok(None) };
        };
        let relation = self.spark_table()?;
        let constraint = match () {
            () if is_natural => JoinConstraint::Natural,
            () if self.words("USING") => JoinConstraint::Using(self.parenthesized(|parser| Ok(parser.word()?.into()))?),
            () => self.condition("ON")?.map_or(JoinConstraint::None, JoinConstraint::On),
        };
        Ok(Some(ast::Join { relation, global: false, join_operator: kind(constraint) }))
    }

    pub(crate) fn spark_table(&mut self) -> Result<TableFactor> {
        let lateral = self.words("LATERAL");
        if *self.token(0) == Token::LParen {
            let subquery = match self.is_query_at(1) {
                true => self.in_brackets(Self::spark_query)?,
                false => {
                    let table_with_joins = Box::new(self.in_brackets(Self::relation)?);
                    if !self.at_words("TABLESAMPLE") {
                        return Ok(TableFactor::NestedJoin { table_with_joins, alias: self.table_alias()? });
                    }
                    query_of(SetExpr::Select(select_from(vec![*table_with_joins])))
                }
            };
            let sample = self.sample()?;
            return Ok(TableFactor::Derived { lateral, subquery, sample, alias: self.table_alias()? });
        }
        if self.is_query_at(0) && self.words("VALUES") {
            let subquery = query_of(self.inline_rows()?);
            return Ok(TableFactor::Derived { lateral, subquery, sample: None, alias: self.table_alias()? });
        }
        let mut name = self.name()?;
        let mut args = (*self.token(0) == Token::LParen).then(|| self.spark_arguments()).transpose()?;
        if let ([source, path], None) = (&name[..], &args)
            && FILE_SOURCES.contains(&&*source.value.to_lowercase())
            && path.value.contains(['/', '.'])
        {
            args = Some(vec![named(Ident::new("path"), crate::syntax::trees::text(&path.value))]);
            name = vec![crate::syntax::trees::file_source(&source.value)];
        }
        if let Some((clause, point)) = self.time_travel()? {
            args.get_or_insert_default().push(named(Ident::with_quote('"', clause), point));
        }
        if self.at_words("WITH") && *self.token(1) == Token::LParen {
            return Err(Error::unsupported("options after a table in FROM are not supported").at(self.peek(0).span));
        }
        let mut factor = table(name.into(), args);
        if let TableFactor::Table { sample, alias, .. } = &mut factor {
            (*sample, *alias) = (self.sample()?, self.table_alias()?);
        }
        Ok(factor)
    }

    fn time_travel(&mut self) -> Result<Option<(&'static str, Expr)>> {
        let at = usize::from(self.at_words("FOR"));
        let is_version = self.word_at(at, &["VERSION", "SYSTEM_VERSION"]);
        let is_named = is_version || self.word_at(at, &["TIMESTAMP", "SYSTEM_TIME"]);
        if !is_named || !self.word_at(at + 1, &["AS"]) || !self.word_at(at + 2, &["OF"]) {
            return Ok(None);
        }
        self.skip(at + 3);
        Ok(Some((if is_version { VERSION_AS_OF } else { TIMESTAMP_AS_OF }, self.spark_value()?)))
    }

    pub(super) fn table_alias(&mut self) -> Result<Option<TableAlias>> {
        if !self.takes_alias() {
            return Ok(None);
        }
        let name = self.word()?;
        self.alias_with_columns(name, *self.token(0) == Token::LParen).map(Some)
    }

    pub(super) fn alias_with_columns(&mut self, name: Ident, has_columns: bool) -> Result<TableAlias> {
        Ok(alias(name, if has_columns { self.parenthesized(Self::word)? } else { Vec::new() }))
    }

    /// After the word VALUES. A row is one expression, which may be a struct.
    fn inline_rows(&mut self) -> Result<SetExpr> {
        let row = |parser: &mut Self| {
            let mut row = parser.spark_expression()?;
            while let Expr::Nested(inner) = row {
                row = *inner;
            }
            Ok(ast::Parens::with_empty_span(match row {
                Expr::Tuple(members) => members,
                Expr::Function(call) if let Some(members) = struct_members(&call) => members,
                other => vec![other],
            }))
        };
        Ok(SetExpr::Values(ast::Values { explicit_row: false, value_keyword: false, rows: self.commas(row)? }))
    }

    pub(super) fn inline_table_query(&mut self) -> Result<SetExpr> {
        let rows = self.inline_rows()?;
        Ok(match self.table_alias()? {
            Some(alias) => SetExpr::Select(select_from(vec![alone(derived(query_of(rows), Some(alias)))])),
            None => rows,
        })
    }

    pub(super) fn sample(&mut self) -> Result<Option<ast::TableSampleKind>> {
        if !self.words("TABLESAMPLE") {
            return Ok(None);
        }
        let (value, unit) = self.in_brackets(|parser| {
            if parser.words("BUCKET") {
                let part: u32 = parser.number()?;
                parser.expect_words("OUT OF")?;
                let percent = 100.0 * f64::from(part) / f64::from(parser.number::<u32>()?.max(1));
                return Ok((Expr::value(Value::Number(format!("{percent}D"), false)), TableSampleUnit::Percent));
            }
            let (value, unit) = (parser.spark_expression()?, parser.one_of(&["PERCENT", "ROWS"]));
            let is_rows = unit.ok_or_else(|| parser.expected("PERCENT or ROWS"))? == "ROWS";
            Ok((value, if is_rows { TableSampleUnit::Rows } else { TableSampleUnit::Percent }))
        })?;
        let seed = self.words("REPEATABLE").then(|| self.in_brackets(Self::number::<u64>)).transpose()?;
        let seed = seed.map(|seed| ast::TableSampleSeed {
            modifier: ast::TableSampleSeedModifier::Repeatable,
            value: Value::Number(seed.to_string(), false).into(),
        });
        let quantity = Some(ast::TableSampleQuantity { parenthesized: true, value, unit: Some(unit) });
        let modifier = ast::TableSampleModifier::TableSample;
        let sample = ast::TableSample { modifier, name: None, quantity, seed, bucket: None, offset: None };
        Ok(Some(ast::TableSampleKind::BeforeTableAlias(Box::new(sample))))
    }

    fn aliased_expression(&mut self) -> Result<ExprWithAlias> {
        let expr = self.spark_expression()?;
        let alias = (!self.at_words("FOR") && self.takes_alias()).then(|| self.word()).transpose()?;
        Ok(ExprWithAlias { expr, alias })
    }

    /// A PIVOT or an UNPIVOT of `rows`.
    pub(super) fn reshaped(&mut self, rows: TableFactor) -> Result<TableFactor> {
        let (table, is_pivot) = (Box::new(rows), self.one_of(&["PIVOT", "UNPIVOT"]) == Some("PIVOT"));
        let keeps_nulls = self.one_of(&["INCLUDE NULLS", "EXCLUDE NULLS"]) == Some("INCLUDE NULLS");
        self.expect_symbol(&Token::LParen)?;
        let mut first = self.commas(Self::aliased_expression)?;
        self.expect_words("FOR")?;
        let mut names =
            if *self.token(0) == Token::LParen { self.parenthesized(Self::word)? } else { vec![self.word()?] };
        self.expect_words("IN")?;
        let listed = self.parenthesized(Self::aliased_expression)?;
        self.expect_symbol(&Token::RParen)?;
        if is_pivot {
            let (value_column, value_source) =
                (names.into_iter().map(Expr::Identifier).collect(), ast::PivotValueSource::List(listed));
            let alias = self.table_alias()?;
            return Ok(TableFactor::Pivot {
                table,
                aggregate_functions: first,
                value_column,
                value_source,
                default_on_null: None,
                alias,
            });
        }
        let (Some(value), Some(name), true) = (first.pop(), names.pop(), first.is_empty() && names.is_empty()) else {
            return Err(Error::syntax("UNPIVOT takes its columns of values in brackets, and one name after FOR"));
        };
        let null_inclusion = keeps_nulls.then_some(ast::NullInclusion::IncludeNulls);
        Ok(TableFactor::Unpivot {
            table,
            value: value.expr,
            name,
            columns: listed,
            null_inclusion,
            alias: self.table_alias()?,
        })
    }
}

fn struct_members(call: &ast::Function) -> Option<Vec<Expr>> {
    let ast::FunctionArguments::List(list) = &call.args else { return None };
    let member = |argument: &ast::FunctionArg| match argument {
        ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(member)) => Some(member.clone()),
        _ => None,
    };
    call.name.to_string().eq_ignore_ascii_case("struct").then(|| list.args.iter().map(member).collect())?
}
