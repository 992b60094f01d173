//! Partition specs in JSON, and partition tuples in Avro.

use std::collections::HashSet;
use std::fmt::Write;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::avro::{AvroType, Decoder, Encoder, Record, optional_field, record_schema};
use super::{Extra, Json};
use crate::error::{Error, Result};
use crate::table::value::{decimal_from_bytes, decimal_width};
use crate::table::{Partition, PartitionField, PartitionSpec, Primitive, Transform, Value};

pub(crate) const FIRST_PARTITION_FIELD_ID: i32 = 1000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct SpecJson {
    pub spec_id: i32,
    pub fields: Vec<FieldJson>,
    #[serde(flatten)]
    pub extra: Extra,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct FieldJson {
    pub name: String,
    pub transform: String,
    /// Absent for a transform of several columns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_id: Option<i32>,
    /// Absent in early v1 tables, whose fields count up from 1000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field_id: Option<i32>,
    #[serde(flatten)]
    pub extra: Extra,
}

impl SpecJson {
    pub fn bind(&self, source_type: impl Fn(i32) -> Option<Primitive>) -> PartitionSpec {
        let bind = |(field, default_id): (&FieldJson, i32)| PartitionField {
            source_id: field.source_id.unwrap_or(-1),
            field_id: field.field_id.unwrap_or(default_id),
            name: field.name.clone(),
            transform: match field.source_id {
                Some(_) => field.transform.as_str().into(),
                None => Transform::Unknown(field.transform.clone()),
            },
            source_type: field.source_id.and_then(&source_type).unwrap_or(Primitive::Unknown),
        };
        PartitionSpec {
            spec_id: self.spec_id,
            fields: self.fields.iter().zip(FIRST_PARTITION_FIELD_ID..).map(bind).collect(),
        }
    }
}

/// `spec` with a type for each field whose source column is in no schema any more. Java removes such schemas and then
/// ignores the field, but its values still say which deletes apply to which files, so they are kept.
pub(super) fn typed_by_values<'a>(
    spec: &PartitionSpec,
    partitions: impl Iterator<Item = &'a Partition> + Clone,
) -> PartitionSpec {
    let mut spec = spec.clone();
    for (index, field) in spec.fields.iter_mut().enumerate() {
        if field.source_type == Primitive::Unknown
            && matches!(field.transform, Transform::Identity | Transform::Truncate(_))
        {
            let mut values = partitions.clone().filter_map(|partition| partition.get(index)?.as_ref());
            field.source_type = match values.clone().next() {
                Some(Value::Bytes(_)) => Primitive::Binary,
                Some(Value::Float(_)) => Primitive::Double,
                _ if values.any(|value| matches!(value, Value::Int(number) if i64::try_from(*number).is_err())) => {
                    Primitive::Decimal { precision: 38, scale: 0 }
                }
                _ => Primitive::Long,
            };
        }
    }
    spec
}

/// The Avro record for a spec's tuples.
pub(super) fn avro_schema(spec: &PartitionSpec) -> Result<Json> {
    let mut taken = HashSet::new();
    let field = |field: &PartitionField| {
        let mut name = avro_name(&field.name);
        while !taken.insert(name.clone()) {
            name.push('_');
        }
        let mut json = optional_field(field.field_id, &name, avro_type(field)?);
        if name != field.name {
            json["iceberg-field-name"] = field.name.as_str().into();
        }
        Ok(json)
    };
    Ok(record_schema("r102", spec.fields.iter().map(field).collect::<Result<_>>()?))
}

/// Avro names have only ASCII letters, digits and `_`, and no digit first.
fn avro_name(name: &str) -> String {
    let mut legal = String::from(if name.starts_with(|c: char| c.is_ascii_digit()) { "_" } else { "" });
    for c in name.chars() {
        match c.is_ascii_alphanumeric() || c == '_' {
            true => legal.push(c),
            false => drop(write!(legal, "_x{:X}", u32::from(c))),
        }
    }
    legal
}

