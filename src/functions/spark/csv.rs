//! One line of CSV in a string, and the schema of files of CSV or JSON.

use std::collections::BTreeMap;

use datafusion::arrow::array::{Array, AsArray, StringViewArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::DataType;

use super::call::{Call, Context, Typed};
use super::kernel::{Str, each_row};
use super::lists::struct_from;
use super::records::{Leaves, Options, Shape, malformed, print_fields, schema_in};
use super::types::{STRING, fields_of, is_interval};
use super::{Entry, json};
use crate::error::{Error, Result};

pub(super) const FUNCTIONS: &[Entry] = &[
    ("from_csv(csvStr, schema[, options])", from_csv),
    ("to_csv(expr[, options])", to_csv),
    ("schema_of_csv(csv[, options])", |mut call| {
        let (line, mut inference) =
            (call.constant_text(0)?, Inference::new(call.context, true, Options::of(&mut call, 1)?.0)?);
        inference.name_columns(&line, false)?;
        inference.add(&line).map(|()| Typed::text(&inference.schema()))
    }),
];

struct Layout {
    delimiter: String,
    quote: Option<char>,
    escape: Option<char>,
    null: String,
    trims: [bool; 2],
    leaves: Leaves,
}

impl Layout {
    fn new(context: &Context, mut options: Options, is_written: bool) -> Result<Self> {
        let delimiter =
            options.take("sep").or(options.take("delimiter")).map_or(",".to_owned(), |own| own.replace("\\t", "\t"));
        let [quote, escape] = [("quote", '"'), ("escape", '\\')]
            .map(|(name, usual)| options.take(name).map_or(Some(usual), |own| own.chars().next()));
        let trims = [
            options.flag("ignoreleadingwhitespace", is_written)?,
            options.flag("ignoretrailingwhitespace", is_written)?,
        ];
        if delimiter.is_empty() {
            return Err(Error::invalid("a delimiter cannot be empty"));
        }
        Ok(Self {
            delimiter,
            quote,
            escape,
            null: options.take("nullvalue").unwrap_or_default(),
            trims,
            leaves: options.finish(context)?,
        })
    }

    fn trimmed<'t>(&self, text: &'t str) -> &'t str {
        let text = if self.trims[0] { text.trim_start() } else { text };
        if self.trims[1] { text.trim_end() } else { text }
    }

    /// The text of a quoted field, and what follows it. `None` if a quote stands in it without an escape.
    fn quoted<'t>(&self, inner: &'t str) -> Option<(String, &'t str)> {
        let (mut field, mut characters) = (String::new(), inner.chars());
        while let Some(own) = characters.next() {
            let next = characters.clone().next();
            if Some(own) == self.escape && next.is_some() && (next == self.quote || next == self.escape) {
                field.extend(characters.next());
            } else if Some(own) == self.quote {
                let rest = characters.as_str().trim_start_matches(' ');
                return (rest.is_empty() || rest.starts_with(&self.delimiter)).then_some((field, rest));
            } else {
                field.push(own);
            }
        }
        Some((field, ""))
    }

    /// A field whose quotes are out of order is taken as it is written, up to the next delimiter.
    fn split(&self, line: &str) -> Vec<Option<String>> {
        let (mut fields, mut rest) = (Vec::new(), Some(line));
        while let Some(text) = rest.map(|text| if self.trims[0] { text.trim_start_matches(' ') } else { text }) {
            let (field, after) =
                self.quote.and_then(|quote| self.quoted(text.strip_prefix(quote)?)).unwrap_or_else(|| {
                    let (field, after) = text.split_at(text.find(&self.delimiter).unwrap_or(text.len()));
                    (self.trimmed(field).to_owned(), after)
                });
            fields.push(Some(field).filter(|own| *own != self.null && !(own.is_empty() && after.len() == text.len())));
            rest = after.strip_prefix(&self.delimiter);
        }
        fields
    }

    fn join(&self, fields: impl Iterator<Item = Option<impl AsRef<str>>>) -> String {
        let written = |field: &str| match (self.trimmed(field), self.quote) {
            (text, Some(quote))
                if text.is_empty() || text.contains(&self.delimiter) || text.contains([quote, '\n', '\r']) =>
            {
                let escaped =
                    |own: char| self.escape.filter(|escape| own == quote || own == *escape).into_iter().chain([own]);
                format!("{quote}{}{quote}", text.chars().flat_map(escaped).collect::<String>())
            }
            (text, _) => text.to_owned(),
        };
        fields
            .map(|field| field.map_or_else(|| self.null.clone(), |text| written(text.as_ref())))
            .collect::<Vec<_>>()
            .join(&self.delimiter)
    }
}

/// The text from which a cast gives what Java's parser of that type does.
fn for_cast(text: &str, ty: &DataType) -> String {
    match ty {
        _ if ty.is_decimal() => text.replace(',', ""),
        _ if ty.is_integer() && text.trim() != text => "?".to_owned(),
        DataType::Boolean if text.to_lowercase().parse::<bool>().is_err() => "?".to_owned(),
        _ => text.to_owned(),
    }
}

