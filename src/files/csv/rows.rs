//! A file's rows of data, without its title, header, blank rows and footer.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::layout::{self, FirstRow};
use super::record::{Dialect, Fault, Record};
use crate::error::{Result, excerpt};
use crate::files::Options;
use crate::files::text::{Input, Line};

/// A column as one file's header has it.
#[derive(Debug)]
pub(super) struct Heading {
    pub name: String,
    /// False if the header's cell is empty, and the name is made from the position.
    pub is_named: bool,
}

pub(super) struct Rows {
    pub input: Input,
    pub dialect: Dialect,
    pub headings: Arc<[Heading]>,
    pub header_line: Line,
    /// What to tell the user of how the first row was taken.
    pub notice: Option<String>,
    pub has_header: bool,
    /// The row that [`Rows::advance`] went to.
    pub record: Record,
    options: Arc<Options>,
    /// The fields that a row must have: all but unnamed ones at the end.
    width: usize,
    /// Read ahead, to tell the footer from the rows.
    ahead: VecDeque<Record>,
    /// In a file of one column, an empty line is how a NULL is written.
    keeps_blanks: bool,
    /// How many records lie above the header.
    titles: usize,
    is_past_header: bool,
    /// The line of the first row of delimiters alone that was left out between two others. It may be a row of NULLs.
    pub left_out: Option<u64>,
    /// That of one which no row has followed yet.
    last_empty: Option<u64>,
}

impl Rows {
    pub fn new(mut input: Input, options: &Arc<Options>) -> Result<Self> {
        let dialect = layout::dialect(&mut input, options)?;
        let finds_title = options.skip.is_none() && options.header.is_none();
        let titles = if finds_title { layout::title_records(&input, dialect) } else { 0 };
        let has_one_column = layout::has_one_column(&input, dialect);
        let (header_line, ahead) = (input.line().clone(), VecDeque::new());
        let mut rows = Self {
            input,
            dialect,
            headings: Arc::default(),
            header_line,
            notice: None,
            has_header: true,
            titles,
            is_past_header: options.header == Some(0),
            left_out: None,
            last_empty: None,
            keeps_blanks: has_one_column && options.header == Some(0),
            record: Record::default(),
            options: Arc::clone(options),
            width: 0,
            ahead,
        };
        rows.read_ahead(titles + 1)?;
        if let Some((title, header)) =
            titles.checked_sub(1).and_then(|last| rows.ahead.get(last).zip(rows.ahead.get(titles)))
            && layout::may_be_header(&rows.input, dialect, title, header)
        {
            let advice =
                format!("set skip => {} if it is a title, or header => true if line 1 is the header", title.line);
            return Err(Line { number: title.line, ..rows.header_line }
                .error(format!("this line has fewer cells than the rows below; {advice}")));
        }
        rows.ahead.drain(..titles.min(rows.ahead.len()));
        rows.keeps_blanks = has_one_column;
        rows.read_ahead(2)?;
        let Some(header) = rows.ahead.front() else { return Ok(rows) };
        rows.header_line.number = header.line;
        let mut header_rows = options.header.unwrap_or(1);
        let like_value = |cell| format!("'{}' looks like a value, not a column's name", excerpt(cell));
        match options.header.map_or_else(|| layout::first_row(header, rows.ahead.get(1)), |_| FirstRow::Names) {
            FirstRow::Names => {}
            FirstRow::NumberedNames(cell) => {
                rows.notice = Some(format!(
                    "{}, but others there are names; set header => false if this is a row of data",
                    like_value(cell)
                ));
            }
            FirstRow::Values(cell) if titles == 0 => {
                header_rows = 0;
                rows.notice = Some(format!(
                    "{}, so the line is read as data; set header => true if it is the header",
                    like_value(cell)
                ));
            }
            FirstRow::Values(cell) | FirstRow::Either(cell) => {
                return Err(rows.header_line.error(format!(
                    "{}; set header => false if there is no header, header => true if this is it, and skip => N for \
                     any lines above the header",
                    like_value(cell)
                )));
            }
        }
        rows.has_header = header_rows > 0;
        if rows.has_header && header.cells().any(|name| name.contains('\0')) {
            return Err(rows
                .header_line
                .error("a column's name cannot hold a NUL character; check the option encoding"));
        }
        rows.headings = match header_rows {
            0 if options.header.is_some() && options.columns.len() == header.len() => {
                headings(options.columns.iter().map(|column| column.name.clone()))
            }
            0 => headings((1..=header.len()).map(|position| format!("column{position}"))),
            _ => headings(header.cells().map(str::to_owned)),
        };
        rows.width = rows.headings.iter().rposition(|heading| heading.is_named).map_or(0, |last| last + 1);
        rows.read_ahead(header_rows)?;
        rows.ahead.drain(..header_rows.min(rows.ahead.len()));
        Ok(rows)
    }

