//! Converts a value to the type of the column that it is stored in. It fails on overflow or on a
//! value that doesn't parse, and never wraps or gives null.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray, StructArray, new_null_array};
use datafusion::arrow::datatypes::{
    self as arrow, DataType, FieldRef, Float32Type, Float64Type, Time64NanosecondType, TimeUnit,
};
use datafusion::common::{Result as DataFusionResult, ScalarValue};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, lit,
};

use crate::error::{Context, Error, ErrorClass, Result};
use crate::table::arrays::{checked_cast, masked_by, uuids_to_text, with_elements, with_entries};
use crate::table::casts::{exact_cast, is_clock_type, local_texts};
use crate::table::wire::any_arguments;
use crate::table::{Field, Primitive, Type, UTC, variant};

pub(crate) fn assign(mut value: Expr, field: &Field, zone: &str) -> Expr {
    // A JDBC driver takes only values of the type that a parameter is said to have.
    if let Expr::Placeholder(parameter) = &mut value {
        parameter.field.get_or_insert_with(|| Arc::new(field.to_arrow(zone).with_nullable(true)));
    }
    let function = Assign {
        column: field.name.clone(),
        ty: field.ty.clone(),
        padding: field.padding,
        zone: zone.into(),
        signature: any_arguments(),
    };
    ScalarUDF::new_from_impl(function).call(vec![value])
}

