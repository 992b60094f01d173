//! The options of `read_csv`, `read_json` and `read_parquet`.

use encoding_rs::Encoding;

use super::text::Mark;
use super::text::Moment;
use crate::error::{Context, Error, Result};
use crate::table::Field;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    Parquet,
    Csv,
    Json,
}

impl Format {
    pub const ALL: [Self; 3] = [Self::Parquet, Self::Csv, Self::Json];

    pub fn function(self) -> &'static str {
        match self {
            Self::Parquet => "read_parquet",
            Self::Csv => "read_csv",
            Self::Json => "read_json",
        }
    }

    fn option_names(self) -> &'static [&'static str] {
        match self {
            Self::Parquet => &["columns"],
            Self::Json => &["columns", "encoding", "skip", "full_scan"],
            Self::Csv => &[
                "columns",
                "date_format",
                "decimal_separator",
                "delimiter",
                "encoding",
                "escape",
                "footer",
                "full_scan",
                "header",
                "null",
                "keep_empty_rows",
                "null_padding",
                "quote",
                "skip",
                "trim",
            ],
        }
    }
}

/// An option's value.
#[derive(Debug)]
pub(crate) enum Argument {
    Text(String),
    Texts(Vec<String>),
    Number(i64),
    Flag(bool),
    Columns(Vec<Field>),
}

/// `None` leaves a matter to the file.
#[derive(Debug, Clone, Default)]
pub(crate) struct Options {
    pub(super) format: Option<Format>,
    pub(super) columns: Vec<Field>,
    pub(super) encoding: Option<&'static Encoding>,
    pub(super) full_scan: bool,
    /// Lines above the header.
    pub(super) skip: Option<usize>,
    /// Rows of header. The first has the names.
    pub(super) header: Option<usize>,
    pub(super) footer: Option<usize>,
    pub(super) delimiter: Option<u8>,
    /// `Some(None)` turns quoting off.
    pub(super) quote: Option<Option<u8>>,
    pub(super) escape: Option<u8>,
    pub(super) keeps_spaces: bool,
    pub(super) keeps_empty_rows: bool,
    pub(super) null_padding: bool,
    pub(super) nulls: Vec<String>,
    pub(super) mark: Option<Mark>,
    pub(super) date_format: Option<String>,
}

impl Options {
    pub fn new(format: Format, arguments: Vec<(String, Argument)>) -> Result<Self> {
        let mut options = Self { format: Some(format), ..Self::default() };
        let mut given = Vec::new();
        for (written, value) in arguments {
            let names = format.option_names();
            let lower = written.to_ascii_lowercase();
            // DuckDB's spellings.
            let name = match lower.as_str() {
                "delim" | "sep" => "delimiter",
                "dateformat" => "date_format",
                "nullstr" => "null",
                "types" => "columns",
                name => name,
            };
            let Some(name) = names.iter().find(|known| **known == name) else {
                let error = Error::invalid(format!("{} has no option {written}", format.function()));
                return Err(error.suggesting(&written, names));
            };
            if given.contains(name) {
                return Err(Error::invalid(format!("the option {name} is given twice")));
            }
            given.push(name);
            options.set(name, value).context(|| format!("option {name}")).map_err(|error| error.about(&written))?;
        }
        Ok(options)
    }

    fn set(&mut self, name: &str, value: Argument) -> Result<()> {
        use Argument::*;
        let count = |number: i64| usize::try_from(number).map_err(|_| Error::invalid("it cannot be negative"));
        match (name, value) {
            ("columns", Columns(columns)) => self.columns = columns,
            ("encoding", Text(label)) => self.encoding = Some(encoding(&label)?),
            ("full_scan", Flag(is_on)) => self.full_scan = is_on,
            ("skip", Number(lines)) => self.skip = Some(count(lines)?),
            ("header", Flag(has_header)) => self.header = Some(has_header.into()),
            ("header", Number(rows)) => self.header = Some(count(rows)?),
            ("footer", Number(rows)) => self.footer = Some(count(rows)?),
            ("delimiter", Text(text)) => self.delimiter = Some(character(&text)?),
            ("quote", Text(text)) => self.quote = Some((!text.is_empty()).then(|| character(&text)).transpose()?),
            ("escape", Text(text)) => self.escape = Some(character(&text)?),
            ("trim", Flag(trims)) => self.keeps_spaces = !trims,
            ("keep_empty_rows", Flag(is_on)) => self.keeps_empty_rows = is_on,
            ("null_padding", Flag(is_on)) => self.null_padding = is_on,
            ("null", Text(text)) => self.nulls = vec![text],
            ("null", Texts(texts)) => self.nulls = texts,
            ("decimal_separator", Text(text)) if text == "." => self.mark = Some(Mark::Point),
            ("decimal_separator", Text(text)) if text == "," => self.mark = Some(Mark::Comma),
            ("date_format", Text(format)) if Moment::is_whole_format(&format) => {
                self.date_format = Some(format);
            }
            _ => {
                return Err(Error::invalid(match name {
                    "skip" | "footer" => "expected a number",
                    "header" => "expected true, false or a number of rows",
                    "full_scan" | "trim" | "null_padding" | "keep_empty_rows" => "expected true or false",
                    "decimal_separator" => "expected '.' or ','",
                    "date_format" => {
                        "expected a strftime format such as '%d/%m/%Y'; a time needs %H:%M or %I:%M %p, and a zone %z"
                    }
                    _ => "expected text in single quotes",
                }));
            }
        }
        Ok(())
    }

    /// The column of this name, in any case, that `columns` gives a type.
    pub(super) fn declared(&self, name: &str) -> Option<&Field> {
        let exact = self.columns.iter().find(|column| column.name == name);
        exact.or_else(|| self.columns.iter().find(|column| column.name.to_lowercase() == name.to_lowercase()))
    }

    /// A misspelt name in `columns` would otherwise do nothing.
    pub(super) fn check_declared<'a>(&self, names: impl Iterator<Item = &'a str> + Clone) -> Result<()> {
        let used: std::collections::HashSet<_> =
            names.clone().filter_map(|name| Some(&self.declared(name)?.name)).collect();
        let is_used = |column: &&Field| used.contains(&column.name);
        match self.columns.iter().find(|column| !is_used(column)) {
            Some(Field { name, .. }) => {
                Err(Error::not_found(format!("the option columns names {name}, and the file has no such column"))
                    .suggesting(name, names))
            }
            None => Ok(()),
        }
    }
}

fn encoding(label: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        Error::invalid(format!("unknown encoding '{label}'; use one such as 'windows-1252', 'shift_jis' or 'utf-16le'"))
    })
}

fn character(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"\\t" => Ok(b'\t'),
        [byte] if !b"\r\n".contains(byte) => Ok(*byte),
        _ => Err(Error::invalid("expected one ASCII character, or '\\t' for a tab")),
    }
}
