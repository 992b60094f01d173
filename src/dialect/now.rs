//! `now()` in microseconds. DataFusion's is in nanoseconds, which would make a column that Spark
//! cannot read, and a comparison that overflows on dates past 2262.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::common::{Result, ScalarValue, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};

use crate::table::zone::time_zone;

pub(super) fn function(options: &ConfigOptions) -> ScalarUDF {
    let (signature, aliases) = (Signature::nullary(Volatility::Stable), vec!["current_timestamp".to_owned()]);
    ScalarUDF::new_from_impl(Now { zone: time_zone(options).into(), signature, aliases })
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Now {
    zone: Arc<str>,
    signature: Signature,
    aliases: Vec<String>,
}

impl ScalarUDFImpl for Now {
    fn name(&self) -> &str {
        "now"
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Timestamp(TimeUnit::Microsecond, Some(Arc::clone(&self.zone))))
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(self.name(), self.return_type(&[])?, false)))
    }

    fn with_updated_config(&self, options: &ConfigOptions) -> Option<ScalarUDF> {
        Some(function(options))
    }

    fn simplify(&self, arguments: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(match context.query_execution_start_time() {
            Some(start) => ExprSimplifyResult::Simplified(lit(ScalarValue::TimestampMicrosecond(
                Some(start.timestamp_micros()),
                Some(Arc::clone(&self.zone)),
            ))),
            None => ExprSimplifyResult::Original(arguments),
        })
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("now() should have been replaced by the statement's start time")
    }
}
