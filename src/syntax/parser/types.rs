//! Column definitions and their types.

use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, Precedence};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::Parser;
use crate::error::{Error, Result};
use crate::syntax::statement::{ColumnDefinition, DefaultValue};
use crate::syntax::type_names::{geo_type, is_nanos, named_type};
use crate::table::schema::MAX_DEPTH;
use crate::table::{Field, Generated, Identity, Primitive, Type};

const USUAL_TYPES: [&str; 17] = [
    "BOOLEAN",
    "INT",
    "INTEGER",
    "BIGINT",
    "FLOAT",
    "DOUBLE",
    "DECIMAL",
    "DATE",
    "TIMESTAMP",
    "TIMESTAMPTZ",
    "STRING",
    "VARCHAR",
    "UUID",
    "BINARY",
    "VARIANT",
    "GEOMETRY",
    "GEOGRAPHY",
];

/// Counts the `>` that a `>>` token has already closed.
type Closed = usize;

impl Parser<'_> {
    pub(super) fn column(&mut self) -> Result<ColumnDefinition> {
        if let Some(constraint) = self.one_of(&["PRIMARY KEY", "FOREIGN KEY", "CONSTRAINT"]) {
            return Err(Error::unsupported(format!("{constraint} is not supported")));
        }
        self.field(0, &mut 0)
    }

    /// It ends before a `NOT NULL`.
    pub(super) fn default_value(&mut self) -> Result<DefaultValue> {
        let start = self.peek(0).span.start;
        let value = match self.is_spark {
            true => self.spark_value()?,
            false => self.inner.parser.parse_subexpr(GenericDialect.prec_value(Precedence::Is))?,
        };
        Ok(DefaultValue { value, sql: self.stored_text(start, "this table's default") })
    }

    /// What follows GENERATED.
    fn generated(&mut self) -> Result<Generated> {
        let kind = self.one_of(&["ALWAYS AS IDENTITY", "BY DEFAULT AS IDENTITY", "ALWAYS AS"]);
        let kind = kind.ok_or_else(|| self.expected("ALWAYS AS or BY DEFAULT AS IDENTITY"))?;
        if kind == "ALWAYS AS" {
            return self.stored_expression("a generated column's expression").map(Generated::Expression);
        }
        let mut identity = Identity { start: 1, step: 1, allows_explicit_insert: kind.starts_with("BY") };
        if self.symbol(&Token::LParen) {
            while let Some(clause) = self.one_of(&["START WITH", "INCREMENT BY"]) {
                let sign = if self.symbol(&Token::Minus) { -1 } else { 1 };
                let number = i64::try_from(sign * self.number::<i128>()?);
                let number = number.map_err(|_| Error::invalid(format!("{clause} takes a BIGINT")))?;
                *if clause == "START WITH" { &mut identity.start } else { &mut identity.step } = number;
            }
            self.expect_symbol(&Token::RParen)?;
        }
        match identity.step {
            0 => Err(Error::invalid("an identity column cannot have INCREMENT BY 0")),
            _ => Ok(Generated::Identity(identity)),
        }
    }

    fn field(&mut self, depth: usize, closed: &mut Closed) -> Result<ColumnDefinition> {
        let name = self.identifier()?.value;
        self.symbol(&Token::Colon);
        let is_char = self.is_spark && depth == 0 && (self.at_words("CHAR") || self.at_words("CHARACTER"));
        let padding = Some(self.peek(2).token.to_string()).filter(|_| is_char).and_then(|length| length.parse().ok());
        let mut field = Field { padding, ..Field::optional(0, &name, self.data_type(depth, closed)?) };
        let mut default = None;
        if *closed > 0 {
            return Ok(ColumnDefinition { field, default });
        }
        loop {
            match self.one_of(&[
                "NOT NULL",
                "NULL",
                "COMMENT",
                "DEFAULT",
                "PRIMARY KEY",
                "UNIQUE",
                "CHECK",
                "REFERENCES",
                "GENERATED",
            ]) {
                Some("NOT NULL") => field.required = true,
                Some("NULL") => field.required = false,
                Some("COMMENT") => field.doc = Some(self.string()?),
                Some("DEFAULT") if depth == 0 => default = Some(self.default_value()?),
                Some("GENERATED") if depth == 0 => field.generated = Some(self.generated()?),
                Some(other) => return Err(Error::unsupported(format!("{other} on column {name} is not supported"))),
                None => break,
            }
        }
        Ok(ColumnDefinition { field, default })
    }

    pub(super) fn data_type(&mut self, mut depth: usize, closed: &mut Closed) -> Result<Type> {
        let too_deep = || Error::unsupported(format!("a type cannot be nested more than {MAX_DEPTH} deep"));
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let mut ty = match self.one_of(&["STRUCT", "ROW", "ARRAY", "MAP"]) {
            Some(kind) => self.nested_type(kind, depth + 1, closed)?,
            None => self.primitive_type()?.into(),
        };
        while *closed == 0 && self.symbol(&Token::LBracket) {
            self.expect_symbol(&Token::RBracket)?;
            depth += 1;
            if depth > MAX_DEPTH {
                return Err(too_deep());
            }
            ty = Type::list(ty);
        }
        Ok(ty)
    }

    /// Spark writes the arguments in angle brackets, Trino and DuckDB in parentheses.
    fn nested_type(&mut self, kind: &str, depth: usize, closed: &mut Closed) -> Result<Type> {
        let is_parenthesized = self.symbol(&Token::LParen);
        if !is_parenthesized {
            self.expect_symbol(&Token::Lt)?;
        }
        let mut ty = match kind {
            "ARRAY" => Type::list(self.data_type(depth, closed)?),
            "MAP" => {
                let key = self.data_type(depth, closed)?;
                self.expect_symbol(&Token::Comma)?;
                Type::map(key, self.data_type(depth, closed)?)
            }
            _ => {
                let mut fields = vec![self.field(depth, closed)?.field];
                while *closed == 0 && self.symbol(&Token::Comma) {
                    fields.push(self.field(depth, closed)?.field);
                }
                Type::Struct(fields)
            }
        };
        if *closed == 0 && self.words("NOT NULL") {
            ty.children_mut().last_mut().into_iter().for_each(|inner| inner.required = true);
        }
        if is_parenthesized {
            self.expect_symbol(&Token::RParen)?;
        } else if *closed > 0 {
            *closed -= 1;
        } else if depth > 1 && self.symbol(&Token::ShiftRight) {
            *closed = 1;
        } else {
            self.expect_symbol(&Token::Gt)?;
        }
        Ok(ty)
    }

    fn primitive_type(&mut self) -> Result<Primitive> {
        let name = match self.one_of(&["DOUBLE PRECISION", "CHARACTER VARYING"]) {
            Some(name) => name.to_owned(),
            None if matches!(self.peek(0).token, Token::Word(_)) => self.identifier()?.value.to_uppercase(),
            None => return Err(self.expected("a type")),
        };
        if ["GEOMETRY", "GEOGRAPHY"].contains(&name.as_str()) {
            let argument = |parser: &mut Self| parser.bare_text(|token| matches!(token, Token::Comma | Token::RParen));
            let arguments =
                if self.peek(0).token == Token::LParen { self.parenthesized(argument)? } else { Vec::new() };
            return geo_type(&name, &arguments).map(Primitive::Geo);
        }
        let arguments: Vec<u32> =
            if self.peek(0).token == Token::LParen { self.parenthesized(Self::number)? } else { Vec::new() };
        // No format has unsigned numbers, so the column gets the type that a query's unsigned column would get.
        if self.words("UNSIGNED") {
            return match (name.as_str(), named_type(&name)) {
                ("TINYINT" | "SMALLINT" | "INT2" | "SHORT" | "BYTE", _) => Ok(Primitive::Int),
                (_, Some(Primitive::Int)) => Ok(Primitive::Long),
                (_, Some(Primitive::Long)) => Ok(Primitive::Decimal { precision: 20, scale: 0 }),
                _ => Err(Error::unsupported(format!("the type {name} UNSIGNED is not supported"))),
            };
        }
        let zone = self
            .one_of(&["WITH TIME ZONE", "WITH LOCAL TIME ZONE", "WITHOUT TIME ZONE"])
            .map(|words| words != "WITHOUT TIME ZONE");
        let decimal = |precision: u32, scale: u32| match (1..=38).contains(&precision) && scale <= precision {
            true => Ok(Primitive::Decimal { precision: precision as u8, scale: scale as u8 }),
            false => Err(Error::invalid(format!(
                "DECIMAL({precision}, {scale}) needs a precision from 1 to 38, and a scale no larger"
            ))),
        };
        if self.is_spark && self.at_words("COLLATE") {
            return Err(super::spark::no_collations());
        }
        match (named_type(&name), &arguments[..], zone) {
            (_, [], None) if self.is_spark && name == "TIMESTAMP" => {
                Ok(Primitive::Timestamp { nanos: false, zoned: true })
            }
            (_, [], None) if self.is_spark && name == "VOID" => Ok(Primitive::Unknown),
            (Some(Primitive::Decimal { .. }), [], None) if self.is_spark => decimal(10, 0),
            (Some(Primitive::Timestamp { nanos, zoned }), [] | [0..=9], _) => Ok(Primitive::Timestamp {
                nanos: nanos || is_nanos(arguments.first().map(|digits| (*digits).into())),
                zoned: zone.unwrap_or(zoned),
            }),
            (Some(Primitive::Time), [] | [0..=6], None | Some(false)) => Ok(Primitive::Time),
            (Some(Primitive::Decimal { .. }), [precision], None) => decimal(*precision, 0),
            (Some(Primitive::Decimal { .. }), [precision, scale], None) => decimal(*precision, *scale),
            (Some(ty @ (Primitive::String | Primitive::Binary)), [_], None) | (Some(ty), [], None) => Ok(ty),
            (None, [length @ 1..=0x00FF_FFFF], None) if name == "FIXED" => Ok(Primitive::Fixed(length.cast_signed())),
            (Some(_), ..) => {
                Err(Error::unsupported(format!("the type {name} is not supported with that precision or time zone")))
            }
            (None, ..) => {
                Err(Error::unsupported(format!("the type {name} is not supported")).suggesting(&name, USUAL_TYPES))
            }
        }
    }
}
