//! Runs a function of ours on whole arrays. [`rows!`] makes such a function of what it does to one row.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BinaryBuilder, BooleanArray, BooleanBuilder};
use datafusion::arrow::array::{ListBuilder, PrimitiveArray, PrimitiveBuilder, StringViewArray, StringViewBuilder};
use datafusion::arrow::array::{new_empty_array, new_null_array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{self as arrow, DataType, Field, FieldRef};
use datafusion::common::{Result as DataFusionResult, ScalarValue};
use datafusion::logical_expr::interval_arithmetic::Interval;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl};
use datafusion::logical_expr::{Signature, TypeSignature, Volatility};

use super::call::Call;
use super::interval_text::Units;
use super::types::{CALENDAR, CLOCK, DAY_TIME, STRING, YEAR_MONTH, list_of};
use crate::error::{Error, Result};
use crate::table::arrays::{canonical_nans, checked_cast};

type Run = Arc<dyn Fn(&Args) -> Result<ArrayRef> + Send + Sync>;

/// The values of the only argument that give a result, from the first up to but not including the second.
type Preimage = Arc<dyn Fn(&ScalarValue) -> Option<[ScalarValue; 2]> + Send + Sync>;

#[derive(Clone)]
pub(super) struct Kernel {
    name: String,
    identity: String,
    ty: DataType,
    pub units: Option<Units>,
    pub is_lenient: bool,
    pub preimage: Option<Preimage>,
    pub signature: Signature,
    run: Run,
}

impl Kernel {
    pub fn new(name: &str, identity: String, ty: DataType, run: Run) -> Self {
        let signature =
            Signature::one_of(vec![TypeSignature::VariadicAny, TypeSignature::Nullary], Volatility::Immutable);
        // Other rules go by names, and must not take this for DataFusion's function.
        Self {
            name: format!("spark_{name}"),
            identity,
            ty,
            units: None,
            is_lenient: false,
            preimage: None,
            signature,
            run,
        }
    }

    /// Changes the kernel that `expr` calls, if it calls one.
    pub fn changed(mut expr: Expr, change: impl FnOnce(&mut Self)) -> Expr {
        if let Expr::ScalarFunction(call) = &mut expr
            && let Some(mut kernel) = call.func.inner().downcast_ref::<Self>().cloned()
        {
            change(&mut kernel);
            call.func = Arc::new(ScalarUDF::new_from_impl(kernel));
        }
        expr
    }

    fn key(&self) -> impl Eq + Hash {
        (&self.name, &self.identity, &self.ty, self.units, self.is_lenient)
    }

    fn run(&self, args: &Args) -> Result<ArrayRef> {
        let result = (self.run)(args)?;
        Ok(canonical_nans(if *result.data_type() == self.ty { result } else { checked_cast(&result, &self.ty)? }))
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.name, self.identity, self.is_lenient)
    }
}

impl PartialEq for Kernel {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Kernel {}

impl Hash for Kernel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl ScalarUDFImpl for Kernel {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DataFusionResult<DataType> {
        Ok(self.ty.clone())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> DataFusionResult<FieldRef> {
        Ok(Arc::new(
            Field::new(&self.name, self.ty.clone(), true)
                .with_metadata(self.units.iter().map(Units::metadata).collect()),
        ))
    }

    /// A comparison of the result becomes one of the argument, by which a scan can skip files.
    fn preimage(&self, arguments: &[Expr], value: &Expr, _: &SimplifyContext) -> DataFusionResult<PreimageResult> {
        let range = self.preimage.as_ref().zip(value.as_literal()).and_then(|(preimage, value)| preimage(value));
        Ok(match (arguments, range) {
            ([only], Some([start, end])) => {
                PreimageResult::Range { expr: only.clone(), interval: Box::new(Interval::try_new(start, end)?) }
            }
            _ => PreimageResult::None,
        })
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> DataFusionResult<ColumnarValue> {
        let is_constant = self.signature.volatility != Volatility::Volatile
            && arguments.args.iter().all(|one| matches!(one, ColumnarValue::Scalar(_)));
        let args = Args {
            values: arguments.args,
            is_lenient: self.is_lenient,
            rows: if is_constant { 1 } else { arguments.number_rows },
        };
        let result = match args.rows {
            0 => new_empty_array(&self.ty),
            rows if self.is_lenient => {
                null_where_failing(0, rows, &self.ty, &|start, rows| self.run(&args.slice(start, rows)))?
            }
            _ => self.run(&args)?,
        };
        Ok(if is_constant { ScalarValue::try_from_array(&result, 0)?.into() } else { result.into() })
    }
}

/// Halves a stretch of rows until those that fail stand alone.
pub(super) fn null_where_failing(
    start: usize,
    rows: usize,
    ty: &DataType,
    run: &dyn Fn(usize, usize) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    match run(start, rows) {
        Ok(result) => Ok(result),
        // It is no fault of the value's.
        Err(error) if error.kind() != crate::error::ErrorKind::InvalidInput => Err(error),
        Err(_) if rows <= 1 => Ok(new_null_array(ty, rows)),
        Err(_) => {
            let half = rows / 2;
            Ok(concat(&[
                &null_where_failing(start, half, ty, run)?,
                &null_where_failing(start + half, rows - half, ty, run)?,
            ])?)
        }
    }
}

pub(super) struct Args {
    pub values: Vec<ColumnarValue>,
    pub rows: usize,
    /// A kernel that gives NULL for a row by itself is spared the search for that row.
    pub is_lenient: bool,
}

impl Args {
    fn slice(&self, start: usize, rows: usize) -> Self {
        let part = |value: &ColumnarValue| match value {
            ColumnarValue::Array(all) => all.slice(start, rows).into(),
            scalar => scalar.clone(),
        };
        Self { values: self.values.iter().map(part).collect(), rows, is_lenient: self.is_lenient }
    }

