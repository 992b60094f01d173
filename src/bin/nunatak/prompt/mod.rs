//! The prompt: a line editor with history, colours and completion.

mod complete;
mod edit;
mod highlight;

use std::borrow::Cow;
use std::io::{self, Write};
use std::path::PathBuf;

use etcetera::BaseStrategy;
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::{CmdKind, Highlighter};
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{ColorMode, CompletionType, Config, Context, Editor};

use self::complete::Names;
use crate::lexer::may_hold_secret;
use crate::screen::{BOLD, Screen, escaped};
use crate::script::Script;
use crate::shell::Shell;
use crate::signals::SIGINT;
use crate::stop::{Stop, note};

const HISTORY_ENTRIES: usize = 10_000;

struct Helper {
    names: Names,
    session: std::sync::Arc<nunatak::Session>,
    screen: Screen,
}

impl rustyline::Helper for Helper {}

impl Hinter for Helper {
    type Hint = String;
}

impl Validator for Helper {
    /// Enter starts a new line until the last statement has its semicolon.
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        let mut script = Script::new(None, self.session.dialect());
        script.push(context.input());
        Ok(if script.take_ended() { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Highlighter for Helper {
    fn highlight<'l>(&self, line: &'l str, _: usize) -> Cow<'l, str> {
        highlight::colour(line, self.screen).into()
    }

    /// A key can change the colour of all that follows it.
    fn highlight_char(&self, _: &str, _: usize, kind: CmdKind) -> bool {
        self.screen.has_colour && kind != CmdKind::MoveCursor
    }
}

impl Completer for Helper {
    type Candidate = String;

    fn complete(&self, line: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<String>)> {
        Ok(self.names.complete(line, cursor))
    }
}

/// `None` if NUNATAK_HISTORY is empty, or there is no home to keep it in.
fn history_file() -> Option<PathBuf> {
    match std::env::var_os("NUNATAK_HISTORY") {
        Some(path) => (!path.is_empty()).then(|| path.into()),
        None => {
            let folders = etcetera::choose_base_strategy().ok()?;
            Some(folders.state_dir().unwrap_or_else(|| folders.data_dir()).join("nunatak").join("history"))
        }
    }
}

fn editor(helper: Helper) -> rustyline::Result<Editor<Helper, FileHistory>> {
    let config = Config::builder()
        .max_history_size(HISTORY_ENTRIES)?
        .completion_type(CompletionType::List)
        .completion_show_all_if_ambiguous(true)
        .color_mode(if helper.screen.has_colour { ColorMode::Enabled } else { ColorMode::Disabled });
    let mut editor = Editor::with_config(config.build())?;
    editor.set_helper(Some(helper));
    Ok(editor)
}

impl Shell {
    pub async fn run_prompt(&mut self) -> Result<(), Stop> {
        let screen = Screen::stdout();
        let mut editor =
            editor(Helper { names: Names::new(&self.session), session: std::sync::Arc::clone(&self.session), screen })
                .map_err(io::Error::other)?;
        // A file that is there and can't be loaded is not ours to write over.
        let mut history = history_file().filter(|path| !path.exists() || editor.load_history(path).is_ok());
        writeln!(
            io::stdout(),
            "Nunatak {}. End statements with a semicolon; .help lists commands.",
            env!("CARGO_PKG_VERSION")
        )?;
        let mut script = Script::new(None, self.session.dialect());
        // What is being typed, what ran last, and what an editor has made of that.
        let (mut entry, mut last, mut edited) = (String::new(), String::new(), String::new());
        loop {
            let end = if self.session.is_in_transaction() { "*> " } else { "> " };
            let prompt =
                if entry.is_empty() { escaped(&self.session.namespace().join(".")) + end } else { String::new() };
            let styled = screen.paint(BOLD, &prompt);
            let initial = std::mem::take(&mut edited);
            let reading = tokio::task::spawn_blocking(move || {
                (editor.readline_with_initial(&(prompt, styled), (&initial, "")), editor)
            });
            tokio::pin!(reading);
            let read;
            (read, editor) = loop {
                match self.signals.unless_signalled(&mut reading).await {
                    // A second Ctrl-C, meant for the statement before.
                    Err(Stop::Signal(SIGINT)) => {}
                    other => break other?.map_err(io::Error::other)?,
                }
            };
            match read {
                Ok(line) => {
                    // The statement before may have changed the dialect.
                    if entry.is_empty() {
                        script = Script::new(None, self.session.dialect());
                    }
                    entry.extend([&line, "\n"]);
                    script.push(&(line + "\n"));
                    // Only a terminal that can't edit gives a statement line by line.
                    if !script.take_ended() {
                        continue;
                    }
                }
                Err(ReadlineError::Interrupted) => entry.clear(),
                Err(ReadlineError::Eof) => return Ok(()),
                Err(error) => return Err(io::Error::other(error).into()),
            }
            let text = std::mem::take(&mut entry);
            if text.trim().trim_end_matches(';').eq_ignore_ascii_case(".edit") {
                edited = edit::edited(&last)
                    .inspect_err(|error| Stop::because(error.to_string()).report())
                    .unwrap_or_default();
                continue;
            }
            if !text.trim().is_empty() && !text.trim_start().starts_with('.') {
                last.clone_from(&text);
            }
            if !may_hold_secret(&text)
                && editor.add_history_entry(text.trim()).unwrap_or(false)
                && let Some(path) = &history
            {
                let folder = path.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(ReadlineError::from);
                if let Err(error) = folder.and_then(|()| editor.append_history(path)) {
                    note(&format!("Warning: cannot keep the history in {}: {error}", path.display()));
                    history = None;
                }
            }
            match self.run_text(&text, None).await {
                Err(stop @ (Stop::Failed(..) | Stop::Signal(SIGINT))) => stop.report(),
                other => other?,
            }
        }
    }
}
