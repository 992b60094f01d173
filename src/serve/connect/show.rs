//! The text of `DataFrame.show`, and the table that a notebook gets.

use unicode_width::UnicodeWidthChar;

const MIN_WIDTH: usize = 3;

/// The first rows of a DataFrame, as text.
pub(super) struct Cells {
    pub names: Vec<String>,
    pub rows: Vec<Vec<String>>,
    pub has_more: bool,
}

/// So that a value stays on its line.
pub(super) fn escaped(text: &str) -> String {
    let marks = [
        ('\n', "\\n"),
        ('\r', "\\r"),
        ('\t', "\\t"),
        ('\x0c', "\\f"),
        ('\x08', "\\b"),
        ('\x0b', "\\v"),
        ('\x07', "\\a"),
    ];
    marks.into_iter().fold(text.to_owned(), |text, (mark, written)| text.replace(mark, written))
}

/// A `limit` of 0 means none.
pub(super) fn truncated(text: String, limit: usize) -> String {
    match limit {
        _ if limit == 0 || text.chars().count() <= limit => text,
        ..4 => text.chars().take(limit).collect(),
        _ => text.chars().take(limit - 3).chain("...".chars()).collect(),
    }
}

fn width_of(text: &str) -> usize {
    text.chars().map(|own| own.width().unwrap_or(1).max(1)).sum()
}

fn widest<'t>(texts: impl IntoIterator<Item = &'t String>) -> usize {
    texts.into_iter().map(|text| width_of(text)).fold(MIN_WIDTH, usize::max)
}

fn padded(text: &str, width: usize, is_right_aligned: bool) -> String {
    let spaces = " ".repeat(width.saturating_sub(width_of(text)));
    if is_right_aligned { spaces + text } else { text.to_owned() + &spaces }
}

impl Cells {
    fn footer(&self) -> String {
        match self.rows.len() {
            _ if !self.has_more => String::new(),
            1 => "only showing top 1 row".to_owned(),
            count => format!("only showing top {count} rows"),
        }
    }

    pub fn table(&self, is_right_aligned: bool) -> String {
        let all = || [&self.names].into_iter().chain(&self.rows);
        let widths: Vec<_> = (0..self.names.len()).map(|place| widest(all().map(|row| &row[place]))).collect();
        let rule = format!("+{}+\n", widths.iter().map(|width| "-".repeat(*width)).collect::<Vec<_>>().join("+"));
        let line = |row: &Vec<String>| {
            let cells: Vec<_> =
                row.iter().zip(&widths).map(|(text, width)| padded(text, *width, is_right_aligned)).collect();
            format!("|{}|\n", cells.join("|"))
        };
        format!(
            "{rule}{}{rule}{}{rule}{}",
            line(&self.names),
            self.rows.iter().map(line).collect::<String>(),
            self.footer()
        )
    }

    pub fn records(&self) -> String {
        let (name_width, value_width) = (widest(&self.names), widest(self.rows.iter().flatten()));
        let mut text = if self.rows.is_empty() { "(0 rows)".to_owned() } else { String::new() };
        for (number, row) in self.rows.iter().enumerate() {
            let title = format!("-RECORD {number}");
            text += &format!("{title}{}\n", "-".repeat((name_width + value_width + 5).saturating_sub(title.len())));
            for (name, value) in self.names.iter().zip(row) {
                text += &format!(" {} | {} \n", padded(name, name_width, false), padded(value, value_width, false));
            }
        }
        text + &self.footer()
    }

    pub fn html(&self) -> String {
        let line = |tag: &str, row: &Vec<String>| {
            let as_text = |cell: &String| {
                cell.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
            };
            format!(
                "<tr>{}</tr>\n",
                row.iter().map(|cell| format!("<{tag}>{}</{tag}>", as_text(cell))).collect::<String>()
            )
        };
        let (rows, end) =
            (self.rows.iter().map(|row| line("td", row)).collect::<String>(), if self.has_more { "\n" } else { "" });
        format!("<table border='1'>\n{}{rows}</table>\n{}{end}", line("th", &self.names), self.footer())
    }
}
