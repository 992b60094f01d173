//! Queries, with all their clauses but FROM.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{self, Expr, GroupByExpr, GroupByWithModifier, OrderByExpr, Query, Select};
use datafusion::sql::sqlparser::ast::{SelectItem, SetExpr, SetOperator, SetQuantifier, WildcardAdditionalOptions};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::error::{Error, Result};
use crate::syntax::parser::Parser;
use crate::syntax::trees::{alone, query_of, select_from, table};

impl Parser<'_> {
    /// Whether a query starts there. In `((SELECT 1) + 2)`, what follows the inner brackets shows that none does.
    pub(crate) fn is_query_at(&self, ahead: usize) -> bool {
        let first = ahead + (ahead..).take_while(|place| *self.token(*place) == Token::LParen).count();
        let ends_name = matches!(self.token(first + 1), Token::Comma | Token::RParen | Token::Period | Token::Eq);
        let after =
            ["UNION", "INTERSECT", "EXCEPT", "MINUS", "ORDER", "SORT", "CLUSTER", "DISTRIBUTE", "LIMIT", "OFFSET"];
        let goes_on = |open| {
            self.closing(open).is_some_and(|close| {
                matches!(
                    self.token(close + 1),
                    Token::RParen | Token::EOF | Token::SemiColon | Token::VerticalBarRightAngleBracket
                ) || self.word_at(close + 1, &after)
            })
        };
        self.word_at(first, &["SELECT", "WITH", "VALUES", "FROM", "TABLE"]) && !ends_name && (ahead..first).all(goes_on)
    }

    pub(crate) fn spark_query(&mut self) -> Result<Box<Query>> {
        let with = self.words("WITH").then(|| self.spark_with()).transpose()?;
        let first = self.intersections()?;
        let mut query = query_of(self.unions(first)?);
        self.organization(&mut query)?;
        query = self.pipes(query)?;
        if with.is_some() && query.with.is_some() {
            query = query_of(SetExpr::Query(query));
        }
        query.with = with.or(query.with);
        Ok(query)
    }

    /// After the word WITH.
    pub(crate) fn spark_with(&mut self) -> Result<ast::With> {
        let recursive = matches!(self.token(1), Token::Word(_)) && !self.word_at(1, &["AS"]) && self.words("RECURSIVE");
        let one = |parser: &mut Self| {
            let name = parser.word()?;
            let has_columns = *parser.token(0) == Token::LParen && !parser.is_query_at(1);
            let alias = parser.alias_with_columns(name, has_columns)?;
            if parser.words("MAX RECURSION LEVEL") {
                // The session's own limit on rounds applies.
                parser.number::<u64>()?;
            }
            parser.words("AS");
            let (query, closing_paren_token) = (parser.in_brackets(Self::spark_query)?, AttachedToken::empty());
            Ok(ast::Cte { alias, query, from: None, materialized: None, closing_paren_token })
        };
        Ok(ast::With { with_token: AttachedToken::empty(), recursive, cte_tables: self.commas(one)? })
    }

    fn quantifier(&mut self) -> SetQuantifier {
        if self.one_of(&["ALL", "DISTINCT"]) == Some("ALL") { SetQuantifier::All } else { SetQuantifier::Distinct }
    }

    pub(super) fn unions(&mut self, mut left: SetExpr) -> Result<SetExpr> {
        while let Some(word) = self.one_of(&["UNION", "EXCEPT", "MINUS"]) {
            let op = if word == "UNION" { SetOperator::Union } else { SetOperator::Except };
            let (set_quantifier, right) = (self.quantifier(), Box::new(self.intersections()?));
            left = SetExpr::SetOperation { left: Box::new(left), op, set_quantifier, right };
        }
        Ok(left)
    }

    fn intersections(&mut self) -> Result<SetExpr> {
        let first = self.query_primary()?;
        self.intersections_with(first)
    }

    pub(super) fn intersections_with(&mut self, mut left: SetExpr) -> Result<SetExpr> {
        while self.words("INTERSECT") {
            let (set_quantifier, right) = (self.quantifier(), Box::new(self.query_primary()?));
            left = SetExpr::SetOperation { left: Box::new(left), op: SetOperator::Intersect, set_quantifier, right };
        }
        Ok(left)
    }

    fn query_primary(&mut self) -> Result<SetExpr> {
        if *self.token(0) == Token::LParen {
            return self.in_brackets(Self::spark_query).map(SetExpr::Query);
        }
        let mut select = match self.one_of(&["SELECT", "FROM", "TABLE", "VALUES"]) {
            Some("SELECT") => {
                let mut select = select_from(Vec::new());
                self.select_list(&mut select)?;
                select.from = if self.words("FROM") { self.spark_from()? } else { Vec::new() };
                select
            }
            Some("FROM") => {
                let mut select = select_from(self.spark_from()?);
                if self.at_words("INSERT") {
                    return Err(Error::unsupported(
                        "FROM before INSERT is not supported; write an INSERT for each table",
                    ));
                }
                if self.words("SELECT") {
                    self.select_list(&mut select)?;
                }
                select
            }
            Some("TABLE") => return Ok(SetExpr::Select(select_from(vec![alone(table(self.name()?.into(), None))]))),
            Some(_) => return self.inline_table_query(),
            None => return Err(self.expected("a query")),
        };
        self.lateral_views(&mut select.from)?;
        select.selection = self.condition("WHERE")?;
        if self.words("GROUP BY") {
            select.group_by = self.group_by()?;
        }
        select.having = self.condition("HAVING")?;
        self.named_windows(&mut select)?;
        select.qualify = self.condition("QUALIFY")?;
        Ok(SetExpr::Select(select))
    }

    pub(super) fn select_list(&mut self, select: &mut Select) -> Result<()> {
        if self.at_words("TRANSFORM") && self.closing(1).is_some_and(|close| self.word_at(close + 1, &["USING", "ROW"]))
        {
            return Err(Error::unsupported("SELECT TRANSFORM, which runs a script, is not supported"));
        }
        let is_name = matches!(self.token(1), Token::Comma | Token::EOF) || self.word_at(1, &["FROM"]);
        let is_distinct = !is_name && self.one_of(&["DISTINCT", "ALL"]) == Some("DISTINCT");
        select.distinct = is_distinct.then_some(ast::Distinct::Distinct);
        select.projection = self.commas(Self::select_item)?;
        Ok(())
    }

    pub(crate) fn select_item(&mut self) -> Result<SelectItem> {
        let expr = match self.spark_expression()? {
            Expr::Wildcard(_) => return Ok(SelectItem::Wildcard(self.star_options()?)),
            Expr::QualifiedWildcard(table, _) => {
                let table = ast::SelectItemQualifiedWildcardKind::ObjectName(table);
                return Ok(SelectItem::QualifiedWildcard(table, self.star_options()?));
            }
            other => other,
        };
        Ok(match (self.takes_alias(), *self.token(0) == Token::LParen) {
            (_, true) => SelectItem::ExprWithAliases { expr, aliases: self.parenthesized(Self::word)? },
            (true, _) => SelectItem::ExprWithAlias { expr, alias: self.word()? },
            (false, _) => SelectItem::UnnamedExpr(expr),
        })
    }

    /// What may follow a `*`.
    pub(super) fn star_options(&mut self) -> Result<WildcardAdditionalOptions> {
        let mut options = WildcardAdditionalOptions::default();
        if *self.token(1) == Token::LParen && !self.is_query_at(2) && self.words("EXCEPT") {
            let names = self.parenthesized(|parser| Ok(parser.name()?.into()))?;
            options.opt_exclude = Some(ast::ExcludeSelectItem::Multiple(names));
        }
        Ok(options)
    }

    fn group_by(&mut self) -> Result<GroupByExpr> {
        let keys = self.commas(Self::grouping_element)?;
        let modifier = match self.one_of(&["WITH ROLLUP", "WITH CUBE"]) {
            Some(words) => {
                Some(if words == "WITH CUBE" { GroupByWithModifier::Cube } else { GroupByWithModifier::Rollup })
            }
            None if self.at_words("GROUPING SETS") => Some(GroupByWithModifier::GroupingSets(self.grouping_element()?)),
            None => None,
        };
        Ok(GroupByExpr::Expressions(keys, modifier.into_iter().collect()))
    }

    fn grouping_element(&mut self) -> Result<Expr> {
        let is_call = *self.token(1) == Token::LParen || *self.token(2) == Token::LParen;
        match is_call.then(|| self.one_of(&["ROLLUP", "CUBE", "GROUPING SETS"])).flatten() {
            Some(kind) => {
                let sets = self.parenthesized(Self::grouping_set)?;
                Ok(match kind {
                    "ROLLUP" => Expr::Rollup(sets),
                    "CUBE" => Expr::Cube(sets),
                    _ => Expr::GroupingSets(sets),
                })
            }
            None if (self.token(0), self.token(1)) == (&Token::LParen, &Token::RParen) => {
                self.skip(2);
                Ok(Expr::GroupingSets(vec![Vec::new()]))
            }
            None => self.spark_expression(),
        }
    }

    fn grouping_set(&mut self) -> Result<Vec<Expr>> {
        let ends_set = |close| matches!(self.token(close + 1), Token::Comma | Token::RParen);
        match *self.token(0) == Token::LParen && !self.is_query_at(1) && self.closing(0).is_some_and(ends_set) {
            true => self.bracketed_list(Self::spark_expression),
            false => Ok(vec![self.grouping_element()?]),
        }
    }

    pub(super) fn named_windows(&mut self, select: &mut Select) -> Result<()> {
        let one = |parser: &mut Self| {
            let name = parser.word()?;
            parser.expect_words("AS")?;
            Ok(ast::NamedWindowDefinition(
                name,
                match parser.window()? {
                    ast::WindowType::NamedWindow(other) => ast::NamedWindowExpr::NamedWindow(other),
                    ast::WindowType::WindowSpec(own) => ast::NamedWindowExpr::WindowSpec(own),
                },
            ))
        };
        if self.words("WINDOW") {
            select.named_window.extend(self.commas(one)?);
        }
        Ok(())
    }

    pub(super) fn sort_keys(&mut self) -> Result<Vec<OrderByExpr>> {
        self.commas(|parser| {
            let expr = parser.spark_expression()?;
            let asc = parser.one_of(&["ASC", "DESC"]).map(|word| word == "ASC");
            let nulls_first = parser.one_of(&["NULLS FIRST", "NULLS LAST"]).map(|words| words == "NULLS FIRST");
            Ok(OrderByExpr { expr, options: ast::OrderByOptions { asc, nulls_first }, with_fill: None })
        })
    }

    /// A result has no partitions, so SORT BY and CLUSTER BY sort all of it, and DISTRIBUTE BY has nothing to do.
    pub(super) fn organization(&mut self, query: &mut Query) -> Result<()> {
        let spread = if self.words("DISTRIBUTE BY") { self.commas(Self::spark_expression)? } else { Vec::new() };
        if self.one_of(&["ORDER BY", "SORT BY", "CLUSTER BY"]).is_some() {
            let kind = ast::OrderByKind::Expressions(self.sort_keys()?);
            query.order_by = Some(ast::OrderBy { kind, interpolate: None });
        }
        if let SetExpr::Select(select) = &mut *query.body {
            select.distribute_by = spread;
            self.named_windows(select)?;
        }
        let limit = (self.words("LIMIT") && !self.words("ALL")).then(|| self.spark_expression()).transpose()?;
        let offset = self.condition("OFFSET")?.map(|value| ast::Offset { value, rows: ast::OffsetRows::None });
        if limit.is_some() || offset.is_some() {
            query.limit_clause = Some(ast::LimitClause::LimitOffset { limit, offset, limit_by: Vec::new() });
        }
        Ok(())
    }
}
