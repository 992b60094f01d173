//! Why the shell stops early, and how it says so.

use std::io::{self, Write};

use nunatak::{Error, ErrorClass, ErrorKind};

use crate::lexer;
use crate::screen::{self, CYAN, RED, Screen, escaped};
use crate::script::Step;

pub enum Stop {
    /// With the step that failed, once that is known.
    Failed(Error, Option<Box<Step>>),
    Signal(u8),
    /// Whoever reads the output has had enough.
    ClosedPipe,
    Quit,
    /// They have been shown.
    FailedTests,
}

/// Writes a line to standard error, which may be closed.
pub fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

impl Stop {
    pub fn because(cause: impl Into<String>) -> Self {
        io::Error::other(cause.into()).into()
    }

    /// A step of a file that `.read` runs is nearer to the fault than the `.read`.
    pub fn in_step(self, step: Step) -> Self {
        match self {
            Self::Failed(error, None) => Self::Failed(error, Some(Box::new(step))),
            other => other,
        }
    }

    pub fn report(&self) {
        let Self::Failed(error, step) = self else { return };
        let screen = Screen::stderr();
        let message: Vec<_> =
            error.message().trim_end().split('\n').map(|line| escaped(&line.replace('\t', "  "))).collect();
        note(&format!("{} {}", screen.paint(RED.bold(), "Error:"), message.join("\n")));
        step.iter().filter_map(|step| excerpt(error, step, screen)).for_each(|lines| note(&lines));
    }

    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Failed(error, _) if error.kind() == ErrorKind::Conflict => 3,
            Self::Failed(error, _) if error.kind() == ErrorKind::CommitUnknown => 4,
            Self::Failed(..) | Self::FailedTests => 1,
            Self::Signal(number) => 128 + number,
            // As if by SIGPIPE. Not 0, since later statements of a script have not run.
            Self::ClosedPipe => 141,
            Self::Quit => 0,
        }
    }
}

/// The line at fault with a mark under the place. Without a place, a script's statement by its first line.
fn excerpt(error: &Error, step: &Step, screen: Screen) -> Option<String> {
    let text = &step.text;
    let offset = |line: u64, column: u64| {
        let start: usize = text.split_inclusive('\n').take(line.saturating_sub(1) as usize).map(str::len).sum();
        start + text[start..].chars().take(column.saturating_sub(1) as usize).map(char::len_utf8).sum::<usize>()
    };
    let place = match error.span().filter(|_| !step.is_command) {
        Some(span) if span.start == span.end => {
            let start = offset(span.start.line, span.start.column);
            Some(start..start + lexer::first_token(&text[start..]).map_or(0, |token| token.end))
        }
        Some(span) => Some(offset(span.start.line, span.start.column)..offset(span.end.line, span.end.column)),
        // Only a statement that ends too early has a syntax error with no place.
        None => (error.class() == ErrorClass::Syntax && !step.is_command).then_some(text.len()..text.len()),
    };
    if place.is_none() && step.file.is_none() {
        return None;
    }
    let start = place.clone().or_else(|| lexer::first_token(text)).map_or(0, |place| place.start);
    let number = step.line + text[..start].matches('\n').count() as u64;
    let before = text[..start]
        .rsplit_once('\n')
        .map_or_else(|| step.before.clone() + &text[..start], |(_, last)| last.to_owned());
    let after = text[start..].lines().next().unwrap_or_default();
    let marked = place.as_ref().map(|place| after.get(..place.len()).unwrap_or(after));

    let gutter = " ".repeat(number.to_string().len());
    let room = screen.width.min(200).saturating_sub(gutter.len() + 3).max(20);
    let shown = |text: &str| escaped(&text.replace('\t', " "));
    let (mut left, right) = (shown(&before), shown(after));
    let left_room = room.saturating_sub(screen::width(&right)).max(room / 2);
    if screen::width(&left) > left_room {
        left = screen::cut(&left.chars().rev().collect::<String>(), left_room).chars().rev().collect();
    }
    let (indent, bar) = (screen::width(&left), screen.paint(CYAN, "|"));
    let right = screen::cut(&right, room.saturating_sub(indent));
    let mut lines = Vec::new();
    if let Some(file) = &step.file {
        let column = marked.map(|_| format!(":{}", before.chars().count() + 1)).unwrap_or_default();
        lines.push(format!("{gutter}{} {}:{number}{column}", screen.paint(CYAN, "-->"), escaped(file)));
    }
    if lexer::may_hold_secret(&(step.before.clone() + text)) {
        return lines.pop();
    }
    lines.push(format!("{} {bar} {left}{right}", screen.paint(CYAN, &number.to_string())));
    if let Some(marked) = marked {
        let marks = "^".repeat(screen::width(&shown(marked)).min(screen::width(&right)).max(1));
        lines.push(format!("{gutter} {bar} {}{}", " ".repeat(indent), screen.paint(RED.bold(), &marks)));
    }
    Some(lines.join("\n"))
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error, None)
    }
}

impl From<nunatak::datafusion::error::DataFusionError> for Stop {
    fn from(error: nunatak::datafusion::error::DataFusionError) -> Self {
        Error::from(error).into()
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe { Self::ClosedPipe } else { Error::from(error).into() }
    }
}
