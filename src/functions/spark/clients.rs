//! What a client of Spark Connect needs to know about types and values.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field};

use super::call::Context;
use super::interval_text::Units;
use super::printing::print_as;
use super::types::YEAR_MONTH;
use crate::error::Result;
use crate::table::casts::exact_cast;

/// The first and the last unit of an interval. They count from YEAR in one of months, and from DAY in one of days.
pub(crate) fn interval_fields(field: &Field) -> (i32, i32) {
    let units = Units::of_field(field).unwrap_or(Units::all_of(field.data_type()));
    let skipped = if *field.data_type() == YEAR_MONTH { 0 } else { 2 };
    (units.first as i32 - skipped, units.last as i32 - skipped)
}

impl Context<'_> {
    /// A column of a type as SQL spells it.
    pub fn field(&self, name: &str, ty: &str) -> Result<Field> {
        let (ty, units) = self.parse_type(ty)?;
        Ok(Field::new(name, ty, true).with_metadata(units.iter().map(Units::metadata).collect()))
    }

    /// The one Arrow type that stands for the same type of Spark's.
    pub fn usual_type(&self, ty: &DataType) -> DataType {
        self.canonical(ty)
    }

    /// The values as `DataFrame.show` prints them.
    pub fn shown(&self, values: &ArrayRef, field: &Field) -> Result<ArrayRef> {
        let ty = self.canonical(values.data_type());
        let units = Units::of_field(field).unwrap_or(Units::all_of(&ty));
        print_as(&exact_cast(values, &ty, false)?, units, &self.zone, true)
    }
}
