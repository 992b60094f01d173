//! Our functions, and our versions of some of DataFusion's.

mod at_most_one;
mod audit;
mod cast;
pub(crate) mod decimal;
mod geo;
mod intervals;
mod similar_to;
pub(crate) mod spark;
mod timestamps;
mod transform;
mod variant;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, StringViewArray, new_empty_array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result as DataFusionResult, ScalarValue, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl};
use datafusion::logical_expr::{Signature, TypeSignature, Volatility};

pub(crate) use self::at_most_one::at_most_one;
pub(crate) use self::cast::Conversion;
pub(crate) use self::cast::{convert, printed};
pub(crate) use self::intervals::scaled_interval;
pub(crate) use self::similar_to::SIMILAR_TO_REGEX;
pub(crate) use self::timestamps::AT_TIME_ZONE;
use crate::error::{Context, Result};
use crate::table::arrays::{checked_cast, wrong_shape};

pub(crate) fn all(options: &ConfigOptions) -> Vec<Arc<ScalarUDF>> {
    let plain = [
        audit::functions(),
        geo::functions(),
        intervals::functions(),
        similar_to::functions(),
        transform::functions(),
        variant::functions(),
    ];
    let plain = plain.into_iter().flatten().map(ScalarUDF::new_from_impl);
    // Spark's spelling, which its procedures' arguments use.
    let array = datafusion::functions_nested::make_array::make_array_udf().as_ref().clone().with_aliases(["array"]);
    plain
        .chain([array, timestamps::Maker::AtTimeZone.function(options)])
        .chain([false, true].map(|is_lenient| variant::get(options, is_lenient)))
        .map(Arc::new)
        .collect()
}

/// Our version of one of DataFusion's functions, if we have one.
pub(crate) fn mended(function: &Arc<ScalarUDF>, options: &ConfigOptions) -> Option<Arc<ScalarUDF>> {
    let maker = timestamps::Maker::instead_of(function).map(|maker| Arc::new(maker.function(options)));
    maker.or_else(|| crate::upstream::functions::mended(function))
}

/// Arguments come as they are, with no coercion, in arrays of one length.
type Kernel = Arc<dyn Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync>;

/// A function that is all in its kernel. Run on no rows, that checks the types and gives the result's.
struct Function {
    name: String,
    signature: Signature,
    kernel: Kernel,
    /// Set if it is made for one expression, and so cannot be found by its name.
    conversion: Option<Conversion>,
}

impl Function {
    fn new(
        name: impl Into<String>,
        arities: &[usize],
        kernel: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        let signature =
            Signature::one_of(arities.iter().copied().map(TypeSignature::Any).collect(), Volatility::Immutable);
        Self { name: name.into(), signature, kernel: Arc::new(kernel), conversion: None }
    }
}

impl std::fmt::Debug for Function {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.conversion == other.conversion
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        internal_err!("the type of {} comes with its field", self.name)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> DataFusionResult<FieldRef> {
        let no_rows: Vec<_> = arguments.arg_fields.iter().map(|field| new_empty_array(field.data_type())).collect();
        let result = (self.kernel)(&no_rows).context(|| &self.name).map_err(|error| error.about(&self.name))?;
        // A strict cast of a plain value gives NULL only for NULL.
        let is_never_null =
            matches!(self.conversion, Some(Conversion::Cast { is_lenient: false, .. } | Conversion::LocalTexts(_)))
                && arguments.arg_fields.iter().all(|field| !field.is_nullable() && !field.data_type().is_nested());
        Ok(Arc::new(Field::new(&self.name, result.data_type().clone(), !is_never_null)))
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        invoke(&arguments, self.signature.volatility, |arrays| (self.kernel)(arrays).context(|| &self.name))
    }
}

fn invoke(
    arguments: &ScalarFunctionArgs,
    volatility: Volatility,
    kernel: impl Fn(&[ArrayRef]) -> Result<ArrayRef>,
) -> DataFusionResult<ColumnarValue> {
    let is_constant = volatility != Volatility::Volatile
        && arguments.args.iter().all(|argument| matches!(argument, ColumnarValue::Scalar(_)));
    let rows = if is_constant { 1 } else { arguments.number_rows };
    let result =
        kernel(&arguments.args.iter().map(|argument| argument.to_array(rows)).collect::<DataFusionResult<Vec<_>>>()?)?;
    Ok(if is_constant { ScalarValue::try_from_array(&result, 0)?.into() } else { result.into() })
}

fn texts(array: &ArrayRef) -> Result<StringViewArray> {
    match array.data_type() {
        DataType::Dictionary(_, values) => texts(&checked_cast(array, values)?),
        ty if ty.is_string() || ty.is_null() => Ok(checked_cast(array, &DataType::Utf8View)?.as_string_view().clone()),
        _ => Err(wrong_shape(array, "string")),
    }
}

/// Remembers what it made last, because an argument is most often a constant.
struct Last<K, V>(Option<(K, V)>);

impl<K: PartialEq + Copy, V> Last<K, V> {
    fn get(&mut self, key: K, make: impl FnOnce(K) -> Result<V>) -> Result<&V> {
        let entry = match self.0.take() {
            Some(known) if known.0 == key => known,
            _ => (key, make(key)?),
        };
        Ok(&self.0.insert(entry).1)
    }
}
