//! CSV and TSV, as programs write them and as spreadsheets save them.

mod layout;
mod profile;
mod record;
mod rows;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};

use self::profile::{Habits, Profile, unanimous};
use self::rows::Rows;
use super::Options;
use super::text::{Column, Input, Line, MAX_BATCH_BYTES, NextPiece, Piece, Sample, Style, TextFormat, converted};
use crate::error::{Error, Result};

const TOTALS: [&str; 8] = ["total", "totals", "grand total", "sum", "summe", "gesamt", "totaal", "totale"];

#[derive(Debug)]
struct Csv {
    options: Arc<Options>,
    schema: SchemaRef,
    styles: Vec<Style>,
    /// By name in lower case.
    indexes: HashMap<String, usize>,
}

/// A column of any of the files.
struct Sampled {
    name: String,
    is_named: bool,
    profile: Profile,
}

pub(super) fn infer(sample: &mut Sample, options: &Arc<Options>, zone: String) -> Result<Arc<dyn TextFormat>> {
    let (mut columns, mut indexes) = (Vec::<Sampled>::new(), HashMap::new());
    let (mut delimiters, mut first_file, mut has_headers) = (Vec::new(), None, None);
    sample.each(|input, bytes| {
        let mut rows = Rows::new(input, options)?;
        first_file.get_or_insert_with(|| Arc::clone(&rows.header_line.file));
        delimiters.extend((!rows.headings.is_empty()).then_some((rows.dialect.delimiter, rows.header_line.clone())));
        let is_first = has_headers.is_none();
        if !rows.headings.is_empty() && *has_headers.get_or_insert(rows.has_header) != rows.has_header {
            let cause = "only some of the files seem to begin with a header; set header => true or header => false, or read them separately";
            return Err(rows.header_line.error(cause));
        }
        rows.notice.iter().filter(|_| is_first).for_each(|notice| rows.header_line.notice(notice));
        let index = |heading: &rows::Heading| {
            *indexes.entry(heading.name.to_lowercase()).or_insert_with(|| {
                let (name, is_named) = (heading.name.clone(), heading.is_named);
                columns.push(Sampled { name, is_named, profile: Profile::default() });
                columns.len() - 1
            })
        };
        let targets: Vec<_> = rows.headings.iter().map(index).collect();
        let count = profile_rows(&mut rows, bytes, &targets, &mut columns, options)?;
        if let Some(number) = rows.left_out {
            Line { number, ..rows.line() }.notice("rows with no value, such as this one, are left out; set keep_empty_rows => true if they are rows of NULLs");
        }
        let proofs =
            columns.iter().map(|column| column.profile.proofs()).fold([false; 2], |a, b| [a[0] | b[0], a[1] | b[1]]);
        columns.iter_mut().for_each(|column| column.profile.end_file(proofs));
        Ok(count)
    })?;
    // A delimiter at the end of every row makes a column with no name and no values.
    columns.retain(|column| column.is_named || column.profile.has_cells);
    // With no header to read, the declared columns are all that an empty file needs.
    let is_declared = columns.is_empty() && options.header == Some(0);
    let declared = |name: &String| Sampled { name: name.clone(), is_named: true, profile: Profile::default() };
    columns.extend(options.columns.iter().filter(|_| is_declared).map(|field| declared(&field.name)));
    let Some(delimiter) = Some(delimiters.first().map_or(&b',', |(first, _)| first)).filter(|_| !columns.is_empty())
    else {
        return Err(Error::invalid(format!("{} is empty", first_file.unwrap_or_default())));
    };
    // The first column of a data frame's file is its index, which has no name.
    if let Some(column) = columns.iter().skip(1).find(|column| !column.is_named && options.header.is_none()) {
        delimiters[0].1.notice(format!(
            "a column has values and no name, so it is called {}; set header => 2 if the header has a second row, or skip => N for any lines above it",
            column.name
        ));
    }
    // Each would have its own way to write numbers.
    if let Some((other, line)) = delimiters.iter().find(|(other, _)| (*other == b';') != (*delimiter == b';')) {
        let (other, first, file) = (char::from(*other), char::from(*delimiter), &delimiters[0].1.file);
        return Err(
            line.error(format!("the delimiter is {other:?} here and {first:?} in {file}; read them separately"))
        );
    }
    options.check_declared(columns.iter().map(|column| column.name.as_str()))?;
    let habits = Habits {
        options,
        zone: &zone,
        delimiter: *delimiter,
        mark: unanimous(columns.iter().filter_map(|column| column.profile.proven_mark())),
        order: unanimous(columns.iter().filter_map(|column| column.profile.proven_order())),
    };
    let settle = |Sampled { name, profile, .. }: &Sampled| {
        profile.settle(name, &habits).map(|(data_type, style)| (Field::new(name, data_type, true), style))
    };
    let (fields, styles): (Vec<_>, _) = columns.iter().map(settle).collect::<Result<_>>()?;
    let indexes = fields.iter().enumerate().map(|(index, field)| (field.name().to_lowercase(), index)).collect();
    Ok(Arc::new(Csv { options: Arc::clone(options), schema: Arc::new(Schema::new(fields)), styles, indexes }))
}

