//! JSON Lines, or one array of objects. Arrow's reader names no line in its errors, drops keys that
//! it didn't sample, and keeps timestamps as text.

mod bare_words;
mod builder;
mod objects;
mod shape;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};

use self::builder::Members;
use self::objects::Objects;
use super::Options;
use super::text::{Input, MAX_BATCH_BYTES, NextPiece, Piece, Sample, Style, TextFormat, converted};
use crate::error::{Error, Result};
use crate::table::json::Cursor;

#[derive(Debug)]
struct JsonLines {
    options: Arc<Options>,
    schema: SchemaRef,
}

pub(super) fn infer(sample: &mut Sample, options: &Arc<Options>, zone: String) -> Result<Arc<dyn TextFormat>> {
    let (mut columns, mut first_file) = (shape::Members::default(), None);
    sample.each(|input, bytes| {
        first_file.get_or_insert_with(|| Arc::clone(&input.line().file));
        let (mut objects, mut count) = (Objects::new(input)?, 0);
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

    fn read(&self, input: Input, wanted: &[usize], batch_size: usize) -> Result<NextPiece> {
        let (options, schema) = (Arc::clone(&self.options), self.schema());
        let converter = Arc::new(Converter { options, schema, wanted: wanted.to_vec(), batch_size });
        let mut objects = Objects::new(input)?;
        Ok(Box::new(move || {
            let Some(piece) = objects.cut(batch_size)? else {
                return Ok(converter.batch(&mut objects)?.map(converted));
            };
            let converter = Arc::clone(&converter);
            Ok(Some(Box::new(move || converter.batches(piece)) as Piece))
        }))
    }
}

/// Makes batches of one file's objects.
struct Converter {
    options: Arc<Options>,
    schema: SchemaRef,
    wanted: Vec<usize>,
    batch_size: usize,
}

impl Converter {
    fn rows(&self) -> Result<Members> {
        let style = |name: &str| Style { is_declared: self.options.declared(name).is_some(), ..Style::default() };
        Members::new(self.schema.fields(), &self.wanted, style)
    }

    /// Most pieces need just one pass. One with anything unusual is read again, a row at a time, by the reader that knows
    /// the lines and takes `NaN`.
    fn batches(&self, mut piece: Objects) -> Result<Vec<RecordBatch>> {
        let mut rows = self.rows()?;
        if piece.are_all_taken(self.batch_size, |cursor| rows.push(cursor).is_ok()) {
            return Ok(vec![rows.finish()?.into()]);
        }
        drop(rows);
        std::iter::from_fn(|| self.batch(&mut piece).transpose()).collect()
    }

    fn batch(&self, objects: &mut Objects) -> Result<Option<RecordBatch>> {
        let (mut rows, mut count, limit) = (self.rows()?, 0, objects.input.used_bytes() + MAX_BATCH_BYTES);
        let mut push = |row: &str, _: &_| rows.push(&mut Cursor::new(row)).map_err(|fault| fault.cause(row));
        while count < self.batch_size && objects.input.used_bytes() < limit && objects.next(&mut push)? {
            count += 1;
        }
        Ok(if count == 0 { None } else { Some(rows.finish()?.into()) })
    }
}
