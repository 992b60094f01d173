//! What a terminal can show, and text made to fit it.

use std::io::{self, IsTerminal};

use anstyle::{AnsiColor, Style};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();
pub const CYAN: Style = AnsiColor::Cyan.on_default();
pub const MAGENTA: Style = AnsiColor::Magenta.on_default();

#[derive(Debug, Clone, Copy)]
pub struct Screen {
    /// In columns. A pipe or a file has no end.
    pub width: usize,
    pub is_terminal: bool,
    pub has_colour: bool,
}

impl Screen {
    pub const FILE: Self = Self { width: usize::MAX, is_terminal: false, has_colour: false };

    pub fn stdout() -> Self {
        Self::new(io::stdout().is_terminal(), terminal_size::terminal_size_of(io::stdout()))
    }

    pub fn stderr() -> Self {
        Self::new(io::stderr().is_terminal(), terminal_size::terminal_size_of(io::stderr()))
    }

    fn new(is_terminal: bool, size: Option<(terminal_size::Width, terminal_size::Height)>) -> Self {
        let is_unwanted = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
            || std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        let width = size.map_or(usize::MAX, |(width, _)| width.0.into());
        Self { width, is_terminal, has_colour: is_terminal && !is_unwanted }
    }

    pub fn paint(&self, style: Style, text: &str) -> String {
        if self.has_colour && !text.is_empty() { format!("{style}{text}{style:#}") } else { text.to_owned() }
    }
}

/// Spells out the characters that would move the cursor, or change the text around them.
pub fn escaped(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' | '\r' | '\t' | '\0' => shown.extend(character.escape_debug()),
            '\x01'..='\x1F' | '\x7F' => shown += &format!("\\x{:02x}", u32::from(character)),
            '\u{80}'..='\u{9F}' | '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}' => {
                shown.extend(character.escape_unicode())
            }
            _ => shown.push(character),
        }
    }
    shown
}

/// Spells out for a terminal what it would obey, other than tabs and line ends. A file or a pipe gets the bytes as they
/// are. Each write must be of whole characters.
pub struct Defanged<W> {
    pub output: W,
    pub is_terminal: bool,
}

impl<W: io::Write> io::Write for Defanged<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.is_terminal {
            return self.output.write(bytes);
        }
        for part in String::from_utf8_lossy(bytes).split_inclusive(['\n', '\t']) {
            let text = part.trim_end_matches(['\n', '\t']);
            write!(self.output, "{}{}", escaped(text), &part[text.len()..])?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}

pub fn width(text: &str) -> usize {
    text.width()
}

/// Ends in `…` if it was wider than `columns`.
pub fn cut(text: &str, columns: usize) -> String {
    if width(text) <= columns {
        return text.to_owned();
    }
    let mut used = 1;
    let fits = |grapheme: &&str| {
        used += width(grapheme);
        used <= columns
    };
    text.graphemes(true).take_while(fits).chain(["…"]).collect()
}

/// Exactly `columns` wide.
pub fn aligned(text: &str, columns: usize, is_right: bool) -> String {
    let text = cut(text, columns);
    let space = " ".repeat(columns.saturating_sub(width(&text)));
    if is_right { space + &text } else { text + &space }
}

/// Such as `1 row` or `1,024 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}