    pub fn value(&self, place: usize) -> Result<&ColumnarValue> {
        self.values.get(place).ok_or_else(|| Error::internal("a kernel lacks an argument"))
    }

    pub fn array(&self, place: usize) -> Result<ArrayRef> {
        Ok(self.value(place)?.to_array(self.rows)?)
    }

    pub fn arrays(&self) -> Result<Vec<ArrayRef>> {
        (0..self.values.len()).map(|place| self.array(place)).collect()
    }

    pub fn column<K: Kind>(&self, place: usize) -> Result<Column<K>> {
        Ok(match self.value(place)? {
            ColumnarValue::Array(all) => Column::of(all)?,
            ColumnarValue::Scalar(one) => Column { step: 0, ..Column::of(&one.to_array()?)? },
        })
    }

    pub fn columns<K: Kind>(&self, first: usize) -> Result<Vec<Column<K>>> {
        (first..self.values.len()).map(|place| self.column(place)).collect()
    }
}

pub(super) struct Column<K: Kind> {
    array: K::Array,
    /// 0 for a constant.
    step: usize,
}

impl<K: Kind> Column<K> {
    pub fn of(array: &ArrayRef) -> Result<Self> {
        let wrong = || Error::internal(format!("a kernel got an argument of type {}", array.data_type()));
        Ok(Self { array: K::view(array).ok_or_else(wrong)?, step: 1 })
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<K::Value<'_>> {
        K::get(&self.array, row * self.step)
    }
}

/// One of Spark's types, as a kernel reads it and writes it.
pub(super) trait Kind {
    type Array;
    type Value<'a>;
    type Builder: Default;

