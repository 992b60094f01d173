//! Prints results.

mod lines;
mod profile;
mod table;
mod vertical;

use std::fmt;
use std::io::{self, Write};

use clap::ValueEnum;
use nunatak::datafusion::arrow::array::RecordBatch;
use nunatak::datafusion::arrow::datatypes::SchemaRef;

use self::lines::Lines;
use self::table::Table;
use self::vertical::Vertical;
use crate::screen::{Defanged, Screen};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Vertical,
    Csv,
    Tsv,
    Json,
    Ndjson,
    Markdown,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| f.write_str(value.get_name()))
    }
}

/// Prints one result, in constant memory unless a table must show every row.
pub enum Printer<W> {
    Table(Table, W),
    Vertical(Vertical<W>),
    Lines(Lines<Defanged<W>>),
}

impl<W: Write> Printer<W> {
    pub fn new(output: W, format: Format, schema: SchemaRef, screen: Screen, max_rows: usize) -> Self {
        match format {
            Format::Table => Self::Table(Table::new(schema, screen, max_rows), output),
            Format::Vertical => Self::Vertical(Vertical::new(output, &schema, screen)),
            _ => Self::Lines(Lines::new(Defanged { output, is_terminal: screen.is_terminal }, format, schema)),
        }
    }

    pub fn print(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let batch = &nunatak::display::printable(batch).map_err(unprintable)?;
        match self {
            _ if batch.num_rows() == 0 => Ok(()),
            Self::Table(table, _) => table.add(batch).map_err(unprintable),
            Self::Vertical(records) => records.print(batch),
            Self::Lines(lines) => lines.print(batch),
        }
    }

    pub fn finish(self) -> io::Result<()> {
        match self {
            Self::Table(table, mut output) => {
                table.lines().map_err(unprintable)?.iter().try_for_each(|line| writeln!(output, "{line}"))?;
                output.flush()
            }
            Self::Vertical(records) => records.finish(),
            Self::Lines(lines) => lines.finish(),
        }
    }
}

fn unprintable(error: impl fmt::Display) -> io::Error {
    io::Error::other(format!("cannot print a value: {error}"))
}
