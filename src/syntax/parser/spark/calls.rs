//! Calls and windows. A form such as `TRIM(LEADING 'x' FROM s)` becomes the plain call that means the same.

use datafusion::sql::sqlparser::ast::{self, CastKind, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident};
use datafusion::sql::sqlparser::ast::{NullTreatment, WindowFrameBound, WindowFrameUnits, WindowSpec, WindowType};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::error::Result;
use crate::syntax::parser::Parser;
use crate::syntax::trees::{call, function, named, unnamed};
use crate::syntax::trees::{cast, text};

const TIME_UNITS: [&str; 11] =
    ["YEAR", "QUARTER", "MONTH", "WEEK", "DAY", "DAYOFYEAR", "HOUR", "MINUTE", "SECOND", "MILLISECOND", "MICROSECOND"];

impl Parser<'_> {
    /// From the opening bracket on.
    pub(super) fn spark_call(&mut self, name: Vec<Ident>) -> Result<Expr> {
        let lower = if let [only] = &name[..] { only.value.to_lowercase() } else { String::new() };
        self.skip(1);
        if let Some(special) = self.special_call(&lower)? {
            return self.expect_symbol(&Token::RParen).map(|()| special);
        }
        let is_quantified = !matches!(self.token(1), Token::RParen | Token::Comma);
        let is_distinct = is_quantified && self.one_of(&["DISTINCT", "ALL"]) == Some("DISTINCT");
        let mut args = Vec::new();
        while *self.token(0) != Token::RParen && (args.is_empty() || self.separator(&lower)) {
            args.push(if lower == "struct" && !self.at_star_except() {
                unnamed(self.named_expression()?)
            } else {
                self.spark_argument()?
            });
        }
        let mut call = function(name, args);
        if let FunctionArguments::List(list) = &mut call.args {
            list.duplicate_treatment = is_distinct.then_some(ast::DuplicateTreatment::Distinct);
        }
        call.null_treatment = self.null_treatment();
        self.expect_symbol(&Token::RParen)?;
        if self.words("WITHIN GROUP") {
            call.within_group =
                self.in_brackets(|parser| parser.expect_words("ORDER BY").and_then(|()| parser.sort_keys()))?;
        }
        if *self.token(1) == Token::LParen && self.words("FILTER") {
            call.filter = Some(Box::new(
                self.in_brackets(|parser| parser.expect_words("WHERE").and_then(|()| parser.spark_expression()))?,
            ));
        }
        call.null_treatment = call.null_treatment.or_else(|| self.null_treatment());
        if matches!(self.token(1), Token::LParen | Token::Word(_)) && !self.word_at(1, &["FROM"]) && self.words("OVER")
        {
            call.over = Some(self.window()?);
        }
        Ok(Expr::Function(call))
    }

    /// A comma, or a word that stands for one in this function.
    fn separator(&mut self, function: &str) -> bool {
        let words: &[&str] = match function {
            "substr" | "substring" => &["FROM", "FOR"],
            "overlay" => &["PLACING", "FROM", "FOR"],
            _ => &[],
        };
        self.symbol(&Token::Comma) || self.one_of(words).is_some()
    }

    fn special_call(&mut self, name: &str) -> Result<Option<Expr>> {
        let has_word = |parser: &Self, word| {
            let mut depth = 0;
            let inside = (0..).take_while(|ahead| {
                depth += i32::from(*parser.token(*ahead) == Token::LParen)
                    - i32::from(*parser.token(*ahead) == Token::RParen);
                depth >= 0
                    && *parser.token(*ahead) != Token::EOF
                    && (depth > 0 || *parser.token(*ahead) != Token::Comma)
            });
            inside.into_iter().any(|ahead| parser.word_at(ahead, &[word]))
        };
        Ok(Some(match name {
            "cast" | "try_cast" => {
                let value = self.spark_expression()?;
                self.expect_words("AS")?;
                cast(if name == "cast" { CastKind::Cast } else { CastKind::TryCast }, value, self.type_text()?)
            }
            "extract" if self.word_at(1, &["FROM"]) => {
                let field = self.quoted_text().map_or_else(|| self.word().map(|word| word.value), Ok)?;
                self.skip(1);
                call(name, [text(field), self.spark_value()?])
            }
            "position" if has_word(self, "IN") => {
                let part = self.spark_value()?;
                self.expect_words("IN")?;
                call(name, [part, self.spark_value()?])
            }
            "trim" => {
                let is_side = !matches!(self.token(1), Token::RParen | Token::Comma);
                let side = is_side.then(|| self.one_of(&["BOTH", "LEADING", "TRAILING"])).flatten();
                let first = (!self.at_words("FROM")).then(|| self.spark_expression()).transpose()?;
                let second =
                    (self.words("FROM") || self.symbol(&Token::Comma)).then(|| self.spark_expression()).transpose()?;
                let name = match side {
                    Some("LEADING") => "ltrim",
                    Some("TRAILING") => "rtrim",
                    _ => "trim",
                };
                call(name, first.into_iter().chain(second))
            }
            "timestampadd" | "dateadd" | "date_add" | "timestampdiff" | "datediff" | "date_diff" | "timediff"
                if *self.token(1) == Token::Comma && self.word_at(0, &TIME_UNITS) =>
            {
                // With two arguments, the word is a column.
                let mut arguments = self.commas(Self::spark_expression)?;
                if let [first, _, _] = &mut arguments[..] {
                    *first = text(first.to_string());
                }
                call(name, arguments)
            }
            _ => return Ok(None),
        }))
    }

    fn at_star_except(&self) -> bool {
        *self.token(0) == Token::Mul && self.word_at(1, &["EXCEPT"])
    }

    pub(crate) fn spark_argument(&mut self) -> Result<FunctionArg> {
        if self.at_star_except() {
            self.skip(1);
            return Ok(FunctionArg::Unnamed(FunctionArgExpr::WildcardWithOptions(self.star_options()?)));
        }
        if *self.token(1) == Token::RArrow {
            let name = self.word()?;
            self.skip(1);
            return Ok(named(name, self.spark_expression()?));
        }
        self.spark_expression().map(unnamed)
    }

    pub(crate) fn spark_arguments(&mut self) -> Result<Vec<FunctionArg>> {
        self.bracketed_list(Self::spark_argument)
    }

    fn null_treatment(&mut self) -> Option<NullTreatment> {
        let words = self.one_of(&["IGNORE NULLS", "RESPECT NULLS"])?;
        Some(if words == "IGNORE NULLS" { NullTreatment::IgnoreNulls } else { NullTreatment::RespectNulls })
    }

    pub(super) fn window(&mut self) -> Result<WindowType> {
        match (self.token(0), self.token(1), self.token(2)) {
            (Token::LParen, Token::Word(_), Token::RParen) => self.in_brackets(Self::word).map(WindowType::NamedWindow),
            (Token::LParen, ..) => self.in_brackets(Self::window_spec).map(WindowType::WindowSpec),
            _ => self.word().map(WindowType::NamedWindow),
        }
    }

    fn window_spec(&mut self) -> Result<WindowSpec> {
        let has_parts = self.one_of(&["PARTITION BY", "DISTRIBUTE BY", "CLUSTER BY"]).is_some();
        let partition_by = if has_parts { self.commas(Self::spark_expression)? } else { Vec::new() };
        let order_by = if self.one_of(&["ORDER BY", "SORT BY"]).is_some() { self.sort_keys()? } else { Vec::new() };
        let mut window = WindowSpec { window_name: None, partition_by, order_by, window_frame: None };
        if let Some(units) = self.one_of(&["ROWS", "RANGE"]) {
            let (has_end, start_bound) = (self.words("BETWEEN"), self.frame_bound()?);
            let end_bound = has_end.then(|| self.expect_words("AND").and_then(|()| self.frame_bound())).transpose()?;
            let units = if units == "ROWS" { WindowFrameUnits::Rows } else { WindowFrameUnits::Range };
            window.window_frame = Some(ast::WindowFrame { units, start_bound, end_bound });
        }
        Ok(window)
    }

    fn frame_bound(&mut self) -> Result<WindowFrameBound> {
        if self.words("CURRENT ROW") {
            return Ok(WindowFrameBound::CurrentRow);
        }
        let offset = (!self.words("UNBOUNDED")).then(|| self.spark_value().map(Box::new)).transpose()?;
        match self.one_of(&["PRECEDING", "FOLLOWING"]) {
            Some("PRECEDING") => Ok(WindowFrameBound::Preceding(offset)),
            Some(_) => Ok(WindowFrameBound::Following(offset)),
            None => Err(self.expected("PRECEDING or FOLLOWING")),
        }
    }
}
