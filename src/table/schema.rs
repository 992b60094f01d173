//! A schema whose fields carry ids, and its Arrow form.

use std::collections::HashSet;
use std::fmt::{self, Display};
use std::sync::Arc;

use datafusion::arrow::datatypes::{self as arrow, DataType, TimeUnit};
use datafusion::common::ScalarValue;

use super::geo::{self, GeoType};
use super::variant;
use crate::error::{Error, Result};

pub(crate) const UTC: &str = "+00:00";

/// Of types inside one another. Metadata JSON takes three levels for each, and readers limit those.
pub(crate) const MAX_DEPTH: usize = 32;

#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum Primitive {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Date,
    Time,
    Timestamp {
        nanos: bool,
        zoned: bool,
    },
    String,
    Uuid,
    Fixed(i32),
    Binary,
    /// The specification calls it neither primitive nor nested. It has no fields with ids.
    Variant,
    Geo(GeoType),
    /// No column's type: the x (0) or y (1) of a geometry's points, as its bounds describe them.
    Coordinate(usize),
    /// Always null, and not stored.
    Unknown,
    /// A type that a plain file can have and no table, such as an interval. Statistics say nothing of it.
    Arrow(#[serde(with = "super::wire::data_type")] DataType),
    /// A type that we can name but neither read nor write.
    Unsupported(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum Type {
    Primitive(Primitive),
    Struct(Vec<Field>),
    List(Box<Field>),
    /// The key and the value.
    Map(Box<[Field; 2]>),
}

/// The key of an Arrow field's metadata that has [`Field::padding`].
pub(crate) const PADDING: &str = "nunatak.char_length";

#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Field {
    pub id: i32,
    pub name: String,
    pub required: bool,
    pub ty: Type,
    pub doc: Option<String>,
    /// The value in rows written before the field existed.
    #[serde(with = "super::wire::optional_scalar")]
    pub initial_default: Option<ScalarValue>,
    /// The value in new rows that give none.
    #[serde(with = "super::wire::optional_scalar")]
    pub write_default: Option<ScalarValue>,
    /// A default that is stored as an expression in Spark's SQL, in place of a `write_default`.
    pub default_sql: Option<String>,
    /// Only a top-level column can be generated.
    pub generated: Option<super::Generated>,
    /// The length of a top-level CHAR, to which its values are padded with spaces.
    pub padding: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub(crate) struct Schema {
    pub fields: Vec<Field>,
}

impl Primitive {
    pub fn is_floating(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    /// Whether its values have an order, and so can be bounded, sorted and partitioned by.
    pub fn is_ordered(&self) -> bool {
        !matches!(
            self,
            Self::Variant | Self::Geo(_) | Self::Coordinate(_) | Self::Unknown | Self::Arrow(_) | Self::Unsupported(_)
        )
    }

    /// Whether a column of this type can become one of that, with no file rewritten.
    pub fn widens_to(&self, wider: &Self) -> bool {
        match (self, wider) {
            (Self::Int, Self::Long) | (Self::Float, Self::Double) | (Self::Unknown, _) => true,
            (Self::Decimal { precision, scale }, Self::Decimal { precision: wider, scale: same }) => {
                precision <= wider && scale == same
            }
            _ => self == wider,
        }
    }

    /// The type as queries see it. `zone` only says how instants are shown and cut into days.
    pub fn to_arrow(&self, zone: &str) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int => DataType::Int32,
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double | Self::Coordinate(_) => DataType::Float64,
            Self::Variant => DataType::Struct(variant::fields()),
            Self::Geo(ty) => DataType::Struct(ty.fields()),
            Self::Decimal { precision, scale } => DataType::Decimal128(*precision, scale.cast_signed()),
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp { nanos, zoned } => {
                let unit = if *nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
                DataType::Timestamp(unit, zoned.then(|| zone.into()))
            }
            Self::String | Self::Uuid => DataType::Utf8View,
            Self::Fixed(length) => DataType::FixedSizeBinary(*length),
            Self::Binary | Self::Unsupported(_) => DataType::Binary,
            Self::Unknown => DataType::Null,
            Self::Arrow(data_type) => data_type.clone(),
        }
    }

    /// The narrowest type that holds every value of an Arrow type.
    pub fn from_arrow(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match data_type {
            Boolean => Self::Boolean,
            Int8 | Int16 | Int32 | UInt8 | UInt16 => Self::Int,
            Int64 | UInt32 => Self::Long,
            UInt64 => Self::Decimal { precision: 20, scale: 0 },
            Float16 | Float32 => Self::Float,
            Float64 => Self::Double,
            Decimal32(precision, scale)
            | Decimal64(precision, scale)
            | Decimal128(precision, scale)
            | Decimal256(precision, scale) => {
                let precision = precision.checked_add(scale.min(&0).unsigned_abs()).filter(|p| *p <= 38)?;
                Self::Decimal { precision, scale: scale.max(&0).unsigned_abs() }
            }
            Date32 | Date64 => Self::Date,
            Time32(_) | Time64(_) => Self::Time,
            Timestamp(unit, zone) => Self::Timestamp { nanos: *unit == TimeUnit::Nanosecond, zoned: zone.is_some() },
            Utf8 | LargeUtf8 | Utf8View => Self::String,
            FixedSizeBinary(length) => Self::Fixed(*length),
            Binary | LargeBinary | BinaryView => Self::Binary,
            _ => return None,
        })
    }
}