    fn read_ahead(&mut self, records: usize) -> Result<()> {
        while self.ahead.len() < records && !(self.input.is_whole() && self.input.rest().is_empty()) {
            // The last row's buffers serve again.
            let record = &mut self.record;
            record.line = self.input.line().number;
            match self.dialect.split(self.input.rest(), self.input.is_whole(), record) {
                Ok(Some(length)) => {
                    self.input.advance(length);
                    let is_of_nulls = record.is_blank() && record.len() > 1 && self.is_past_header;
                    if !record.is_blank()
                        || (self.keeps_blanks && length > 0)
                        || (is_of_nulls && self.options.keeps_empty_rows)
                    {
                        self.left_out = self.left_out.or(self.last_empty.take());
                        self.ahead.push_back(std::mem::take(record));
                        self.is_past_header |= self.ahead.len() > self.titles;
                    } else if is_of_nulls {
                        self.last_empty.get_or_insert(record.line);
                    }
                }
                Ok(None) => self.input.fill()?,
                Err(Fault(offset, cause)) => return Err(self.input.line_at(offset).error(cause)),
            }
        }
        Ok(())
    }

    /// Cuts off up to `most` of the next rows, for another thread to read. `None` if the next one must be read here.
    pub fn cut(&mut self, most: usize) -> Result<Option<Self>> {
        if !self.ahead.is_empty() || self.options.footer.is_some_and(|rows| rows > 0) {
            return Ok(None);
        }
        Ok(self.input.cut(|text| self.dialect.whole_records(text, most))?.map(|input| Self {
            input,
            headings: Arc::clone(&self.headings),
            header_line: self.header_line.clone(),
            notice: None,
            record: Record::default(),
            options: Arc::clone(&self.options),
            ahead: VecDeque::new(),
            ..*self
        }))
    }

    /// Goes to the next row. Returns false at the end.
    pub fn advance(&mut self) -> Result<bool> {
        let footer = self.options.footer.unwrap_or(0);
        self.read_ahead(footer.saturating_add(1))?;
        let Some(record) = (self.ahead.len() > footer).then(|| self.ahead.pop_front()).flatten() else {
            return Ok(false);
        };
        self.record = record;
        let (fields, header) = (self.record.len(), self.header_line.number);
        let is_extra = |index| self.record.get(index).is_some_and(|text| !text.trim().is_empty());
        let advice = if (self.headings.len()..fields).any(is_extra) {
            "put quotes round a value that holds the delimiter, or set delimiter => or skip => N if that is not the header"
        } else if fields < self.width && !self.options.null_padding {
            "set footer => N for rows below the data, or null_padding => true for NULL in the missing fields"
        } else {
            return Ok(true);
        };
        let (delimiter, wanted) = (char::from(self.dialect.delimiter), self.width);
        Err(self.line().error(format!(
            "{delimiter:?} parts this row into {fields} fields and line {header} into {wanted}; {advice}"
        )))
    }

    pub fn line(&self) -> Line {
        Line { number: self.record.line, ..self.header_line.clone() }
    }

    /// `None` for NULL.
    pub fn value(&self, index: usize) -> Option<&str> {
        self.record.get(index).filter(|text| !self.options.nulls.iter().any(|null| null == text))
    }
}

/// Names differ in more than case, since unquoted ones match in any.
fn headings(names: impl Iterator<Item = String>) -> Arc<[Heading]> {
    // With the last number that was put after each.
    let mut taken = HashMap::<String, usize>::new();
    let heading = |(written, position): (String, usize)| {
        let is_named = !written.is_empty();
        let base = if is_named { written } else { format!("column{position}") };
        let (mut name, key) = (base.clone(), base.to_lowercase());
        let mut repeat = taken.get(&key).copied().unwrap_or(1);
        while taken.contains_key(&name.to_lowercase()) {
            repeat += 1;
            name = format!("{base}_{repeat}");
        }
        taken.extend([(name.to_lowercase(), 1), (key, repeat)]);
        Heading { name, is_named }
    };
    names.zip(1..).map(heading).collect()
}
