//! What may be meant by the word at the cursor.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum;
use nunatak::METADATA_TABLES;
use nunatak::Session;
use nunatak::datafusion::sql::sqlparser::tokenizer::Token;
use rustyline::completion::FilenameCompleter;
use tokio::runtime::Handle;

use crate::commands::COMMANDS;
use crate::lexer::{self, identifier, is_one_of, keywords};
use crate::output::Format;
use crate::query;

const QUOTES: [char; 2] = ['"', '`'];
/// A slow catalog must not hang the editor.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_GUESSED_TABLES: usize = 20;
const BEFORE_TABLE: [&str; 14] = [
    "OPTIMIZE",
    "VACUUM",
    "RESTORE",
    "FROM",
    "JOIN",
    "INTO",
    "UPDATE",
    "TABLE",
    "USING",
    "DESCRIBE",
    "TRUNCATE",
    "OVERWRITE",
    "COPY",
    "EXISTS",
];
const BEFORE_NAMESPACE: [&str; 5] = ["USE", "IN", "NAMESPACE", "SCHEMA", "DATABASE"];

type Located = (Range<usize>, Token);

/// Asks the session each time, so that it knows of other processes' tables too.
pub struct Names {
    session: Arc<Session>,
    runtime: Handle,
}

#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Keyword,
    Namespace,
    Table,
    Procedure,
    Expression,
}

impl Names {
    pub fn new(session: &Arc<Session>) -> Self {
        Self { session: Arc::clone(session), runtime: Handle::current() }
    }

    /// Where the word begins, and what could replace it. Blocks.
    pub fn complete(&self, line: &str, cursor: usize) -> (usize, Vec<String>) {
        let typed = &line[..cursor];
        let files = || {
            let (start, paths) = FilenameCompleter::new().complete_path(line, cursor).unwrap_or_default();
            (start, paths.into_iter().map(|path| path.replacement).collect())
        };
        let (command, argument) = typed.split_once(' ').map_or((typed, 0), |(command, _)| (command, command.len() + 1));
        let (start, candidates) = match command {
            ".read" if argument > 0 => return files(),
            ".mode" if argument > 0 => (argument, Format::value_variants().iter().map(Format::to_string).collect()),
            ".timer" if argument > 0 => (argument, vec!["on".to_owned(), "off".to_owned()]),
            ".schema" | ".history" | ".layout" if argument > 0 => self.names(line, cursor, Some(Wanted::Table)),
            _ if typed.starts_with('.') => (0, COMMANDS.map(|(name, ..)| name.to_owned()).into()),
            _ if typed[lexer::tokens(typed).last().map_or(0, |(bytes, _)| bytes.end)..].starts_with('\'') => {
                return files();
            }
            _ => self.names(line, cursor, None),
        };
        let prefix = typed[start..].trim_start_matches(QUOTES).to_lowercase();
        let fits = |name: &String| {
            name.trim_start_matches(QUOTES).to_lowercase().starts_with(&prefix) && !name.contains(char::is_control)
        };
        let mut candidates: Vec<_> = candidates.into_iter().filter(fits).collect();
        candidates.sort_by_key(|name| name.to_lowercase());
        candidates.dedup_by(|a, b| a.eq_ignore_ascii_case(b));
        (start, candidates)
    }