fn avro_type(field: &PartitionField) -> Result<Json> {
    let fixed = format!("fixed_{}", field.field_id);
    Ok(match field.result_type() {
        Primitive::Boolean => "boolean".into(),
        Primitive::Int => "int".into(),
        Primitive::Long => "long".into(),
        Primitive::Float => "float".into(),
        Primitive::Double => "double".into(),
        Primitive::String => "string".into(),
        Primitive::Binary => "bytes".into(),
        Primitive::Date => json!({"type": "int", "logicalType": "date"}),
        Primitive::Time => json!({"type": "long", "logicalType": "time-micros"}),
        Primitive::Timestamp { nanos, zoned } => {
            json!({"type": "long", "logicalType": if nanos { "timestamp-nanos" } else { "timestamp-micros" }, "adjust-to-utc": zoned})
        }
        Primitive::Decimal { precision, scale } => {
            json!({"type": "fixed", "name": fixed, "size": decimal_width(precision), "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        Primitive::Uuid => json!({"type": "fixed", "name": fixed, "size": 16, "logicalType": "uuid"}),
        Primitive::Fixed(size) => json!({"type": "fixed", "name": fixed, "size": size}),
        _ if field.transform == Transform::Void => "int".into(),
        _ => {
            return Err(Error::unsupported(format!(
                "cannot write under the transform {} of partition field {}",
                field.transform, field.name
            )));
        }
    })
}

pub(super) fn encode(output: &mut Encoder, spec: &PartitionSpec, partition: &[Option<Value>]) {
    for (field, value) in spec.fields.iter().zip(partition) {
        output.optional(value.as_ref(), |output, value| match (value, field.result_type()) {
            (Value::Int(value), Primitive::Boolean) => output.boolean(*value != 0),
            (Value::Int(value), Primitive::Decimal { precision, .. }) => {
                output.fixed(&value.to_be_bytes()[16 - decimal_width(precision)..])
            }
            (Value::Int(value), _) => output.long(*value as i64),
            (Value::Float(value), Primitive::Float) => output.fixed(&(*value as f32).to_le_bytes()),
            (Value::Float(value), _) => output.fixed(&value.to_le_bytes()),
            (Value::Bytes(bytes), Primitive::Uuid | Primitive::Fixed(_)) => output.fixed(bytes),
            (Value::Bytes(bytes), _) => output.bytes(bytes),
        });
    }
}

/// Reads by the Avro type alone, so a day stored as int or date, or a promoted source, all work.
pub(super) fn decode(
    input: &mut Decoder,
    record: &Record,
    spec: &PartitionSpec,
    partition: &mut Vec<Option<Value>>,
) -> Result<()> {
    partition.clear();
    partition.resize(spec.fields.len(), None);
    let mut found = 0;
    for ((id, ty), default_id) in record.0.iter().zip(FIRST_PARTITION_FIELD_ID..) {
        let index = spec.fields.iter().position(|field| field.field_id == id.unwrap_or(default_id));
        found += usize::from(index.is_some_and(|index| spec.fields[index].transform != Transform::Void));
        let Some(ty) = input.present(ty)? else { continue };
        let Some(index) = index else {
            input.skip(ty)?;
            continue;
        };
        partition[index] = Some(match ty {
            AvroType::Boolean => Value::Int(input.boolean(ty)?.into()),
            AvroType::Long => Value::Int(input.long()?.into()),
            AvroType::Float => Value::Float(f32::from_le_bytes(input.array()?).into()),
            AvroType::Double => Value::Float(f64::from_le_bytes(input.array()?)),
            AvroType::Bytes { is_decimal: true, .. } => Value::Int(
                decimal_from_bytes(input.binary(ty)?)
                    .ok_or_else(|| Error::invalid("a decimal partition value is damaged"))?,
            ),
            AvroType::Bytes { size: None, .. } if spec.fields[index].result_type() == Primitive::Uuid => {
                Value::bytes(uuid::Uuid::try_parse(input.text(ty)?).map_err(Error::invalid)?)
            }
            _ => Value::bytes(input.binary(ty)?),
        });
    }
    if found != spec.fields.iter().filter(|field| field.transform != Transform::Void).count() {
        return Err(Error::invalid(format!("its partition values don't have the fields of spec {}", spec.spec_id)));
    }
    Ok(())
}

/// Shares one allocation between neighbouring files of a partition.
pub(super) fn intern(values: &[Option<Value>], previous: &mut Partition) -> Partition {
    if **previous != *values {
        *previous = values.into();
    }
    Partition::clone(previous)
}