/// The value for a new row that gives none.
pub(crate) fn default_value(field: &Field, zone: &str) -> Result<Expr> {
    let data_type = field.ty.to_arrow(zone);
    match &field.write_default {
        Some(default) => Ok(lit(default.cast_to(&data_type)?)),
        // The value is generated once the whole row is known.
        None if field.generated.is_some() => Ok(lit(ScalarValue::try_new_null(&data_type)?)),
        None if field.default_sql.is_some() => Err(Error::unsupported(format!(
            "column {} needs a value here, since its default is an expression",
            field.name
        ))),
        None if field.required => Err(Error::of(
            ErrorClass::NotNullViolation,
            format!("column {} is NOT NULL and has no default, so it needs a value", field.name),
        )),
        None => Ok(lit(ScalarValue::try_new_null(&data_type)?)),
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Assign {
    column: String,
    ty: Type,
    padding: Option<u32>,
    zone: Arc<str>,
    #[serde(skip, default = "any_arguments")]
    signature: Signature,
}

impl Assign {
    fn convert(&self, array: &ArrayRef) -> Result<ArrayRef> {
        let values =
            convert(array, &self.ty, &self.zone).context(|| format!("column {} is {}", self.column, self.ty))?;
        let Some((length, texts)) = self.padding.zip(values.as_string_view_opt()) else { return Ok(values) };
        // A text that is too long is refused when it is written.
        let padded = |text: &str| {
            let text = text.trim_end_matches(' ');
            text.to_owned() + &" ".repeat((length as usize).saturating_sub(text.chars().count()))
        };
        Ok(Arc::new(texts.iter().map(|text| text.map(padded)).collect::<StringViewArray>()))
    }
}

impl ScalarUDFImpl for Assign {
    fn name(&self) -> &str {
        "assign"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(self.ty.to_arrow(&self.zone))
    }

    /// Converting no rows finds a wrong type while planning, even if no row would be written.
    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> DataFusionResult<FieldRef> {
        for argument in arguments.arg_fields {
            self.convert(&datafusion::arrow::array::new_empty_array(argument.data_type()))?;
        }
        Ok(Arc::new(arrow::Field::new(&self.column, self.ty.to_arrow(&self.zone), true)))
    }

    fn simplify(&self, mut arguments: Vec<Expr>, context: &SimplifyContext) -> DataFusionResult<ExprSimplifyResult> {
        match &arguments[..] {
            [value] if self.padding.is_none() && context.get_data_type(value)? == self.ty.to_arrow(&self.zone) => {
                Ok(ExprSimplifyResult::Simplified(arguments.remove(0)))
            }
            _ => Ok(ExprSimplifyResult::Original(arguments)),
        }
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let [value] = datafusion::common::utils::take_function_args(self.name(), arguments.args)?;
        Ok(match value {
            ColumnarValue::Array(array) => self.convert(&array)?.into(),
            ColumnarValue::Scalar(scalar) => {
                ScalarValue::try_from_array(&self.convert(&scalar.to_array()?)?, 0)?.into()
            }
        })
    }
}

fn convert(array: &ArrayRef, ty: &Type, zone: &str) -> Result<ArrayRef> {
    let (from, to) = (array.data_type(), ty.to_arrow(zone));
    match (from, ty, &to) {
        _ if *from == to => Ok(Arc::clone(array)),
        (DataType::Null, ..) => Ok(new_null_array(&to, array.len())),
        (DataType::Dictionary(_, values), ..) => convert(&checked_cast(array, values)?, ty, zone),
        (DataType::RunEndEncoded(_, values), ..) => convert(&checked_cast(array, values.data_type())?, ty, zone),
        (_, Type::Primitive(Primitive::Geo(ty)), _) => ty.convert(array),
        // Text could mean a JSON document or a string.
        (_, Type::Primitive(Primitive::Variant), _) if is_text(from) => Err(Error::invalid(
            "text cannot be stored as it is; use parse_json(text), or CAST(text AS VARIANT) for a string",
        )),
        (_, Type::Primitive(Primitive::Variant), _) => variant::from_values(array),
        (DataType::Struct(_), Type::Struct(fields), DataType::Struct(to)) if !variant::is_variant(from) => {
            let parent = array.as_struct();
            let child =
                |(field, index): (&Field, usize)| convert(&masked_by(parent, parent.column(index))?, &field.ty, zone);
            let children =
                fields.iter().zip(match_fields(parent.fields(), fields)?).map(child).collect::<Result<_>>()?;
            Ok(Arc::new(StructArray::try_new(to.clone(), children, parent.nulls().cloned())?))
        }
        (DataType::List(_), Type::List(element), DataType::List(to)) => {
            with_elements(array.as_list(), to, convert(array.as_list::<i32>().values(), &element.ty, zone)?)
        }
        (
            DataType::LargeList(element)
            | DataType::FixedSizeList(element, _)
            | DataType::ListView(element)
            | DataType::LargeListView(element),
            Type::List(_),
            _,
        ) => convert(&checked_cast(array, &DataType::List(Arc::clone(element)))?, ty, zone),
        (DataType::Map(..), Type::Map(entry), DataType::Map(to, _)) => {
            let map = array.as_map();
            with_entries(map, to, convert(map.keys(), &entry[0].ty, zone)?, convert(map.values(), &entry[1].ty, zone)?)
        }
        (DataType::FixedSizeBinary(16), Type::Primitive(Primitive::Uuid), _) => uuids_to_text(array),
        (_, Type::Primitive(Primitive::Float), _) if is_text(from) => {
            convert(&checked_cast(array, &DataType::Float64)?, ty, zone)
        }
        (DataType::Float64, Type::Primitive(Primitive::Float), _) => {
            let doubles = array.as_primitive::<Float64Type>();
            match doubles.iter().flatten().find(|value| value.is_finite() && (*value as f32).is_infinite()) {
                Some(value) => Err(Error::of(ErrorClass::ArithmeticOverflow, format!("{value:e} is out of range"))),
                None => Ok(Arc::new(doubles.unary::<_, Float32Type>(|value| value as f32))),
            }
        }
        // No column type holds more of a time of day, so there is none that the user could have chosen.
        (DataType::Time64(TimeUnit::Nanosecond), Type::Primitive(Primitive::Time), _)
            if array.as_primitive::<Time64NanosecondType>().iter().flatten().any(|nanos| nanos % 1000 != 0) =>
        {
            Err(Error::invalid("a value has nanoseconds, which would be lost; CAST it to TIME if that is meant"))
        }
        (_, Type::Primitive(Primitive::Fixed(_)), _) if is_text(from) => {
            checked_cast(&checked_cast(array, &DataType::Binary)?, &to)
        }
        _ if is_text(from) && is_clock_type(&to) && zone != UTC => checked_cast(&local_texts(array, zone)?, &to),
        (_, Type::Primitive(primitive), _) if can_store(from, primitive) => exact_cast(array, &to, false),
        _ => {
            let from = Type::describe(from);
            Err(Error::invalid(format!("a value of type {from} cannot be stored as {ty}; CAST it if that is meant")))
        }
    }
}

fn is_text(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
}

/// Within one family of types, and between text and anything. Arrow would also turn a number
/// into a date or a boolean, which is far more often a column out of place than meant.
fn can_store(from: &DataType, to: &Primitive) -> bool {
    use DataType::*;
    match to {
        _ if !to.is_ordered() => false,
        _ if is_text(from) => true,
        Primitive::Int | Primitive::Long | Primitive::Float | Primitive::Double | Primitive::Decimal { .. } => {
            from.is_numeric()
        }
        Primitive::Date | Primitive::Timestamp { .. } => matches!(from, Date32 | Date64 | Timestamp(..)),
        Primitive::Time => matches!(from, Time32(_) | Time64(_)),
        Primitive::String => !from.is_nested(),
        Primitive::Binary | Primitive::Fixed(_) => {
            matches!(from, Binary | LargeBinary | BinaryView | FixedSizeBinary(_))
        }
        _ => false,
    }
}

/// The index in `given` of each field: by name, or by position if no name is shared.
fn match_fields(given: &arrow::Fields, fields: &[Field]) -> Result<Vec<usize>> {
    let find = |field: &Field| {
        let exact = given.iter().position(|given| *given.name() == field.name);
        exact.or_else(|| given.iter().position(|given| given.name().to_lowercase() == field.name.to_lowercase()))
    };
    let by_name: Vec<_> = fields.iter().filter_map(find).collect();
    match by_name.len() {
        0 if given.len() == fields.len() => Ok((0..fields.len()).collect()),
        found if found == fields.len() && found == given.len() => Ok(by_name),
        _ => {
            let names: Vec<_> = given.iter().map(|field| field.name().as_str()).collect();
            Err(Error::invalid(format!("a struct with the fields ({}) does not fit it", names.join(", "))))
        }
    }
}
