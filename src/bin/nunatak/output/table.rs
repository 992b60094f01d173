//! A result as a box that fits the screen.

use std::collections::VecDeque;

use anstyle::Style;
use indicatif::HumanCount;
use nunatak::Result;
use nunatak::datafusion::arrow::array::RecordBatch;
use nunatak::datafusion::arrow::datatypes::SchemaRef;
use nunatak::display::type_name;

use super::profile;
use crate::query::{Row, cells};
use crate::screen::{BOLD, DIM, PLAIN, Screen, aligned, counted, escaped, width};

/// Text is cut down to this width before a column is left out.
const MIN_TEXT_WIDTH: usize = 12;
/// A column's two spaces and its right border.
const FRAME: usize = 3;

pub struct Table {
    schema: SchemaRef,
    screen: Screen,
    max_rows: usize,
    rows: usize,
    first: Vec<Row>,
    /// The last rows so far, after those in `first`.
    last: VecDeque<RecordBatch>,
}

struct Column {
    /// The name, the type and the values.
    cells: Vec<(String, Style)>,
    is_number: bool,
    /// The width that it can do with. A number or a date is never cut.
    least: usize,
    full: usize,
}

impl Table {
    pub fn new(schema: SchemaRef, screen: Screen, max_rows: usize) -> Self {
        Self { schema, screen, max_rows, rows: 0, first: Vec::new(), last: VecDeque::new() }
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        self.rows += batch.num_rows();
        let wanted = (self.max_rows.div_ceil(2) - self.first.len()).min(batch.num_rows());
        self.first.extend(cells(&batch.slice(0, wanted))?);
        self.last.extend((wanted < batch.num_rows()).then(|| batch.slice(wanted, batch.num_rows() - wanted)));
        let mut excess = self.last.iter().map(RecordBatch::num_rows).sum::<usize>().saturating_sub(self.max_rows / 2);
        while excess > 0
            && let Some(oldest) = self.last.pop_front()
        {
            if oldest.num_rows() > excess {
                self.last.push_front(oldest.slice(excess, oldest.num_rows() - excess));
            }
            excess = excess.saturating_sub(oldest.num_rows());
        }
        Ok(())
    }

    pub fn lines(self) -> Result<Vec<String>> {
        let last = self.last.iter().map(cells).collect::<Result<Vec<_>>>()?.concat();
        let rows = || self.first.iter().chain(&last);
        if self.schema.fields().iter().map(|field| field.name()).eq(["plan_type", "plan"]) {
            return Ok(rows().flat_map(|row| self.plan_lines(row)).collect());
        }
        let is_cut = self.rows > self.max_rows;
        let column = |index: usize| {
            let field = self.schema.field(index);
            let lines = |text: &str| text.split('\n').map(escaped).collect::<Vec<_>>().join("↵\n");
            let value = |row: &Row| row[index].as_deref().map_or(("NULL".to_owned(), DIM), |text| (lines(text), PLAIN));
            let mut cells = vec![(escaped(field.name()), BOLD), (escaped(&type_name(field.data_type())), DIM)];
            cells.extend(
                self.first.iter().map(value).chain(is_cut.then(|| ("⋮".to_owned(), DIM))).chain(last.iter().map(value)),
            );
            let widest = |cells: &[(String, Style)]| {
                cells.iter().flat_map(|(text, _)| text.split('\n')).map(width).max().unwrap_or(0)
            };
            let (full, is_number) = (widest(&cells), field.data_type().is_numeric());
            let rigid = if is_number || field.data_type().is_temporal() { widest(&cells[2..]) } else { 0 };
            Column { least: full.min(MIN_TEXT_WIDTH).max(rigid), full, is_number, cells }
        };
        let all: Vec<_> = (0..self.schema.fields().len()).map(column).collect();
        let (total, room) = (all.len(), self.screen.width.saturating_sub(1));
        let (columns, shown) = choose(all, room);
        let mut lines = self.draw(&columns, &widths(&columns, room));

        let mut counts = counted(self.rows as u64, "row");
        if is_cut {
            counts += &format!(" ({} shown)", HumanCount(self.max_rows as u64));
        }
        if shown < total {
            counts += &format!(", {} ({shown} shown)", counted(total as u64, "column"));
        }
        lines.extend((self.rows != 1 || shown < total).then(|| self.screen.paint(DIM, &counts)));
        Ok(lines)
    }

