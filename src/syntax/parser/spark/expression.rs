//! Operators, predicates and literals.

use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{self, AccessExpr, BinaryOperator, CastKind, Expr, Ident, UnaryOperator, Value};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::no_collations;
use crate::error::{Error, Result};
use crate::syntax::parser::Parser;
use crate::syntax::trees::{binary, call, cast, named_type, text, unary};

const UNITS: [&str; 9] = ["YEAR", "MONTH", "WEEK", "DAY", "HOUR", "MINUTE", "SECOND", "MILLISECOND", "MICROSECOND"];

fn is_unit(token: &Token) -> bool {
    let Token::Word(word) = token else { return false };
    UNITS.contains(&word.value.to_uppercase().trim_end_matches('S'))
}

impl Parser<'_> {
    pub(crate) fn spark_expression(&mut self) -> Result<Expr> {
        let mut left = self.conjunction()?;
        while self.words("OR") {
            left = binary(left, BinaryOperator::Or, self.conjunction()?);
        }
        Ok(left)
    }

    fn conjunction(&mut self) -> Result<Expr> {
        let mut left = self.negation()?;
        while self.words("AND") {
            left = binary(left, BinaryOperator::And, self.negation()?);
        }
        Ok(left)
    }

    fn negation(&mut self) -> Result<Expr> {
        if self.words("NOT") || self.symbol(&Token::ExclamationMark) {
            return Ok(unary(UnaryOperator::Not, self.negation()?));
        }
        if self.at_words("EXISTS") && *self.token(1) == Token::LParen && self.is_query_at(2) {
            self.skip(1);
            return Ok(Expr::Exists { subquery: self.in_brackets(Self::spark_query)?, negated: false });
        }
        let value = self.spark_value()?;
        self.predicate(value)
    }

    fn predicate(&mut self, value: Expr) -> Result<Expr> {
        if self.words("IS") {
            return self.is_test(Box::new(value));
        }
        let kinds = ["BETWEEN", "IN", "LIKE", "ILIKE", "RLIKE", "REGEXP"];
        let negated = self.word_at(1, &kinds) && self.words("NOT");
        let Some(kind) = self.one_of(&kinds) else { return Ok(value) };
        let test = match kind {
            "BETWEEN" => {
                let low = Box::new(self.spark_value()?);
                self.expect_words("AND")?;
                Expr::Between { expr: Box::new(value), negated: false, low, high: Box::new(self.spark_value()?) }
            }
            "IN" if self.is_query_at(1) => {
                let subquery = self.in_brackets(Self::spark_query)?;
                return Ok(Expr::InSubquery { expr: Box::new(value), subquery, negated });
            }
            "IN" => Expr::InList {
                expr: Box::new(value),
                list: self.parenthesized(Self::spark_expression)?,
                negated: false,
            },
            "RLIKE" | "REGEXP" => call("rlike", [value, self.spark_value()?]),
            _ if *self.token(1) == Token::LParen
                && let Some(quantifier) = self.one_of(&["ANY", "SOME", "ALL"]) =>
            {
                let patterns = self.parenthesized(Self::spark_expression)?;
                let name = format!("{}{kind} {}", if negated { "not " } else { "" }, quantifier.replace("SOME", "ANY"));
                return Ok(call(&name.to_lowercase(), [value].into_iter().chain(patterns)));
            }
            _ => {
                let pattern = self.spark_value()?;
                let escape = self.words("ESCAPE").then(|| self.string()).transpose()?.map(text);
                call(&kind.to_lowercase(), [value, pattern].into_iter().chain(escape))
            }
        };
        Ok(if negated { unary(UnaryOperator::Not, test) } else { test })
    }

    fn is_test(&mut self, value: Box<Expr>) -> Result<Expr> {
        let negated = self.words("NOT");
        Ok(match (self.one_of(&["NULL", "UNKNOWN", "TRUE", "FALSE", "DISTINCT FROM"]), negated) {
            (Some("NULL"), false) => Expr::IsNull(value),
            (Some("NULL"), true) => Expr::IsNotNull(value),
            (Some("UNKNOWN"), false) => Expr::IsUnknown(value),
            (Some("UNKNOWN"), true) => Expr::IsNotUnknown(value),
            (Some("TRUE"), false) => Expr::IsTrue(value),
            (Some("TRUE"), true) => Expr::IsNotTrue(value),
            (Some("FALSE"), false) => Expr::IsFalse(value),
            (Some("FALSE"), true) => Expr::IsNotFalse(value),
            (Some(_), false) => Expr::IsDistinctFrom(value, Box::new(self.spark_value()?)),
            (Some(_), true) => Expr::IsNotDistinctFrom(value, Box::new(self.spark_value()?)),
            (None, _) => return Err(self.expected("NULL, TRUE, FALSE or DISTINCT FROM")),
        })
    }

    /// An expression with no predicate and no logic outside brackets.
    pub(crate) fn spark_value(&mut self) -> Result<Expr> {
        self.operations(0)
    }

    /// The operator that comes next, how tightly it binds, and how many tokens it has.
    fn operator(&self) -> Option<(&'static str, u8, usize)> {
        Some(match (self.token(0), self.token(1)) {
            (Token::Eq | Token::DoubleEq, _) => ("=", 1, 1),
            (Token::Spaceship, _) => ("<=>", 1, 1),
            (Token::Neq, _) => ("<>", 1, 1),
            (Token::Lt, _) => ("<", 1, 1),
            (Token::LtEq, _) => ("<=", 1, 1),
            (Token::Gt, _) => (">", 1, 1),
            (Token::GtEq, _) => (">=", 1, 1),
            (Token::ExclamationMark, Token::Gt) => ("<=", 1, 2),
            (Token::ExclamationMark, Token::Lt) => (">=", 1, 2),
            (Token::Pipe, _) => ("|", 2, 1),
            (Token::Caret, _) => ("^", 3, 1),
            (Token::Ampersand, _) => ("&", 4, 1),
            (Token::ShiftRight, Token::Gt) => (">>>", 5, 2),
            (Token::ShiftRight, _) => (">>", 5, 1),
            (Token::ShiftLeft, _) => ("<<", 5, 1),
            (Token::Plus, _) => ("+", 6, 1),
            (Token::Minus, _) => ("-", 6, 1),
            (Token::StringConcat, _) => ("||", 6, 1),
            (Token::Mul, _) => ("*", 7, 1),
            (Token::Div, _) => ("/", 7, 1),
            (Token::Mod, _) => ("%", 7, 1),
            _ if self.word_at(0, &["DIV"]) => ("div", 7, 1),
            _ => return None,
        })
    }

    fn operations(&mut self, looser: u8) -> Result<Expr> {
        let mut left = self.signed()?;
        while let Some((symbol, own, length)) = self.operator().filter(|(_, own, _)| *own > looser) {
            self.skip(length);
            let op = if symbol == "=" { BinaryOperator::Eq } else { BinaryOperator::Custom(symbol.to_owned()) };
            left = binary(left, op, self.operations(own)?);
        }
        Ok(left)
    }

    fn signed(&mut self) -> Result<Expr> {
        let op = match (self.token(0), self.token(1)) {
            (Token::Minus, next) if !matches!(next, Token::Number(..)) => UnaryOperator::Minus,
            (Token::Plus, _) => UnaryOperator::Plus,
            (Token::Tilde, _) => UnaryOperator::BitwiseNot,
            _ => return self.primary().and_then(|value| self.suffixes(value)),
        };
        self.skip(1);
        Ok(unary(op, self.signed()?))
    }

    fn suffixes(&mut self, mut value: Expr) -> Result<Expr> {
        let step = |root, access| Expr::CompoundFieldAccess { root: Box::new(root), access_chain: vec![access] };
        loop {
            value = match (self.token(0), self.token(1)) {
                (Token::LBracket, _) => {
                    self.skip(1);
                    let index = self.spark_value()?;
                    self.expect_symbol(&Token::RBracket)?;
                    step(value, AccessExpr::Subscript(ast::Subscript::Index { index }))
                }
                (Token::Period, Token::Word(_)) => {
                    self.skip(1);
                    step(value, AccessExpr::Dot(Expr::Identifier(self.word()?)))
                }
                (Token::DoubleColon, _) => {
                    self.skip(1);
                    cast(CastKind::DoubleColon, value, self.type_text()?)
                }
                (Token::Colon, Token::Word(_) | Token::LBracket) => call("variant_get", [value, self.variant_path()?]),
                _ if self.at_words("COLLATE") => return Err(no_collations().at(self.peek(0).span)),
                _ => return Ok(value),
            };
        }
    }

    /// What follows the `v` of `v:a.b[1]`.
    fn variant_path(&mut self) -> Result<Expr> {
        let mut path = "$".to_owned();
        loop {
            let is_start = path.len() == 1;
            let (key, length) = match (self.token(0), self.token(1), self.token(2)) {
                (Token::Colon, Token::LBracket, _) if is_start => {
                    self.skip(1);
                    continue;
                }
                (Token::Colon, Token::Word(key), _) if is_start => (&key.value, 2),
                (Token::Period, Token::Word(key), _) => (&key.value, 2),
                (Token::LBracket, Token::SingleQuotedString(key), Token::RBracket) => (key, 3),
                (Token::LBracket, Token::Number(index, _), Token::RBracket) => {
                    path += &format!("[{index}]");
                    self.skip(3);
                    continue;
                }
                _ => return Ok(text(path)),
            };
            // Even in backticks, a dot leads to a field.
            for key in key.split(|own| own == '.' && length == 2) {
                path += &format!("[\"{}\"]", key.replace('\\', "\\\\").replace('"', "\\\""));
            }
            self.skip(length);
        }
    }

    fn primary(&mut self) -> Result<Expr> {
        let span = self.peek(0).span;
        let (value, length) = match (self.token(0), self.token(1)) {
            (Token::Number(digits, _), _) => (Value::Number(digits.clone(), false), 1),
            (Token::Minus, Token::Number(digits, _)) => (Value::Number(format!("-{digits}"), false), 2),
            (Token::SingleQuotedString(_), Token::SingleQuotedString(_) | Token::Colon) => {
                return self.joined_strings();
            }
            (Token::SingleQuotedString(own), _) => (Value::SingleQuotedString(own.clone()), 1),
            (Token::HexStringLiteral(digits), _) => (Value::HexStringLiteral(digits.clone()), 1),
            (Token::Placeholder(name), _) => (Value::Placeholder(name.clone()), 1),
            (Token::Colon, Token::Word(_)) => return self.joined_strings(),
            (Token::Mul, _) => {
                self.skip(1);
                return Ok(Expr::Wildcard(AttachedToken::empty()));
            }
            (Token::LParen, _) => return self.bracketed(),
            (Token::Word(_), Token::SingleQuotedString(digits)) if self.word_at(0, &["X"]) => {
                (Value::HexStringLiteral(digits.clone()), 2)
            }
            _ if self.word_at(0, &["NULL"]) => (Value::Null, 1),
            _ if self.word_at(0, &["TRUE", "FALSE"]) => (Value::Boolean(self.word_at(0, &["TRUE"])), 1),
            (Token::Word(_), _) => return self.word_first(),
            _ => return Err(self.expected("an expression")),
        };
        self.skip(length);
        Ok(Expr::Value(value.with_span(span)))
    }

    /// Strings and named parameters that stand side by side are one string.
    fn joined_strings(&mut self) -> Result<Expr> {
        let mut parts: Vec<Value> = Vec::new();
        loop {
            let length = match (self.token(0), self.token(1), parts.last_mut()) {
                (Token::SingleQuotedString(next), _, Some(Value::SingleQuotedString(last))) => {
                    *last += next;
                    1
                }
                (Token::SingleQuotedString(next), ..) => {
                    parts.push(Value::SingleQuotedString(next.clone()));
                    1
                }
                // After a parameter, a colon starts a variant's path.
                (Token::Colon, Token::Word(name), None | Some(Value::SingleQuotedString(_))) => {
                    parts.push(Value::Placeholder(format!("${}", name.value)));
                    2
                }
                _ => break,
            };
            self.skip(length);
        }
        Ok(match <[Value; 1]>::try_from(parts) {
            Ok([only]) => Expr::value(only),
            Err(parts) => call("concat", parts.into_iter().map(Expr::value)),
        })
    }

    /// A subquery, a lambda's parameters, a row, or one expression.
    fn bracketed(&mut self) -> Result<Expr> {
        if self.is_query_at(1) {
            return self.in_brackets(Self::spark_query).map(Expr::Subquery);
        }
        let is_name = |ahead: &usize| matches!(self.token(*ahead), Token::Word(_) | Token::Comma);
        let end = 1 + (1..).take_while(is_name).count();
        if *self.token(end) == Token::RParen && *self.token(end + 1) == Token::Arrow {
            let names = self.parenthesized(Self::word)?;
            return self.lambda(names);
        }
        Ok(match <[Expr; 1]>::try_from(self.parenthesized(Self::named_expression)?) {
            Ok([only @ Expr::Named { .. }]) => Expr::Tuple(vec![only]),
            Ok([only]) => Expr::Nested(Box::new(only)),
            Err(members) => Expr::Tuple(members),
        })
    }

    /// A member of a row or of a struct.
    pub(super) fn named_expression(&mut self) -> Result<Expr> {
        let value = self.spark_expression()?;
        Ok(if self.takes_alias() { Expr::Named { expr: Box::new(value), name: self.word()? } } else { value })
    }

    fn lambda(&mut self, names: Vec<Ident>) -> Result<Expr> {
        self.expect_symbol(&Token::Arrow)?;
        let params = names.into_iter().map(|name| ast::LambdaFunctionParameter { name, data_type: None }).collect();
        let (params, body) = (ast::OneOrManyWithParens::Many(params), Box::new(self.spark_expression()?));
        Ok(Expr::Lambda(ast::LambdaFunction { params, body, syntax: ast::LambdaSyntax::Arrow }))
    }

    fn word_first(&mut self) -> Result<Expr> {
        let is_value = |token: &Token| matches!(token, Token::Number(..) | Token::SingleQuotedString(_));
        let sign = usize::from(matches!(self.token(1), Token::Plus | Token::Minus));
        match self.token(1) {
            Token::Arrow => return self.word().and_then(|only| self.lambda(vec![only])),
            Token::SingleQuotedString(_)
                if self.word_at(0, &["DATE", "TIME", "TIMESTAMP", "TIMESTAMP_LTZ", "TIMESTAMP_NTZ"]) =>
            {
                let data_type = named_type(self.word()?.value.to_uppercase());
                let value = Value::SingleQuotedString(self.string()?).into();
                return Ok(Expr::TypedString(ast::TypedString { data_type, value, uses_odbc_syntax: false }));
            }
            next if self.at_words("INTERVAL")
                && (matches!(next, Token::SingleQuotedString(_))
                    || (is_value(self.token(1 + sign)) && is_unit(self.token(2 + sign)))) =>
            {
                return self.interval();
            }
            Token::Comma | Token::RParen | Token::Period | Token::EOF => {}
            _ if self.at_words("CASE") => return self.case(),
            _ if self.word_at(0, &["FROM", "SELECT"]) => return Err(self.expected("an expression")),
            _ => {}
        }
        let mut parts = vec![self.word()?];
        while *self.token(0) == Token::Period && matches!(self.token(1), Token::Word(_) | Token::Mul) {
            self.skip(1);
            if self.symbol(&Token::Mul) {
                return Ok(Expr::QualifiedWildcard(parts.into(), AttachedToken::empty()));
            }
            parts.push(self.word()?);
        }
        if *self.token(0) == Token::LParen {
            return self.spark_call(parts);
        }
        Ok(<[Ident; 1]>::try_from(parts).map_or_else(Expr::CompoundIdentifier, |[only]| Expr::Identifier(only)))
    }

    /// The value is the text of the whole, as in `1 day 2 hours`, unless it has units such as `DAY TO HOUR`.
    fn interval(&mut self) -> Result<Expr> {
        let (start, mut parts, mut units) = (self.peek(0).span, Vec::new(), None);
        self.skip(1);
        loop {
            let is_negated = *self.token(0) == Token::Minus;
            let sign = usize::from(is_negated || *self.token(0) == Token::Plus);
            let (Token::Number(value, _) | Token::SingleQuotedString(value)) = self.token(sign) else { break };
            let value = match value.trim() {
                own if is_negated => {
                    own.strip_prefix('-').map_or_else(|| format!("-{}", own.trim_start_matches('+')), str::to_owned)
                }
                own => own.to_owned(),
            };
            if !is_unit(self.token(sign + 1)) {
                if parts.is_empty() {
                    parts.push(value);
                    self.skip(sign + 1);
                }
                break;
            }
            self.skip(sign);
            if value.contains(char::is_alphabetic) {
                return Err(self.expected("a number before a unit"));
            }
            self.skip(1);
            let unit = self.word()?.value;
            if parts.is_empty() && self.words("TO") {
                parts.push(value);
                units = Some(format!("{unit} TO {}", self.word()?.value));
                break;
            }
            parts.push(format!("{value} {unit}"));
        }
        if parts.is_empty() {
            return Err(Error::syntax("INTERVAL needs a value").at(start));
        }
        Ok(Expr::Interval(ast::Interval {
            value: Box::new(text(parts.join(" "))),
            leading_field: units.map(|units| ast::DateTimeField::Custom(Ident::new(units))),
            leading_precision: None,
            last_field: None,
            fractional_seconds_precision: None,
        }))
    }

    fn case(&mut self) -> Result<Expr> {
        self.skip(1);
        let operand = (!self.at_words("WHEN")).then(|| self.spark_expression().map(Box::new)).transpose()?;
        let mut conditions = Vec::new();
        while conditions.is_empty() || self.at_words("WHEN") {
            self.expect_words("WHEN")?;
            let condition = self.spark_expression()?;
            self.expect_words("THEN")?;
            conditions.push(ast::CaseWhen { condition, result: self.spark_expression()? });
        }
        let else_result = self.words("ELSE").then(|| self.spark_expression().map(Box::new)).transpose()?;
        self.expect_words("END")?;
        let (case_token, end_token) = (AttachedToken::empty(), AttachedToken::empty());
        Ok(Expr::Case { case_token, end_token, operand, conditions, else_result })
    }
}