/// Adds about `bytes` of rows to the profiles, and counts them. `targets` has each field's column.
fn profile_rows(
    rows: &mut Rows,
    bytes: u64,
    targets: &[usize],
    columns: &mut [Sampled],
    options: &Options,
) -> Result<u64> {
    let (mut count, mut totals) = (0, 0);
    let mut ending_total: Option<Line> = None;
    while rows.advance()? {
        for (index, target) in targets.iter().enumerate() {
            let Some(text) = rows.value(index) else { continue };
            columns[*target].profile.add(text, options, || rows.line());
        }
        let label = rows.record.cells().find(|cell| !cell.is_empty()).unwrap_or_default().trim_end_matches(':');
        ending_total = TOTALS.iter().any(|total| label.eq_ignore_ascii_case(total)).then(|| rows.line());
        totals += u64::from(ending_total.is_some());
        count += 1;
        if rows.input.used_bytes() > bytes {
            return Ok(count);
        }
    }
    match ending_total.filter(|_| totals == 1 && count > 1 && targets.len() > 1 && options.footer.is_none()) {
        Some(line) => {
            Err(line
                .error("the last row looks like a total; set footer => 1 to leave it out, or footer => 0 to keep it"))
        }
        None => Ok(count),
    }
}

impl TextFormat for Csv {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn read(&self, input: Input, wanted: &[usize], batch_size: usize) -> Result<NextPiece> {
        let mut rows = Rows::new(input, &self.options)?;
        let targets: Vec<_> =
            rows.headings.iter().map(|heading| self.indexes.get(&heading.name.to_lowercase()).copied()).collect();
        let dropped = (0..targets.len()).filter(|index| targets[*index].is_none()).collect();
        let sources: HashMap<_, _> =
            targets.iter().zip(0..).filter_map(|(target, source)| Some(((*target)?, source))).collect();
        let sources = wanted.iter().map(|index| (sources.get(index).copied(), self.styles[*index].clone())).collect();
        let converter =
            Arc::new(Converter { schema: Arc::new(self.schema.project(wanted)?), sources, dropped, batch_size });
        Ok(Box::new(move || {
            let Some(mut piece) = rows.cut(batch_size)? else { return Ok(converter.batch(&mut rows)?.map(converted)) };
            let converter = Arc::clone(&converter);
            Ok(
                Some(
                    Box::new(move || std::iter::from_fn(|| converter.batch(&mut piece).transpose()).collect()) as Piece
                ),
            )
        }))
    }
}

/// Makes batches of one file's rows.
struct Converter {
    schema: SchemaRef,
    /// For each column, which field of a record holds it, if this file has it.
    sources: Vec<(Option<usize>, Style)>,
    /// The fields that had no name and no values in the sample.
    dropped: Vec<usize>,
    batch_size: usize,
}

impl Converter {
    fn batch(&self, rows: &mut Rows) -> Result<Option<RecordBatch>> {
        let each = self.schema.fields().iter().zip(&self.sources);
        let columns =
            each.map(|(field, (source, style))| Ok((field.name(), *source, Column::new(field.data_type(), style)?)));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        let (mut count, limit) = (0, rows.input.used_bytes() + MAX_BATCH_BYTES);
        while count < self.batch_size && rows.input.used_bytes() < limit && rows.advance()? {
            if let Some(index) =
                self.dropped.iter().find(|index| rows.value(**index).is_some_and(|text| !text.trim().is_empty()))
            {
                let cause = format!("column {} has a value, and no name in the header", index + 1);
                return Err(rows.line().error(cause));
            }
            for (name, source, column) in &mut columns {
                match source.and_then(|index| rows.value(index)) {
                    Some(text) => column.push(text, name).map_err(|cause| rows.line().error(cause))?,
                    None => column.push_null(),
                }
            }
            count += 1;
        }
        if count == 0 {
            return Ok(None);
        }
        let arrays = columns.iter_mut().map(|(.., column)| column.finish()).collect::<Result<_>>()?;
        let count = RecordBatchOptions::new().with_row_count(Some(count));
        Ok(Some(RecordBatch::try_new_with_options(Arc::clone(&self.schema), arrays, &count)?))
    }
}