    /// EXPLAIN's text is read whole, and a box would only be in its way.
    fn plan_lines(&self, row: &Row) -> Vec<String> {
        let text = |index: usize| row[index].as_deref().unwrap_or_default();
        let mut lines = Vec::new();
        if text(0) == "Plan with Metrics" {
            lines = profile::lines(text(1));
            lines[0] = self.screen.paint(BOLD, &lines[0]);
            lines.push(String::new());
        }
        lines.push(self.screen.paint(BOLD, &escaped(text(0))));
        lines.extend(text(1).lines().map(escaped));
        lines
    }

    fn draw(&self, columns: &[Column], widths: &[usize]) -> Vec<String> {
        let rule = |[left, middle, right]: [&str; 3]| {
            let parts: Vec<_> = widths.iter().map(|width| "─".repeat(width + 2)).collect();
            self.screen.paint(DIM, &format!("{left}{}{right}", parts.join(middle)))
        };
        let border = self.screen.paint(DIM, "│");
        // A row is as high as the value with the most lines.
        let row = |index: usize| {
            let values: Vec<Vec<_>> =
                columns.iter().map(|column| column.cells[index].0.split('\n').collect()).collect();
            let line = |place: usize| {
                let cell = |((column, width), lines): ((&Column, &usize), &Vec<&str>)| {
                    let text = aligned(lines.get(place).unwrap_or(&""), *width, column.is_number);
                    format!(" {} {border}", self.screen.paint(column.cells[index].1, &text))
                };
                border.clone() + &columns.iter().zip(widths).zip(&values).map(cell).collect::<String>()
            };
            (0..values.iter().map(Vec::len).max().unwrap_or(1)).map(line).collect::<Vec<_>>().join("\n")
        };
        let height = columns.first().map_or(0, |column| column.cells.len());
        let mut lines = vec![rule(["┌", "┬", "┐"]), row(0), row(1)];
        lines.extend((height > 2).then(|| rule(["├", "┼", "┤"])));
        lines.extend((2..height).map(row).chain([rule(["└", "┴", "┘"])]));
        lines
    }
}

/// The columns that fit, from both ends, with a `…` for the others; and how many those are.
fn choose(mut columns: Vec<Column>, room: usize) -> (Vec<Column>, usize) {
    let total = columns.len();
    if total == 1 || columns.iter().map(|column| column.least + FRAME).sum::<usize>() <= room {
        return (columns, total);
    }
    let (mut left, mut right, mut used) = (1, 0, columns[0].least + FRAME + 1 + FRAME);
    loop {
        let next = if right < left { total - 1 - right } else { left };
        used += columns[next].least + FRAME;
        if left + right + 1 >= total || used > room {
            break;
        }
        *(if right < left { &mut right } else { &mut left }) += 1;
    }
    let gap =
        Column { cells: vec![("…".to_owned(), DIM); columns[0].cells.len()], is_number: false, least: 1, full: 1 };
    columns.splice(left..total - right, [gap]);
    (columns, left + right)
}

/// Shares the room that is left among the columns that are cut, the narrowest first.
fn widths(columns: &[Column], room: usize) -> Vec<usize> {
    let under = |cap: usize| columns.iter().map(move |column| cap.clamp(column.least, column.full));
    let room = room.saturating_sub(columns.len() * FRAME);
    let widest = columns.iter().map(|column| column.full).max().unwrap_or(0).min(room);
    let cap = (0..=widest).rev().find(|cap| under(*cap).sum::<usize>() <= room);
    let mut widths: Vec<_> = under(cap.unwrap_or(0)).collect();
    // On a screen too narrow even for one column.
    let excess = widths.iter().sum::<usize>().saturating_sub(room);
    widths[0] = widths[0].saturating_sub(excess).max(1);
    widths
}
