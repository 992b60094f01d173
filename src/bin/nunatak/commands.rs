//! Dot commands.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use clap::ValueEnum;
use nunatak::script::nearest;

use crate::output::Format;
use crate::screen::{BOLD, Screen, aligned, escaped};
use crate::shell::Shell;
use crate::stop::Stop;
use crate::{pictures, query};

/// Each with its argument and what it does.
pub const COMMANDS: [(&str, &str, &str); 12] = [
    (".edit", "", "At the prompt, open the last statement in your editor"),
    (".help", "", "Show this"),
    (".history", "TABLE", "Draw a table's snapshots, branches and tags"),
    (".layout", "TABLE", "Draw each partition's files, size and deleted share"),
    (".maxrows", "[N|all]", "Set how many rows a table or a picture shows"),
    (".mode", "[FORMAT]", "Print as table, vertical, csv, tsv, json, ndjson or markdown"),
    (".output", "[FILE]", "Write results to a file, or to the screen again"),
    (".quit", "", "Leave; so does Ctrl-D"),
    (".read", "FILE", "Run a script"),
    (".schema", "[TABLE]", "Describe a table, or all in the current namespace"),
    (".tables", "[PATTERN]", "List the tables of every catalog; * matches anything"),
    (".timer", "[on|off]", "Print each statement's time"),
];

const KEYS: &str = "
End a statement with a semicolon. Tab completes names, Up and Ctrl-R recall
earlier statements, and Ctrl-C clears the line or cancels what is running.";

fn say(text: &str) -> Result<(), Stop> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

impl Shell {
    /// For what belongs with the results.
    fn show(&self, text: &str) -> Result<(), Stop> {
        self.output.as_ref().map_or_else(|| say(text), |mut file| Ok(writeln!(file, "{text}")?))
    }

    pub async fn run_command(&mut self, line: &str) -> Result<(), Stop> {
        let line = line.trim_end_matches([';', ' ']);
        let (name, argument) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let (name, argument, screen) = (
            name.to_ascii_lowercase(),
            argument.trim(),
            if self.output.is_some() { Screen::FILE } else { Screen::stdout() },
        );
        let unquoted = ['\'', '"']
            .iter()
            .find_map(|quote| argument.strip_prefix(*quote)?.strip_suffix(*quote))
            .unwrap_or(argument);
        match (name.as_str(), argument.to_ascii_lowercase().as_str()) {
            (".help", _) => {
                let line = |(name, argument, help)| {
                    format!("{} {help}\n", screen.paint(BOLD, &aligned(&format!("{name} {argument}"), 20, false)))
                };
                say(&(COMMANDS.map(line).concat() + KEYS))?;
            }
            (".quit" | ".exit", "") => return Err(Stop::Quit),
            (".read", path) if !path.is_empty() => self.run_file(Path::new(unquoted)).await?,
            (".output", "" | "stdout") => self.output = None,
            (".output", _) => {
                let failed = |error| Stop::because(format!("cannot write {unquoted}: {error}"));
                self.output = Some(File::create(unquoted).map_err(failed)?);
            }
            (".mode", "") => say(&self.format.to_string())?,
            (".mode", format) if let Ok(format) = Format::from_str(format, true) => self.format = format,
            (".timer", "") => say(if self.timing { "on" } else { "off" })?,
            (".timer", state @ ("on" | "off")) => self.timing = state == "on",
            (".maxrows", "") if self.max_rows == usize::MAX => say("all")?,
            (".maxrows", "") => say(&self.max_rows.to_string())?,
            (".maxrows", "all") => self.max_rows = usize::MAX,
            (".maxrows", rows) if let Ok(rows @ 1..) = rows.parse() => self.max_rows = rows,
            (".tables", _) => self.list_tables(unquoted).await?,
            (".schema", "") => {
                for table in query::column(&self.session, "SHOW TABLES", 1).await? {
                    self.show(&screen.paint(BOLD, &escaped(&table)))?;
                    self.run_statement(&format!("DESCRIBE TABLE `{}`", table.replace('`', "``"))).await?;
                }
            }
            (".schema", _) => {
                self.run_statement(&format!("DESCRIBE TABLE {}", query::name(&self.session, argument))).await?
            }
            (".history", table) if !table.is_empty() => {
                let picture = pictures::history(&self.session, argument, screen, self.max_rows);
                let picture = self.signals.unless_signalled(picture).await??;
                self.show(&picture)?;
            }
            (".layout", table) if !table.is_empty() => {
                let partitions = self.signals.unless_signalled(self.session.layout(argument)).await??;
                self.show(&pictures::layout(&partitions, screen, self.max_rows))?;
            }
            (name, _) => return Err(Stop::because(misuse(name))),
        }
        Ok(())
    }

    async fn list_tables(&mut self, pattern: &str) -> Result<(), Stop> {
        let pattern =
            self.session.dialect().string(&if pattern.is_empty() { "%".to_owned() } else { pattern.replace('*', "%") });
        let sql = format!(
            "SELECT table_catalog AS catalog, table_schema AS namespace, table_name AS name FROM information_schema.tables
             WHERE table_name ILIKE {pattern} OR table_schema || '.' || table_name ILIKE {pattern} ORDER BY 1, 2, 3"
        );
        let max_rows = std::mem::replace(&mut self.max_rows, usize::MAX);
        let result = self.run_statement(&sql).await;
        self.max_rows = max_rows;
        result
    }
}

fn misuse(name: &str) -> String {
    match COMMANDS.iter().find(|(known, ..)| *known == name) {
        Some((name, argument, help)) => format!("usage: {name} {argument}\n{help}"),
        None => match nearest(name, COMMANDS.map(|(name, ..)| name)) {
            Some(nearest) => format!("there is no command {name}; did you mean {nearest}?"),
            None => format!("there is no command {name}; .help lists them"),
        },
    }
}