    fn names(&self, line: &str, cursor: usize, wanted: Option<Wanted>) -> (usize, Vec<String>) {
        let mut before = lexer::tokens(&line[..cursor]);
        // What follows the last token is a name whose quote is open.
        let end = before.last().map_or(0, |(bytes, _)| bytes.end);
        let start = before
            .pop_if(|(_, token)| end == cursor && matches!(token, Token::Word(_)))
            .map_or(end, |(bytes, _)| bytes.start);
        let mut qualifier = start;
        while let [.., (bytes, Token::Word(_)), (_, Token::Period)] = &before[..] {
            qualifier = bytes.start;
            before.truncate(before.len() - 2);
        }
        let (qualifier, prefix) = (line[qualifier..start].trim_end_matches('.'), &line[start..cursor]);
        let previous = before.iter().rev().map(|(_, token)| token).find(|token| !matches!(token, Token::Whitespace(_)));
        let is_command = wanted.is_some();
        let wanted = wanted.unwrap_or(match previous {
            None | Some(Token::SemiColon) => Wanted::Keyword,
            Some(token) if is_one_of(token, ["CALL"]) => Wanted::Procedure,
            Some(token) if is_one_of(token, BEFORE_TABLE) => Wanted::Table,
            Some(token) if is_one_of(token, BEFORE_NAMESPACE) => Wanted::Namespace,
            Some(_) => Wanted::Expression,
        });
        let is_lower = !prefix.is_empty() && !prefix.contains(char::is_uppercase);
        let keywords = keywords().map(|word| if is_lower { word.to_lowercase() } else { word.to_owned() });

        let mut names = Vec::new();
        let within =
            if qualifier.is_empty() { String::new() } else { format!(" IN {}", query::name(&self.session, qualifier)) };
        if let Wanted::Namespace | Wanted::Table = wanted {
            let levels = self.ask(&format!("SHOW NAMESPACES{within}"), 0);
            names.extend(
                levels
                    .iter()
                    .filter_map(|path| path.rsplit('.').next())
                    .map(|name| identifier(name, self.session.dialect())),
            );
            names.extend(qualifier.is_empty().then(|| self.identifiers("SHOW CATALOGS", 0)).into_iter().flatten());
        }
        match wanted {
            Wanted::Keyword => names.extend(keywords),
            Wanted::Namespace => {}
            Wanted::Procedure => {
                let namespace = if qualifier.to_lowercase().ends_with("system") { "" } else { "system." };
                names.extend(self.ask("SHOW PROCEDURES", 3).iter().map(|name| format!("{namespace}{name}")));
            }
            Wanted::Table => {
                names.extend(self.identifiers(&format!("SHOW TABLES{within}"), 1));
                names.extend(self.identifiers(&format!("SHOW VIEWS{within}"), 1));
                if qualifier.is_empty() && !prefix.is_empty() && !is_command {
                    let state = self.session.context().state();
                    names.extend(state.table_functions().keys().cloned().chain(nunatak::table_functions()));
                } else if names.is_empty() && !self.columns(&query::name(&self.session, qualifier)).is_empty() {
                    names.extend(METADATA_TABLES.iter().map(|name| (*name).to_owned()));
                }
            }
            Wanted::Expression => {
                // Without the word itself, whose quote may be open.
                let statement = format!(
                    "{}{}",
                    &line[..start - qualifier.len() - usize::from(!qualifier.is_empty())],
                    &line[cursor..]
                );
                let (mut tables, mut nearby) = (mentioned_tables(&statement), Vec::new());
                // Before FROM is typed, the column may be any table's.
                if tables.is_empty() && !qualifier.is_empty() {
                    tables.push((qualifier, ""));
                } else if tables.is_empty() && !prefix.is_empty() {
                    nearby = self.identifiers("SHOW TABLES", 1);
                }
                tables.extend(nearby.iter().take(MAX_GUESSED_TABLES).map(|table| (table.as_str(), "")));
                for (table, alias) in tables {
                    if qualifier.is_empty() || [table, alias].iter().any(|name| name.eq_ignore_ascii_case(qualifier)) {
                        names.extend(self.columns(table));
                    }
                }
                if qualifier.is_empty() && !prefix.is_empty() && !prefix.starts_with(QUOTES) {
                    names.extend(keywords.chain(self.functions()));
                }
            }
        }
        (start, names)
    }

    fn functions(&self) -> Vec<String> {
        let state = self.session.context().state();
        let names = state
            .scalar_functions()
            .keys()
            .chain(state.aggregate_functions().keys())
            .chain(state.window_functions().keys());
        names.chain(state.higher_order_functions().keys()).cloned().collect()
    }

    fn columns(&self, table: &str) -> Vec<String> {
        self.identifiers(&format!("DESCRIBE TABLE {table}"), 0)
    }

    fn identifiers(&self, sql: &str, column: usize) -> Vec<String> {
        self.ask(sql, column).iter().map(|name| identifier(name, self.session.dialect())).collect()
    }

    /// A name that is half typed often means nothing, so errors are expected.
    fn ask(&self, sql: &str, column: usize) -> Vec<String> {
        let answer = async { tokio::time::timeout(PATIENCE, query::column(&self.session, sql, column)).await };
        self.runtime.block_on(answer).ok().and_then(Result::ok).unwrap_or_default()
    }
}

/// Each name or file that follows FROM or its like, as written, with the word after it.
fn mentioned_tables(statement: &str) -> Vec<(&str, &str)> {
    let tokens: Vec<Located> =
        lexer::tokens(statement).into_iter().filter(|(_, token)| !matches!(token, Token::Whitespace(_))).collect();
    let (mut tables, mut is_in_from) = (Vec::new(), false);
    for (index, (_, token)) in tokens.iter().enumerate() {
        is_in_from =
            is_one_of(token, ["FROM"]) || (is_in_from && !is_one_of(token, ["WHERE", "GROUP", "ORDER", "SELECT"]));
        let [(first, Token::Word(_) | Token::SingleQuotedString(_)), rest @ ..] = &tokens[index + 1..] else {
            continue;
        };
        if !(is_one_of(token, BEFORE_TABLE) || (is_in_from && *token == Token::Comma)) {
            continue;
        }
        let (mut end, mut rest) = (first.end, rest);
        while let [(_, Token::Period), (part, Token::Word(_)), after @ ..] = rest {
            (end, rest) = (part.end, after);
        }
        let alias = rest.iter().find(|(_, token)| !is_one_of(token, ["AS"]));
        tables.push((&statement[first.start..end], alias.map_or("", |(bytes, _)| &statement[bytes.clone()])));
    }
    tables
}