impl From<Primitive> for Type {
    fn from(primitive: Primitive) -> Self {
        Self::Primitive(primitive)
    }
}

impl Type {
    pub fn list(element: Type) -> Self {
        Self::List(Box::new(Field::optional(0, "element", element)))
    }

    pub fn map(key: Type, value: Type) -> Self {
        Self::Map(Box::new([Field::required(0, "key", key), Field::optional(0, "value", value)]))
    }

    /// The name of the column type that would hold this, or else Arrow's.
    pub fn describe(data_type: &DataType) -> String {
        match data_type {
            DataType::Null => "null".to_owned(),
            DataType::Interval(_) | DataType::Duration(_) => "interval".to_owned(),
            _ => Self::from_arrow(data_type).map_or_else(|_| data_type.to_string(), |ty| ty.to_string()),
        }
    }

    /// Like [`Primitive::widens_to`]. What is inside a nested type is not looked at.
    pub fn widens_to(&self, wider: &Self) -> bool {
        match (self, wider) {
            (Self::Primitive(own), Self::Primitive(wider)) => own.widens_to(wider),
            _ => std::mem::discriminant(self) == std::mem::discriminant(wider),
        }
    }

    pub fn as_primitive(&self) -> Option<&Primitive> {
        match self {
            Self::Primitive(primitive) => Some(primitive),
            _ => None,
        }
    }

    pub fn children(&self) -> &[Field] {
        match self {
            Self::Primitive(_) => &[],
            Self::Struct(fields) => fields,
            Self::List(element) => std::slice::from_ref(element),
            Self::Map(entry) => &entry[..],
        }
    }

    pub fn children_mut(&mut self) -> &mut [Field] {
        match self {
            Self::Primitive(_) => &mut [],
            Self::Struct(fields) => fields,
            Self::List(element) => std::slice::from_mut(element),
            Self::Map(entry) => &mut entry[..],
        }
    }

    /// The type as queries see it. Nested fields are all nullable, because the field of a null
    /// struct is null; writers check the required ones.
    pub fn to_arrow(&self, zone: &str) -> DataType {
        let nullable = |field: &Field| arrow::Field::new(&field.name, field.ty.to_arrow(zone), true);
        match self {
            Self::Primitive(primitive) => primitive.to_arrow(zone),
            Self::Struct(fields) => DataType::Struct(fields.iter().map(nullable).collect()),
            Self::List(element) => DataType::new_list(element.ty.to_arrow(zone), true),
            Self::Map(entry) => {
                let fields = vec![nullable(&entry[0]).with_nullable(false), nullable(&entry[1])];
                DataType::Map(Arc::new(arrow::Field::new_struct("entries", fields, false)), false)
            }
        }
    }

    /// The type of a new column that holds values of `data_type`. Its field ids are unassigned.
    pub fn from_arrow(data_type: &DataType) -> Result<Self> {
        use DataType::*;
        match data_type {
            _ if variant::is_variant(data_type) => Ok(Primitive::Variant.into()),
            _ if let Some(ty) = geo::type_of(data_type) => Ok(Primitive::Geo(ty).into()),
            // As pandas writes a column that holds only None. Text can take whatever comes later, and all engines read it.
            Null => Ok(Primitive::String.into()),
            Dictionary(_, values) => Self::from_arrow(values),
            RunEndEncoded(_, values) => Self::from_arrow(values.data_type()),
            Struct(fields) => {
                let field = |field: &arrow::FieldRef| {
                    Ok(Field::optional(0, field.name(), Self::from_arrow(field.data_type())?))
                };
                Ok(Self::Struct(fields.iter().map(field).collect::<Result<_>>()?))
            }
            List(element)
            | LargeList(element)
            | FixedSizeList(element, _)
            | ListView(element)
            | LargeListView(element) => Ok(Self::list(Self::from_arrow(element.data_type())?)),
            Map(entries, _) => match Self::from_arrow(entries.data_type())?.children() {
                [key, value] => Ok(Self::map(key.ty.clone(), value.ty.clone())),
                _ => Err(Error::invalid("a map needs a key and a value")),
            },
            other => Primitive::from_arrow(other).map(Self::Primitive).ok_or_else(|| {
                Error::unsupported(format!("a table cannot hold the type {other}; CAST the value to another type"))
            }),
        }
    }
}

impl Field {
    pub fn optional(id: i32, name: &str, ty: impl Into<Type>) -> Self {
        let name = name.to_owned();
        Self {
            id,
            name,
            required: false,
            ty: ty.into(),
            doc: None,
            initial_default: None,
            write_default: None,
            default_sql: None,
            generated: None,
            padding: None,
        }
    }

    pub fn required(id: i32, name: &str, ty: impl Into<Type>) -> Self {
        Self { required: true, ..Self::optional(id, name, ty) }
    }

