//! Types as the protocol spells them.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, IntervalUnit, Schema, SchemaRef};

use super::errors::{lacks, refused};
use super::proto;
use super::proto::data_type::{self as kinds, Kind};
use crate::error::Result;
use crate::functions::spark::json_types::backquoted;
use crate::functions::spark::{Context, interval_fields, type_name};
use crate::serve::arrays::plain_type;
use crate::table::variant::is_variant;

const YEAR_MONTH_UNITS: &[&str] = &["YEAR", "MONTH"];
const DAY_TIME_UNITS: &[&str] = &["DAY", "HOUR", "MINUTE", "SECOND"];

/// The names of a result's columns. The binder has put its position after a name that repeats, and here that is taken off.
pub(super) fn labels_of(schema: &Schema) -> Vec<String> {
    let mut labels: Vec<String> = Vec::new();
    for (field, position) in schema.fields().iter().zip(1..) {
        let stem =
            field.name().strip_suffix(&format!(":{position}")).filter(|stem| labels.iter().any(|own| own == stem));
        labels.push(stem.unwrap_or(field.name()).to_owned());
    }
    labels
}

/// That of the batches that a client gets.
pub(super) fn client_schema(schema: &Schema, spark: &Context) -> SchemaRef {
    let field = |(own, label): (&FieldRef, String)| {
        let ty = plain_type(&spark.usual_type(own.data_type()));
        Field::new(label, ty, true).with_metadata(own.metadata().clone())
    };
    Arc::new(Schema::new(schema.fields().iter().zip(labels_of(schema)).map(field).collect::<Vec<_>>()))
}

/// `sent` is the [`client_schema`] of `own`.
pub(super) fn struct_type(sent: &Schema, own: &Schema) -> Result<proto::DataType> {
    let field = |(sent, own): (&FieldRef, &FieldRef)| Field::clone(sent).with_nullable(own.is_nullable());
    type_of(&Field::new_struct("", sent.fields().iter().zip(own.fields()).map(field).collect::<Vec<_>>(), false))
}

fn is_variant_in_any_encoding(ty: &DataType) -> bool {
    is_variant(ty) || *ty == plain_type(&DataType::Struct(crate::table::variant::fields()))
}

pub(super) fn type_of(field: &Field) -> Result<proto::DataType> {
    let inner = |field: &Field| type_of(field).map(|ty| Some(Box::new(ty)));
    let kind = match field.data_type() {
        ty if is_variant_in_any_encoding(ty) => Kind::Variant(Default::default()),
        ty if ty.is_string() => {
            Kind::String(kinds::String { collation: "UTF8_BINARY".to_owned(), ..Default::default() })
        }
        ty if ty.is_binary() => Kind::Binary(Default::default()),
        DataType::Null => Kind::Null(Default::default()),
        DataType::Boolean => Kind::Boolean(Default::default()),
        DataType::Int8 => Kind::Byte(Default::default()),
        DataType::Int16 => Kind::Short(Default::default()),
        DataType::Int32 => Kind::Integer(Default::default()),
        DataType::Int64 => Kind::Long(Default::default()),
        DataType::Float32 => Kind::Float(Default::default()),
        DataType::Float64 => Kind::Double(Default::default()),
        &DataType::Decimal128(precision, scale) => Kind::Decimal(kinds::Decimal {
            precision: Some(precision.into()),
            scale: Some(scale.into()),
            ..Default::default()
        }),
        DataType::Date32 => Kind::Date(Default::default()),
        DataType::Time64(_) => Kind::Time(Default::default()),
        DataType::Timestamp(_, Some(_)) => Kind::Timestamp(Default::default()),
        DataType::Timestamp(_, None) => Kind::TimestampNtz(Default::default()),
        DataType::Interval(IntervalUnit::YearMonth) => {
            let (start, end) = interval_fields(field);
            Kind::YearMonthInterval(kinds::YearMonthInterval {
                start_field: Some(start),
                end_field: Some(end),
                ..Default::default()
            })
        }
        DataType::Duration(_) => {
            let (start, end) = interval_fields(field);
            Kind::DayTimeInterval(kinds::DayTimeInterval {
                start_field: Some(start),
                end_field: Some(end),
                ..Default::default()
            })
        }
        DataType::Interval(_) => Kind::CalendarInterval(Default::default()),
        DataType::List(element) => {
            Kind::Array(kinds::Array { element_type: inner(element)?, contains_null: true, ..Default::default() })
        }
        DataType::Map(entries, _)
            if let DataType::Struct(pair) = entries.data_type()
                && let [key, value] = &pair[..] =>
        {
            Kind::Map(kinds::Map {
                key_type: inner(key)?,
                value_type: inner(value)?,
                value_contains_null: true,
                ..Default::default()
            })
        }
        DataType::Struct(fields) => {
            let member = |own: &FieldRef| {
                Ok(kinds::StructField {
                    name: own.name().clone(),
                    data_type: inner(own)?,
                    nullable: own.is_nullable(),
                    metadata: None,
                })
            };
            Kind::Struct(kinds::Struct {
                fields: fields.iter().map(member).collect::<Result<_>>()?,
                ..Default::default()
            })
        }
        _ => {
            return Err(refused(&format!("the type {} of column {} in Spark Connect", type_name(field), field.name())));
        }
    };
    Ok(proto::DataType { kind: Some(kind) })
}