fn from_csv(mut call: Call) -> Result<Typed> {
    let (ty, layout) = (schema_in(&mut call)?, Layout::new(call.context, Options::of(&mut call, 2)?, false)?);
    let fields = fields_of(&ty)
        .filter(|fields| fields.iter().all(|field| !field.data_type().is_nested() && !is_interval(field.data_type())))
        .cloned()
        .ok_or_else(|| call.mismatch())?;
    let names: Vec<_> = fields.iter().map(|field| field.name().clone()).collect();
    Ok(call.kernel(vec![call.to(0, &STRING)?], ty, move |args| {
        let lines = args.column::<Str>(0)?;
        let records: Vec<_> = (0..args.rows).map(|row| lines.get(row).map(|line| layout.split(line))).collect();
        if layout.leaves.fails_fast && records.iter().flatten().any(|record| record.len() != fields.len()) {
            return Err(malformed());
        }
        let column = |(place, ty): (usize, &DataType)| {
            let texts: StringViewArray =
                records.iter().map(|record| Some(for_cast(record.as_ref()?.get(place)?.as_ref()?, ty))).collect();
            layout.leaves.read(texts, ty)
        };
        let columns = fields.iter().map(|field| field.data_type()).enumerate().map(column).collect::<Result<_>>()?;
        struct_from(&names, columns, Some(records.iter().map(Option::is_some).collect::<NullBuffer>()), args.rows)
    }))
}

fn to_csv(mut call: Call) -> Result<Typed> {
    let (ty, layout) =
        (call.context.canonical(call.ty(0)), Layout::new(call.context, Options::of(&mut call, 1)?, true)?);
    if fields_of(&ty).is_none_or(|fields| {
        fields.iter().any(|field| {
            field.data_type().is_nested() || field.data_type().is_binary() || is_interval(field.data_type())
        })
    }) {
        return Err(Error::unsupported(
            "to_csv takes a struct whose fields have no parts and are no binaries or intervals",
        ));
    }
    Ok(call.kernel(vec![call.context.cast(call.arg(0), &ty)?], STRING, move |args| {
        let records = args.array(0)?;
        let columns =
            records.as_struct().columns().iter().map(|own| layout.leaves.write(own)).collect::<Result<Vec<_>>>()?;
        each_row::<Str, _>(args.rows, &STRING, |row| {
            Ok(records.is_valid(row).then(|| layout.join(columns.iter().map(|own| own.get(row)))))
        })
    }))
}

/// Works out the schema of lines of CSV or of JSON.
pub(crate) struct Inference {
    /// `None` for JSON.
    layout: Option<Layout>,
    columns: Vec<(String, Shape)>,
    object: Shape,
}

impl Inference {
    pub fn new(context: &Context, is_csv: bool, options: BTreeMap<String, String>) -> Result<Self> {
        let layout = is_csv.then(|| Layout::new(context, Options(options), false)).transpose()?;
        Ok(Self { layout, columns: Vec::new(), object: Shape::Object(BTreeMap::new()) })
    }

    /// A name that is missing or repeated gets the column's place.
    pub fn name_columns(&mut self, first: &str, is_header: bool) -> Result<()> {
        let names = self.layout.as_ref().ok_or_else(|| Error::internal("JSON has no header"))?.split(first);
        let is_repeated =
            |name: &str| names.iter().flatten().filter(|other| other.eq_ignore_ascii_case(name)).count() > 1;
        let name = |(place, name): (usize, &Option<String>)| match name.as_ref().filter(|_| is_header) {
            Some(name) if is_repeated(name) => format!("{name}{place}"),
            Some(name) => name.clone(),
            None => format!("_c{place}"),
        };
        self.columns = names.iter().enumerate().map(|own| (name(own), Shape::Null)).collect();
        Ok(())
    }

    pub fn add(&mut self, line: &str) -> Result<()> {
        let Some(layout) = &self.layout else {
            let shape = match json::shape_of(line) {
                _ if line.trim().is_empty() => Shape::Null,
                Some(Shape::Array(inner)) if matches!(*inner, Shape::Object(_) | Shape::Null) => *inner,
                Some(own @ Shape::Object(_)) => own,
                _ => {
                    return Err(Error::invalid(
                        "a line of the file is no object of JSON; declare the view's columns to read it as NULLs",
                    ));
                }
            };
            self.object = std::mem::take(&mut self.object).with(shape);
            return Ok(());
        };
        for ((_, shape), field) in
            self.columns.iter_mut().zip(layout.split(line)).filter(|((_, shape), _)| *shape != Shape::Mixed)
        {
            *shape = std::mem::take(shape)
                .with(field.map_or(Shape::Null, |text| Shape::Leaf(layout.leaves.infer(&text, true))));
        }
        Ok(())
    }

    pub fn schema(&self) -> String {
        match self.layout {
            Some(_) => {
                format!("STRUCT<{}>", print_fields(self.columns.iter().map(|(name, shape)| (name, shape)), false))
            }
            None => self.object.print(false),
        }
    }
}