    pub fn to_arrow(&self, zone: &str) -> arrow::Field {
        arrow::Field::new(&self.name, self.ty.to_arrow(zone), !self.required)
            .with_metadata(self.padding.iter().map(|length| (PADDING.to_owned(), length.to_string())).collect())
    }

    /// Fails if this field, or one inside it, has a type that we cannot read or write.
    pub fn check_supported(&self) -> Result<()> {
        match descendants(std::slice::from_ref(self)).find_map(|field| match &field.ty {
            Type::Primitive(Primitive::Unsupported(name)) => Some(name),
            _ => None,
        }) {
            Some(ty) => {
                Err(Error::unsupported(format!("column {} uses the type {ty}, which is not supported", self.name)))
            }
            None => Ok(()),
        }
    }
}

/// The fields and all the fields inside them, parents first.
pub(crate) fn descendants(fields: &[Field]) -> impl Iterator<Item = &Field> {
    let mut pending: Vec<_> = fields.iter().rev().collect();
    std::iter::from_fn(move || {
        let field = pending.pop()?;
        pending.extend(field.ty.children().iter().rev());
        Some(field)
    })
}

/// The way to one field through structs alone: the index and the field at each level.
pub(crate) fn struct_path(fields: &[Field], id: i32) -> Option<Vec<(usize, &Field)>> {
    fields.iter().enumerate().find_map(|(index, field)| match &field.ty {
        _ if field.id == id => Some(vec![(index, field)]),
        Type::Struct(children) => Some([vec![(index, field)], struct_path(children, id)?].concat()),
        _ => None,
    })
}

/// The way to one field through any types: the field at each level.
pub(crate) fn path_to(fields: &[Field], id: i32) -> Option<Vec<&Field>> {
    fields.iter().find_map(|field| match field.id == id {
        true => Some(vec![field]),
        false => Some([vec![field], path_to(field.ty.children(), id)?].concat()),
    })
}

impl Schema {
    /// The dotted name of any field, in which a list's has `element` and a map's `key` or `value`.
    pub fn path_name(&self, id: i32) -> String {
        path_to(&self.fields, id).iter().flatten().map(|field| field.name.as_str()).collect::<Vec<_>>().join(".")
    }

    pub fn field(&self, id: i32) -> Option<&Field> {
        descendants(&self.fields).find(|field| field.id == id)
    }

    /// The dotted name of a field that is not inside a list or map.
    pub fn full_name(&self, id: i32) -> Option<String> {
        let names: Vec<_> = struct_path(&self.fields, id)?.iter().map(|(_, field)| field.name.as_str()).collect();
        Some(names.join("."))
    }

    pub fn to_arrow(&self, zone: &str) -> arrow::Schema {
        arrow::Schema::new(self.fields.iter().map(|field| field.to_arrow(zone)).collect::<Vec<_>>())
    }

    /// Fails on what other engines could not load: an empty struct, or names that differ only in case.
    pub fn check_names(&self) -> Result<()> {
        let structs = descendants(&self.fields).filter(|field| matches!(field.ty, Type::Struct(_)));
        for fields in std::iter::once(&self.fields[..]).chain(structs.map(|field| field.ty.children())) {
            if fields.is_empty() {
                return Err(Error::invalid("a table or struct needs at least one column"));
            }
            let mut seen = HashSet::new();
            if let Some(twice) = fields.iter().find(|field| !seen.insert(field.name.to_lowercase())) {
                return Err(Error::invalid(format!("column {} is named twice", twice.name)));
            }
        }
        Ok(())
    }
}

/// Types are shown as SQL spells them.
impl Display for Primitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean => f.write_str("boolean"),
            Self::Int => f.write_str("int"),
            Self::Long => f.write_str("bigint"),
            Self::Float => f.write_str("float"),
            Self::Double => f.write_str("double"),
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::Date => f.write_str("date"),
            Self::Time => f.write_str("time"),
            Self::Timestamp { nanos, zoned } => {
                write!(f, "timestamp{}{}", if *zoned { "tz" } else { "" }, if *nanos { "(9)" } else { "" })
            }
            Self::String => f.write_str("string"),
            Self::Uuid => f.write_str("uuid"),
            Self::Fixed(length) => write!(f, "fixed({length})"),
            Self::Binary => f.write_str("binary"),
            Self::Variant => f.write_str("variant"),
            Self::Geo(ty) => ty.fmt(f),
            Self::Coordinate(_) => f.write_str("coordinate"),
            Self::Unknown => f.write_str("unknown"),
            Self::Arrow(data_type) => f.write_str(&Type::describe(data_type)),
            Self::Unsupported(name) => f.write_str(name),
        }
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Primitive(primitive) => primitive.fmt(f),
            Self::Struct(fields) => {
                let fields: Vec<_> = fields.iter().map(|field| format!("{}:{}", field.name, field.ty)).collect();
                write!(f, "struct<{}>", fields.join(","))
            }
            Self::List(element) => write!(f, "array<{}>", element.ty),
            Self::Map(entry) => write!(f, "map<{},{}>", entry[0].ty, entry[1].ty),
        }
    }
}