fn interval_text(units: &[&str], start: Option<i32>, end: Option<i32>) -> Result<String> {
    let unit =
        |place: i32| usize::try_from(place).ok().and_then(|place| units.get(place)).ok_or_else(|| lacks("a unit"));
    let (first, last) = (unit(start.unwrap_or(0))?, unit(end.or(start).unwrap_or(units.len() as i32 - 1))?);
    Ok(if first == last { format!("INTERVAL {first}") } else { format!("INTERVAL {first} TO {last}") })
}

/// As SQL spells it.
pub(super) fn text_of(ty: &proto::DataType) -> Result<String> {
    let inner = |ty: &Option<Box<proto::DataType>>| text_of(ty.as_deref().ok_or_else(|| lacks("a type"))?);
    let name = match ty.kind.as_ref().ok_or_else(|| lacks("a type"))? {
        Kind::String(own) if !["", "UTF8_BINARY"].contains(&&*own.collation) => return Err(refused("collations")),
        Kind::String(_) | Kind::Char(_) | Kind::VarChar(_) => "STRING",
        Kind::Null(_) => "VOID",
        Kind::Binary(_) => "BINARY",
        Kind::Boolean(_) => "BOOLEAN",
        Kind::Byte(_) => "TINYINT",
        Kind::Short(_) => "SMALLINT",
        Kind::Integer(_) => "INT",
        Kind::Long(_) => "BIGINT",
        Kind::Float(_) => "FLOAT",
        Kind::Double(_) => "DOUBLE",
        Kind::Date(_) => "DATE",
        Kind::Timestamp(_) => "TIMESTAMP",
        Kind::TimestampNtz(_) => "TIMESTAMP_NTZ",
        Kind::CalendarInterval(_) => "INTERVAL",
        Kind::Variant(_) => "VARIANT",
        Kind::Unparsed(own) => &own.data_type_string,
        Kind::Decimal(own) => &format!("DECIMAL({},{})", own.precision.unwrap_or(10), own.scale.unwrap_or(0)),
        Kind::YearMonthInterval(own) => &interval_text(YEAR_MONTH_UNITS, own.start_field, own.end_field)?,
        Kind::DayTimeInterval(own) => &interval_text(DAY_TIME_UNITS, own.start_field, own.end_field)?,
        Kind::Array(own) => &format!("ARRAY<{}>", inner(&own.element_type)?),
        Kind::Map(own) => &format!("MAP<{}, {}>", inner(&own.key_type)?, inner(&own.value_type)?),
        Kind::Struct(own) => {
            let member =
                |own: &kinds::StructField| Ok(format!("{}: {}", backquoted(&own.name), inner(&own.data_type)?));
            &format!("STRUCT<{}>", own.fields.iter().map(member).collect::<Result<Vec<_>>>()?.join(", "))
        }
        Kind::Udt(_) => return Err(refused("user-defined types")),
        Kind::Time(_) => return Err(refused("the type TIME in Spark Connect")),
        Kind::Geometry(_) | Kind::Geography(_) => return Err(refused("geometries in Spark Connect")),
    };
    Ok(name.to_owned())
}
