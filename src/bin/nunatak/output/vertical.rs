//! A line for each value, for rows that are too wide for a table.

use std::io::{self, Write};

use nunatak::datafusion::arrow::array::RecordBatch;
use nunatak::datafusion::arrow::datatypes::SchemaRef;

use super::unprintable;
use crate::query::cells;
use crate::screen::{BOLD, DIM, PLAIN, Screen, aligned, counted, escaped, width};

pub struct Vertical<W> {
    output: W,
    screen: Screen,
    names: Vec<String>,
    name_width: usize,
    rows: u64,
}

impl<W: Write> Vertical<W> {
    pub fn new(output: W, schema: &SchemaRef, screen: Screen) -> Self {
        let names: Vec<_> = schema.fields().iter().map(|field| escaped(field.name())).collect();
        Self { output, screen, name_width: names.iter().map(|name| width(name)).max().unwrap_or(0), names, rows: 0 }
    }

    pub fn print(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let (screen, border) = (self.screen, self.screen.paint(DIM, "│"));
        for row in cells(batch).map_err(unprintable)? {
            self.rows += 1;
            writeln!(self.output, "{}", screen.paint(DIM, &format!("── row {} ──", self.rows)))?;
            for (name, value) in self.names.iter().zip(&row) {
                let (text, style) = value.as_deref().map_or(("NULL", DIM), |text| (text, PLAIN));
                for (index, line) in text.split('\n').enumerate() {
                    let name = screen.paint(BOLD, &aligned(if index == 0 { name } else { "" }, self.name_width, false));
                    writeln!(self.output, "{name} {border} {}", screen.paint(style, &escaped(line)))?;
                }
            }
        }
        self.output.flush()
    }

    pub fn finish(mut self) -> io::Result<()> {
        if self.rows == 0 {
            writeln!(self.output, "{}", self.screen.paint(DIM, &counted(0, "row")))?;
        }
        self.output.flush()
    }
}
