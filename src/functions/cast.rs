//! Casts as functions: those of variants and geometries, and those in which Arrow's answer is not SQL's.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, new_null_array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, ScalarUDF};

use super::{Function, variant::typed};
use crate::error::{Error, Result};
use crate::table::arrays::{checked_cast, printable};
use crate::table::casts::{differs_from_arrow, exact_cast, local_texts};
use crate::table::{Type, geo, variant};

#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Conversion {
    /// With `is_lenient`, a value that doesn't convert gives null.
    Cast {
        #[serde(with = "crate::table::wire::data_type")]
        to: DataType,
        is_lenient: bool,
    },
    /// Variants to JSON and geometries to WKT, at any depth.
    Printed,
    /// Texts of times, with those that name a zone restated as clock times in this one.
    LocalTexts(String),
}

impl Conversion {
    #[cfg(feature = "distributed")]
    pub fn of(function: &ScalarUDF) -> Option<Self> {
        function.inner().downcast_ref::<Function>()?.conversion.clone()
    }

    pub fn function(self) -> ScalarUDF {
        let function = match self.clone() {
            Self::Printed => Function::new("printed", &[1], |arguments| printable(&arguments[0])),
            Self::LocalTexts(zone) => {
                Function::new("local_text", &[1], move |arguments| local_texts(&arguments[0], &zone))
            }
            Self::Cast { to, is_lenient } => {
                let name = format!("{}cast as {}", if is_lenient { "try " } else { "" }, Type::describe(&to));
                Function::new(name, &[1], move |arguments| cast_rows(&arguments[0], &to, is_lenient))
            }
        };
        ScalarUDF::new_from_impl(Function { conversion: Some(self), ..function })
    }
}

pub(crate) fn convert(operand: Expr, to: DataType, is_lenient: bool) -> Expr {
    Conversion::Cast { to, is_lenient }.function().call(vec![operand])
}

pub(crate) fn printed(operand: Expr) -> Expr {
    Conversion::Printed.function().call(vec![operand])
}

fn cast_rows(array: &ArrayRef, to: &DataType, is_lenient: bool) -> Result<ArrayRef> {
    match cast(array, to, is_lenient) {
        Err(_) if is_lenient && !array.is_empty() => {
            let one = |row| cast(&array.slice(row, 1), to, true).unwrap_or_else(|_| new_null_array(to, 1));
            let rows: Vec<_> = (0..array.len()).map(one).collect();
            Ok(concat(&rows.iter().map(Arc::as_ref).collect::<Vec<_>>())?)
        }
        result => result,
    }
}

fn cast(array: &ArrayRef, to: &DataType, is_lenient: bool) -> Result<ArrayRef> {
    match (array.data_type(), geo::type_of(to)) {
        (DataType::Null, _) => Ok(new_null_array(to, array.len())),
        (from, _) if differs_from_arrow(from, to) => exact_cast(array, to, is_lenient),
        (_, Some(ty)) => ty.convert(array),
        _ if variant::is_variant(to) => variant::from_values(array),
        (from, _) if variant::is_variant(from) => {
            typed(variant::values(array)?.collect::<Result<_>>()?, to, is_lenient)
        }
        _ if to.is_string() => checked_cast(&geo::to_wkt(array)?, to),
        _ if to.is_binary() => checked_cast(&geo::unwrap(array)?, to),
        _ => Err(Error::invalid("a geometry converts only to text, as WKT, and to binary, as WKB")),
    }
}
