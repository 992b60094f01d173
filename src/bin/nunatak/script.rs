//! Cuts input into statements and dot commands, and remembers where each began.

use std::collections::VecDeque;
use std::sync::Arc;

use nunatak::Dialect;
use nunatak::script::Splitter;

/// A statement or a dot command.
#[derive(Debug, Clone)]
pub struct Step {
    pub text: String,
    pub is_command: bool,
    /// `None` for text that was typed or given as an argument.
    pub file: Option<Arc<str>>,
    pub line: u64,
    /// What precedes it on its first line.
    pub before: String,
}

#[derive(Debug, Default)]
pub struct Script {
    file: Option<Arc<str>>,
    pending: String,
    splitter: Splitter,
    /// The lines that have ended before `pending`, and the start of the next.
    lines: u64,
    before: String,
    pub steps: VecDeque<Step>,
}

fn is_command(line: &str) -> bool {
    line.trim_start().strip_prefix('.').is_some_and(|name| name.starts_with(|first: char| first.is_ascii_alphabetic()))
}

impl Script {
    pub fn new(file: Option<&str>, dialect: Dialect) -> Self {
        Self { file: file.map(Into::into), splitter: Splitter::new(dialect), ..Self::default() }
    }

    /// Adds whole lines.
    pub fn push(&mut self, text: &str) {
        let is_start = self.lines == 0 && self.pending.is_empty();
        for line in text.strip_prefix('\u{FEFF}').filter(|_| is_start).unwrap_or(text).split_inclusive('\n') {
            // Inside a statement, such a line goes on with a dotted name.
            if is_command(line) && self.take_ended() {
                self.add_step(line.trim(), true);
                self.pass(line);
            } else {
                self.pending += line;
            }
        }
    }

    /// Makes steps of the statements that have their semicolon. Returns whether that was all.
    pub fn take_ended(&mut self) -> bool {
        let mut pending = std::mem::take(&mut self.pending);
        let (statements, rest) = self.splitter.split(&pending);
        let offset = |part: &str| part.as_ptr().addr() - pending.as_ptr().addr();
        let mut passed = 0;
        for statement in statements {
            self.pass(&pending[passed..offset(statement)]);
            passed = offset(statement);
            self.add_step(statement, false);
        }
        let used = rest.map_or(pending.len(), offset);
        self.pass(&pending[passed..used]);
        pending.drain(..used);
        self.pending = pending;
        self.pending.is_empty()
    }

    /// The last statement needs no semicolon.
    pub fn finish(&mut self) {
        if !self.take_ended() {
            let last = std::mem::take(&mut self.pending);
            self.add_step(last.trim_end(), false);
        }
    }

    fn add_step(&mut self, text: &str, is_command: bool) {
        // A whole script may be on one line.
        let before = self.before[self.before.ceil_char_boundary(self.before.len().saturating_sub(1000))..].to_owned();
        self.steps.push_back(Step {
            text: text.to_owned(),
            is_command,
            file: self.file.clone(),
            line: self.lines + 1,
            before,
        });
    }

    fn pass(&mut self, text: &str) {
        self.lines += text.matches('\n').count() as u64;
        match text.rsplit_once('\n') {
            Some((_, last)) => last.clone_into(&mut self.before),
            None => self.before += text,
        }
    }
}
