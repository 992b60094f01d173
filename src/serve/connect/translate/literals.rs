//! Literals, as the SQL that has the same value, type and name.

use chrono::DateTime;
use datafusion::sql::sqlparser::ast::{self, CastKind, Expr, Ident, Value};

use super::Translator;
use crate::error::{Error, Result};
use crate::serve::connect::errors::{lacks, refused};
use crate::serve::connect::proto::DataType;
use crate::serve::connect::proto::data_type::Kind;
use crate::serve::connect::proto::expression::Literal;
use crate::serve::connect::proto::expression::literal::LiteralType;
use crate::serve::connect::types::text_of;
use crate::syntax::trees::{call, cast, named_type, text};
use crate::table::UTC;

const MICROS_PER_DAY: i64 = 86_400_000_000;

pub(super) fn number(digits: impl ToString) -> Expr {
    Expr::value(Value::Number(digits.to_string(), false))
}

pub(super) fn double(value: f64) -> Expr {
    number(if value.is_finite() { format!("{value:?}D") } else { value.to_string().replace("inf", "Infinity") })
}

fn typed(ty: &str, value: String) -> Expr {
    let value = Value::SingleQuotedString(value).into();
    Expr::TypedString(ast::TypedString { data_type: named_type(ty.to_owned()), value, uses_odbc_syntax: false })
}

fn interval(value: String, units: &str) -> Expr {
    Expr::Interval(ast::Interval {
        value: Box::new(text(value)),
        leading_field: Some(ast::DateTimeField::Custom(Ident::new(units))),
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    })
}

/// In UTC.
fn clock(micros: Option<i64>, pattern: &str) -> Result<String> {
    let time =
        micros.and_then(DateTime::from_timestamp_micros).ok_or_else(|| Error::invalid("a time is out of range"))?;
    Ok(time.format(pattern).to_string())
}

fn day_time(micros: i64) -> String {
    let (sign, size) = (if micros < 0 { "-" } else { "" }, micros.unsigned_abs());
    let (seconds, fraction) = (size / 1_000_000, format!(".{:06}", size % 1_000_000));
    let (days, hours, minutes) = (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60);
    format!(
        "{sign}{days} {hours:02}:{minutes:02}:{:02}{}",
        seconds % 60,
        fraction.trim_end_matches('0').trim_end_matches('.')
    )
}

fn in_type(value: Expr, ty: Option<&DataType>) -> Result<Expr> {
    match ty.filter(|ty| !matches!(ty.kind, None | Some(Kind::Null(_)))) {
        Some(ty) => Ok(cast(CastKind::Cast, value, text_of(ty)?)),
        None => Ok(value),
    }
}

impl Translator<'_> {
    pub(super) fn literals(&self, literals: &[Literal]) -> Result<Vec<Expr>> {
        literals.iter().map(|own| self.literal(own)).collect()
    }

    pub(super) fn literal(&self, literal: &Literal) -> Result<Expr> {
        const TIME: &str = "%Y-%m-%d %H:%M:%S%.f";
        Ok(match literal.literal_type.as_ref().ok_or_else(|| lacks("a literal"))? {
            LiteralType::Null(ty) => in_type(Expr::value(Value::Null), Some(ty))?,
            LiteralType::Binary(bytes) => {
                Expr::value(Value::HexStringLiteral(bytes.iter().map(|own| format!("{own:02X}")).collect()))
            }
            LiteralType::Boolean(truth) => Expr::value(Value::Boolean(*truth)),
            LiteralType::Byte(own) => number(format!("{own}Y")),
            LiteralType::Short(own) => number(format!("{own}S")),
            LiteralType::Integer(own) => number(own),
            LiteralType::Long(own) => number(format!("{own}L")),
            LiteralType::Float(own) if own.is_finite() => number(format!("{own:?}F")),
            LiteralType::Float(own) => call("float", [double((*own).into())]),
            LiteralType::Double(own) => double(*own),
            LiteralType::Decimal(own) => number(format!("{}BD", own.value)),
            LiteralType::String(own) => text(own),
            LiteralType::Date(days) => typed("DATE", clock(i64::from(*days).checked_mul(MICROS_PER_DAY), "%Y-%m-%d")?),
            LiteralType::Timestamp(micros) => {
                typed("TIMESTAMP", clock(Some(*micros), TIME)? + if self.draft.zone() == UTC { "" } else { "Z" })
            }
            LiteralType::TimestampNtz(micros) => typed("TIMESTAMP_NTZ", clock(Some(*micros), TIME)?),
            LiteralType::YearMonthInterval(months) => {
                let (sign, size) = (if *months < 0 { "-" } else { "" }, months.unsigned_abs());
                interval(format!("{sign}{}-{}", size / 12, size % 12), "YEAR TO MONTH")
            }
            LiteralType::DayTimeInterval(micros) => interval(day_time(*micros), "DAY TO SECOND"),
            LiteralType::Array(own) if !own.elements.is_empty() => call("array", self.literals(&own.elements)?),
            LiteralType::Array(own) => {
                let none =
                    call("array_repeat", [in_type(Expr::value(Value::Null), own.element_type.as_ref())?, number(0)]);
                in_type(none, literal.data_type.as_ref())?
            }
            LiteralType::Map(own) => {
                let pairs = self.literals(&own.keys)?.into_iter().zip(self.literals(&own.values)?);
                in_type(call("map", pairs.flat_map(<[Expr; 2]>::from)), literal.data_type.as_ref())?
            }
            LiteralType::Struct(own) => in_type(
                call("struct", self.literals(&own.elements)?),
                literal.data_type.as_ref().or(own.struct_type.as_ref()),
            )?,
            LiteralType::Time(_) => return Err(refused("the type TIME in Spark Connect")),
            LiteralType::CalendarInterval(_) | LiteralType::SpecializedArray(_) => {
                return Err(refused("this kind of literal"));
            }
        })
    }
}
