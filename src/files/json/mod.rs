//! JSON Lines, or one array of objects. Arrow's reader names no line in its errors, drops keys that
//! it didn't sample, and keeps timestamps as text.

mod bare_words;
mod builder;
mod objects;
mod shape;

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};

use self::objects::Objects;
use super::Options;
use super::text::{Input, MAX_BATCH_BYTES, NextBatch, Sample, Style, TextFormat};
use crate::error::{Error, Result};
use crate::table::json::Json;

#[derive(Debug)]
struct JsonLines {
    options: Arc<Options>,
    schema: SchemaRef,
}

pub(super) fn infer(sample: &mut Sample, options: &Arc<Options>, zone: String) -> Result<Arc<dyn TextFormat>> {
    let (mut columns, mut first_file) = (shape::Members::default(), None);
    sample.each(|input, bytes| {
        first_file.get_or_insert_with(|| Arc::clone(&input.line().file));
        let (mut objects, mut count) = (Objects::new(input), 0);
        while objects.input.used_bytes() <= bytes && objects.next(|row, line| columns.add_row(row, line, options))? {
            count += 1;
        }
        Ok(count)
    })?;
    if columns.shapes.is_empty() {
        return Err(Error::invalid(format!("{} is empty", first_file.unwrap_or_default())));
    }
    options.check_declared(columns.shapes.iter().map(|(key, _)| key.as_str()))?;
    let field = |(key, shape): &(String, shape::Shape)| {
        let declared = options.declared(key).map(|column| column.ty.to_arrow(&zone));
        Field::new(key, declared.unwrap_or_else(|| shape.data_type(&zone)), true)
    };
    let schema = Arc::new(Schema::new(columns.shapes.iter().map(field).collect::<Vec<_>>()));
    Ok(Arc::new(JsonLines { options: Arc::clone(options), schema }))
}

impl TextFormat for JsonLines {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn read(&self, input: Input, wanted: &[usize], batch_size: usize) -> Result<NextBatch> {
        let style = |name: &str| Style { is_declared: self.options.declared(name).is_some(), ..Style::default() };
        let (mut objects, mut rows) =
            (Objects::new(input), builder::Members::new(self.schema.fields(), wanted, style)?);
        Ok(Box::new(move || {
            let (mut count, limit) = (0, objects.input.used_bytes() + MAX_BATCH_BYTES);
            let mut push = |row: &_, _: &_| match Json::of(row)? {
                Json::Object(members) => rows.push(Some(members)),
                _ => rows.push(Some(Vec::new())),
            };
            while count < batch_size && objects.input.used_bytes() < limit && objects.next(&mut push)? {
                count += 1;
            }
            Ok(if count == 0 { None } else { Some(rows.finish()?.into()) })
        }))
    }
}
