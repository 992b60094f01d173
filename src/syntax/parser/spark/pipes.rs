//! Pipe syntax. Each step becomes a query on the rows so far, which are a subquery without an alias.

use datafusion::sql::sqlparser::ast::{self, Expr, GroupByExpr, Query, Select, SelectItem, SetExpr, TableFactor};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::error::{Error, ErrorClass, Result};
use crate::syntax::parser::Parser;
use crate::syntax::trees::{FEEDS_A_STEP, alias, alone, derived, query_of, select_from};

const MAX_STEPS: usize = 256;

fn over(rows: TableFactor) -> Box<Select> {
    select_from(vec![alone(rows)])
}

impl Parser<'_> {
    pub(super) fn pipes(&mut self, mut rows: Box<Query>) -> Result<Box<Query>> {
        let mut steps = 0;
        while self.symbol(&Token::VerticalBarRightAngleBracket) {
            steps += 1;
            if steps > MAX_STEPS {
                return Err(Error::of(ErrorClass::LimitExceeded, format!("a pipe can have at most {MAX_STEPS} steps")));
            }
            rows = query_of(self.step(rows)?);
            self.organization(&mut rows)?;
        }
        Ok(rows)
    }

    fn step(&mut self, mut rows: Box<Query>) -> Result<SetExpr> {
        if self.word_at(0, &["UNION", "INTERSECT", "EXCEPT", "MINUS"]) {
            let left = self.intersections_with(SetExpr::Query(rows))?;
            return self.unions(left);
        }
        if self.word_at(0, &["PIVOT", "UNPIVOT"]) {
            return Ok(SetExpr::Select(over(self.reshaped(derived(rows, None))?)));
        }
        if self.words("AS") {
            return Ok(SetExpr::Select(over(derived(rows, Some(alias(self.word()?, Vec::new()))))));
        }
        if let SetExpr::Select(before) = &mut *rows.body {
            before.flavor = FEEDS_A_STEP;
        }
        let mut select =
            over(TableFactor::Derived { lateral: false, subquery: rows, alias: None, sample: self.sample()? });
        let mut star = ast::WildcardAdditionalOptions::default();
        match self.one_of(&["SELECT", "EXTEND", "WHERE", "AGGREGATE", "DROP", "SET"]) {
            Some("SELECT") => {
                self.select_list(&mut select)?;
                if self.words("GROUP BY") {
                    select.group_by = GroupByExpr::Expressions(self.commas(Self::spark_expression)?, Vec::new());
                }
            }
            Some("EXTEND") => select.projection.extend(self.commas(Self::select_item)?),
            Some("WHERE") => select.selection = Some(self.spark_expression()?),
            Some("AGGREGATE") => self.aggregate_step(&mut select)?,
            Some("DROP") => {
                star.opt_exclude =
                    Some(ast::ExcludeSelectItem::Multiple(self.commas(|parser| Ok(parser.name()?.into()))?));
                select.projection = vec![SelectItem::Wildcard(star)];
            }
            // Each assignment sees those before it.
            Some(_) => loop {
                let column_name = self.word()?;
                self.expect_symbol(&Token::Eq)?;
                let item = ast::ReplaceSelectElement { expr: self.spark_expression()?, column_name, as_keyword: true };
                star.opt_replace = Some(ast::ReplaceSelectItem { items: vec![Box::new(item)] });
                select.projection = vec![SelectItem::Wildcard(star.clone())];
                if !self.symbol(&Token::Comma) {
                    break;
                }
                select = over(derived(query_of(SetExpr::Select(select)), None));
            },
            None => select.from[0].joins.extend(self.join()?),
        }
        Ok(SetExpr::Select(select))
    }

    /// The keys come first in the result. A number among them is the position of a column of the input.
    fn aggregate_step(&mut self, select: &mut Select) -> Result<()> {
        let calls = if self.at_words("GROUP BY") { Vec::new() } else { self.commas(Self::select_item)? };
        let mut keys = if self.words("GROUP BY") { self.commas(Self::select_item)? } else { Vec::new() };
        for key in &mut keys {
            match key {
                SelectItem::UnnamedExpr(own) | SelectItem::ExprWithAlias { expr: own, .. } => {
                    if let Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }) = own
                        && digits.parse::<i32>().is_ok()
                    {
                        *own = crate::syntax::trees::call(crate::syntax::trees::COLUMN_AT, [own.clone()]);
                    }
                }
                _ => return Err(Error::syntax("a key of |> AGGREGATE is one expression")),
            }
        }
        let positions = (1..=keys.len()).map(|place| Expr::value(ast::Value::Number(place.to_string(), false)));
        select.group_by = GroupByExpr::Expressions(positions.collect(), Vec::new());
        select.projection = [keys, calls].concat();
        Ok(())
    }
}