    fn ty(call: &Call) -> DataType;
    fn view(array: &ArrayRef) -> Option<Self::Array>;
    fn get(array: &Self::Array, row: usize) -> Option<Self::Value<'_>>;
    fn put_null(out: &mut Self::Builder);
    fn finish(out: Self::Builder, ty: &DataType) -> ArrayRef;
}

pub(super) trait Put<K: Kind> {
    fn put(self, out: &mut K::Builder);
}

impl<K: Kind, T: Put<K>> Put<K> for Option<T> {
    fn put(self, out: &mut K::Builder) {
        match self {
            Some(value) => value.put(out),
            None => K::put_null(out),
        }
    }
}

macro_rules! kind {
    ($name:ident, $array:ty, $builder:ty, $value:ty, $ty:expr, $view:expr, $finish:expr, [$($put:ty),*]) => {
        pub(super) struct $name;

        impl Kind for $name {
            type Array = $array;
            type Value<'a> = $value;
            type Builder = $builder;

            fn ty(call: &Call) -> DataType {
                ($ty as fn(&Call) -> DataType)(call)
            }

            fn view(array: &ArrayRef) -> Option<$array> {
                ($view as fn(&ArrayRef) -> Option<$array>)(array)
            }

            #[inline]
            fn get(array: &$array, row: usize) -> Option<Self::Value<'_>> {
                array.is_valid(row).then(|| array.value(row))
            }

            fn put_null(out: &mut $builder) {
                out.append_null();
            }

            fn finish(mut out: $builder, ty: &DataType) -> ArrayRef {
                ($finish as fn($array, &DataType) -> ArrayRef)(out.finish(), ty)
            }
        }

        $(impl Put<$name> for $put {
            #[inline]
            fn put(self, out: &mut $builder) {
                out.append_value(self);
            }
        })*
    };
    ($name:ident, $arrow:ident, $native:ty, $ty:expr) => {
        kind!($name, PrimitiveArray<arrow::$arrow>, PrimitiveBuilder<arrow::$arrow>, $native, $ty,
            |array| array.as_primitive_opt().cloned(), |array, ty| Arc::new(array.with_data_type(ty.clone())), [$native]);
    };
}

kind!(Int, Int32Type, i32, |_| DataType::Int32);
kind!(Long, Int64Type, i64, |_| DataType::Int64);
kind!(Double, Float64Type, f64, |_| DataType::Float64);
kind!(Date, Date32Type, i32, |_| DataType::Date32);
kind!(Instant, TimestampMicrosecondType, i64, |call| call.context.timestamp());
kind!(Clock, TimestampMicrosecondType, i64, |_| CLOCK);
// A timestamp of whichever kind the call has.
kind!(Time, TimestampMicrosecondType, i64, |call| if call.is_local() { CLOCK } else { call.context.timestamp() });
kind!(Months, IntervalYearMonthType, i32, |_| YEAR_MONTH);
kind!(Micros, DurationMicrosecondType, i64, |_| DAY_TIME);
kind!(Calendar, IntervalMonthDayNanoType, arrow::IntervalMonthDayNano, |_| CALENDAR);
// Seconds, as a count of microseconds.
kind!(Seconds, Decimal128Type, i128, |_| DataType::Decimal128(18, 6));
kind!(
    Bool,
    BooleanArray,
    BooleanBuilder,
    bool,
    |_| DataType::Boolean,
    |array| array.as_boolean_opt().cloned(),
    |array, _| Arc::new(array),
    [bool]
);
kind!(
    Str,
    StringViewArray,
    StringViewBuilder,
    &'a str,
    |_| STRING,
    |array| checked_cast(array, &STRING).ok()?.as_string_view_opt().cloned(),
    |array, _| Arc::new(array),
    [&str, String, std::borrow::Cow<'_, str>]
);
kind!(Bin, BinaryArray, BinaryBuilder, &'a [u8], |_| DataType::Binary,
    |array| checked_cast(array, &DataType::Binary).ok()?.as_binary_opt().cloned(), |array, _| Arc::new(array), [&[u8], Vec<u8>]);

/// An array of strings, as a result.
pub(super) struct Strs;

impl Kind for Strs {
    type Array = ();
    type Value<'a> = ();
    type Builder = ListBuilder<StringViewBuilder>;

    fn ty(_: &Call) -> DataType {
        list_of(STRING)
    }

    fn view(_: &ArrayRef) -> Option<()> {
        None
    }

    fn get((): &(), _: usize) -> Option<()> {
        None
    }

    fn put_null(out: &mut Self::Builder) {
        out.append_null();
    }

    fn finish(mut out: Self::Builder, _: &DataType) -> ArrayRef {
        Arc::new(out.finish())
    }
}

impl<T: AsRef<str>> Put<Strs> for Vec<T> {
    fn put(self, out: &mut ListBuilder<StringViewBuilder>) {
        out.append_value(self.into_iter().map(Some));
    }
}

/// An array of whatever `value` gives for each row.
pub(super) fn each_row<K: Kind, T: Put<K>>(
    rows: usize,
    ty: &DataType,
    mut value: impl FnMut(usize) -> Result<T>,
) -> Result<ArrayRef> {
    let mut out = K::Builder::default();
    for row in 0..rows {
        value(row)?.put(&mut out);
    }
    Ok(K::finish(out, ty))
}

/// Remembers what it made of the last text, because that is most often a constant.
pub(super) struct Cache<T>(Option<(String, T)>);

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> Cache<T> {
    pub fn get(&mut self, text: &str, make: impl FnOnce(&str) -> Result<T>) -> Result<&T> {
        if self.0.as_ref().is_none_or(|(known, _)| known != text) {
            self.0 = Some((text.to_owned(), make(text)?));
        }
        self.0.as_ref().map(|(_, made)| made).ok_or_else(|| Error::internal("a cache is empty"))
    }
}

/// Binds a call to a kernel that is given for one row. Each argument gets Spark's implicit cast to its [`Kind`], and the
/// result is NULL where any argument is. The body can use `?`, and can give an `Option`. A name before it is a [`Cache`].
macro_rules! rows {
    ($call:expr, $($cache:ident,)? |$($arg:ident: $kind:ty),*| -> $out:ty $body:block) => {{
        use $crate::functions::spark::kernel::{Kind, Put};
        let call = &$call;
        let args = [$(<$kind>::ty(call)),*].iter().enumerate().map(|(place, ty)| call.to(place, ty)).collect::<$crate::error::Result<_>>();
        let ty = <$out>::ty(call);
        args.map(|args| call.kernel(args, ty.clone(), move |args| {
            let (mut places, mut out) = (0_usize.., <$out as Kind>::Builder::default());
            $(let $arg = args.column::<$kind>(places.next().unwrap_or_default())?;)*
            $(let mut $cache = $crate::functions::spark::kernel::Cache::default();)?
            for row in 0..args.rows {
                match ($($arg.get(row),)*) {
                    ($(Some($arg),)*) => {
                        let mut put = || -> $crate::error::Result<()> {
                            Put::<$out>::put($body, &mut out);
                            Ok(())
                        };
                        match put() {
                            Err(error) if args.is_lenient && error.kind() == $crate::error::ErrorKind::InvalidInput => <$out>::put_null(&mut out),
                            other => other?,
                        }
                    }
                    _ => <$out>::put_null(&mut out),
                }
            }
            Ok(<$out>::finish(out, &ty))
        }))
    }};
}
pub(super) use rows;
