//! The formats that stream every row.

use std::io::{self, Write};
use std::sync::Arc;

use nunatak::datafusion::arrow::array::{Array, AsArray, Float64Array, RecordBatch};
use nunatak::datafusion::arrow::compute::cast;
use nunatak::datafusion::arrow::datatypes::{DataType, FieldRef, SchemaRef};
use nunatak::datafusion::arrow::error::ArrowError;
use nunatak::datafusion::arrow::json::WriterBuilder;
use nunatak::datafusion::arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder, make_encoder,
};
use nunatak::datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};

use super::{Format, unprintable};

pub struct Lines<W> {
    output: W,
    format: Format,
    schema: SchemaRef,
    has_begun: bool,
}

/// JSON's keys are strings, whatever a map's are. A key of another type is written as JSON in a string.
struct Entries<'a> {
    offsets: &'a [i32],
    keys: NullableEncoder<'a>,
    values: NullableEncoder<'a>,
}

impl Encoder for Entries<'_> {
    fn encode(&mut self, row: usize, output: &mut Vec<u8>) {
        output.push(b'{');
        for (count, place) in (self.offsets[row] as usize..self.offsets[row + 1] as usize).enumerate() {
            output.extend((count > 0).then_some(b','));
            let mut key = Vec::new();
            self.keys.encode(place, &mut key);
            if !key.starts_with(b"\"") {
                key = serde_json::Value::from(String::from_utf8_lossy(&key)).to_string().into_bytes();
            }
            output.extend(key.into_iter().chain([b':']));
            if self.values.is_null(place) { output.extend(b"null") } else { self.values.encode(place, output) }
        }
        output.push(b'}');
    }
}

/// JSON has no NaN or infinity. Arrow would write null, and we write text, as Spark does.
#[derive(Debug)]
struct Encoders;

struct Floats<'a>(Float64Array, ArrayFormatter<'a>);

impl EncoderFactory for Encoders {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        options: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        if let Some(maps) = array.as_map_opt() {
            let (keys, values) =
                (make_encoder(field, maps.keys(), options)?, make_encoder(field, maps.values(), options)?);
            let entries = Entries { offsets: maps.value_offsets(), keys, values };
            return Ok(Some(NullableEncoder::new(Box::new(entries), array.logical_nulls())));
        }
        if !array.data_type().is_floating() {
            return Ok(None);
        }
        let values = cast(array, &DataType::Float64)?.as_primitive().clone();
        let floats = Floats(values, ArrayFormatter::try_new(array, const { &FormatOptions::new() })?);
        Ok(Some(NullableEncoder::new(Box::new(floats), array.logical_nulls())))
    }
}

impl Encoder for Floats<'_> {
    fn encode(&mut self, row: usize, output: &mut Vec<u8>) {
        let text = self.1.value(row).to_string();
        output.extend(
            if self.0.value(row).is_finite() { text } else { format!("\"{}\"", text.replace("inf", "Infinity")) }
                .bytes(),
        );
    }
}

impl<W: Write> Lines<W> {
    pub fn new(output: W, format: Format, schema: SchemaRef) -> Self {
        Self { output, format, schema, has_begun: false }
    }

    pub fn print(&mut self, batch: &RecordBatch) -> io::Result<()> {
        match self.format {
            Format::Json | Format::Ndjson => self.print_json(batch)?,
            _ => self.print_lines(batch)?,
        }
        self.output.flush()
    }

    pub fn finish(mut self) -> io::Result<()> {
        match self.format {
            Format::Json => writeln!(self.output, "{}", if self.has_begun { "\n]" } else { "[]" })?,
            Format::Ndjson => {}
            _ => self.print_header()?,
        }
        self.output.flush()
    }

    fn print_json(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let mut writer = WriterBuilder::new()
            .with_explicit_nulls(true)
            .with_encoder_factory(Arc::new(Encoders))
            .build::<_, LineDelimited>(Vec::new());
        writer.write(batch).map_err(unprintable)?;
        let lines = writer.into_inner();
        if self.format == Format::Ndjson {
            return self.output.write_all(&lines);
        }
        for line in lines.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
            self.output.write_all(if std::mem::replace(&mut self.has_begun, true) { b",\n" } else { b"[\n" })?;
            self.output.write_all(line)?;
        }
        Ok(())
    }

    /// Waits for the first rows, so that a statement which fails prints nothing.
    fn print_header(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.has_begun, true) {
            return Ok(());
        }
        let schema = self.schema.clone();
        self.print_line(schema.fields().iter().map(|field| Ok(Some(field.name().clone()))))?;
        if self.format == Format::Markdown {
            self.print_line(
                schema
                    .fields()
                    .iter()
                    .map(|field| Ok(Some(if field.data_type().is_numeric() { "---:" } else { "---" }.to_owned()))),
            )?;
        }
        Ok(())
    }

    fn print_lines(&mut self, batch: &RecordBatch) -> io::Result<()> {
        self.print_header()?;
        let options = FormatOptions::new().with_null("NULL");

        let nulls: Vec<_> = batch.columns().iter().map(Array::logical_nulls).collect();
        let formatters = batch.columns().iter().map(|array| ArrayFormatter::try_new(array, &options));
        let formatters: Vec<_> = formatters.collect::<Result<_, _>>().map_err(unprintable)?;
        for row in 0..batch.num_rows() {
            self.print_line(formatters.iter().zip(&nulls).map(|(formatter, nulls)| {
                nulls
                    .as_ref()
                    .is_none_or(|nulls| nulls.is_valid(row))
                    .then(|| formatter.value(row).try_to_string())
                    .transpose()
                    .map_err(unprintable)
            }))?;
        }
        Ok(())
    }

    /// Arrow's CSV writer prints NULL and the empty string alike, and no nested values.
    fn print_line(&mut self, cells: impl Iterator<Item = io::Result<Option<String>>>) -> io::Result<()> {
        let (start, separator, end) = match self.format {
            Format::Markdown => ("| ", " | ", " |\n"),
            Format::Tsv => ("", "\t", "\n"),
            _ => ("", ",", "\n"),
        };
        for (index, cell) in cells.enumerate() {
            self.output.write_all(if index == 0 { start } else { separator }.as_bytes())?;
            let text = match (cell?, self.format) {
                (None, Format::Markdown) => "NULL".to_owned(),
                (None, _) => String::new(),
                (Some(text), Format::Markdown) => {
                    text.replace('\\', "\\\\").replace('|', "\\|").replace("\r\n", "\n").replace(['\n', '\r'], "<br>")
                }
                (Some(text), _)
                    if text.is_empty()
                        || text.trim() != text
                        || text.contains(separator)
                        || text.contains(['"', '\n', '\r']) =>
                {
                    format!("\"{}\"", text.replace('"', "\"\""))
                }
                (Some(text), _) => text,
            };
            self.output.write_all(text.as_bytes())?;
        }
        self.output.write_all(end.as_bytes())
    }
}
