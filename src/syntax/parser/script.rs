//! Cuts a script into statements.

use datafusion::sql::sqlparser::dialect::{Dialect as Lexicon, GenericDialect};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use super::spark::SparkTokens;
use super::{is_word, tokens};
use crate::syntax::dialect::{DIALECT_SETTING, Dialect};

/// Tokens take forty times the memory of their text, so they are made for this much at a time.
const WINDOW_BYTES: usize = 64 << 10;
/// So many at the end of a window may belong to one that goes on after it, as `U`, `&` and a quote do.
const OPEN_TOKENS: usize = 3;

/// The statements that end in a semicolon, and what follows the last one unless that is only
/// space and comments. A semicolon inside quotes or a comment ends nothing.
pub fn split_statements(script: &str) -> (Vec<&str>, Option<&str>) {
    Splitter::default().split(script)
}

/// Splits a script that arrives in parts, and goes through each part once.
#[derive(Debug, Default)]
pub struct Splitter {
    /// The bytes of the unfinished statement whose tokens are known.
    scanned: usize,
    has_content: bool,
    dialect: Dialect,
}

/// The dialect that a statement switches to.
fn dialect_after(statement: &str) -> Option<Dialect> {
    const MAX_BYTES: usize = 4096;
    let all = (statement.len() < MAX_BYTES && statement.to_lowercase().contains(DIALECT_SETTING))
        .then(|| tokens(statement))?;
    let (verb, key) = (all.first()?, all.get(1..4)?.iter().map(ToString::to_string).collect::<String>());
    match all.last()? {
        _ if !key.eq_ignore_ascii_case(DIALECT_SETTING) => None,
        _ if is_word(verb, "RESET") => Some(Dialect::default()),
        Token::SingleQuotedString(name) if is_word(verb, "SET") => name.parse().ok(),
        Token::Word(name) if is_word(verb, "SET") => name.value.parse().ok(),
        _ => None,
    }
}

impl Splitter {
    /// For a script that starts in `dialect`, which decides whether a backslash can escape a quote. The splitter follows
    /// each `SET nunatak.dialect` in the script.
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, ..Self::default() }
    }

    /// As [`split_statements`]. `script` must begin with the rest that the last call gave.
    pub fn split<'a>(&mut self, script: &'a str) -> (Vec<&'a str>, Option<&'a str>) {
        let (mut statements, mut start, mut window) = (Vec::new(), 0, WINDOW_BYTES);
        'windows: loop {
            let (from, to) = (self.scanned, script.ceil_char_boundary(self.scanned.saturating_add(window)));
            let (text, mut tokens) = (script.get(from..to).unwrap_or_default(), Vec::new());
            // An open quote stops the tokenizer, and leaves the tokens before it.
            let lexicon: &dyn Lexicon = if self.dialect == Dialect::Spark { &SparkTokens } else { &GenericDialect };
            let is_whole = Tokenizer::new(lexicon, text).tokenize_with_location_into_buf(&mut tokens).is_ok();
            let (mut characters, mut place, mut end) = (text.chars(), (1, 1), from);
            let mut has_content = self.has_content;
            for (index, token) in tokens.iter().enumerate() {
                while place < (token.span.end.line, token.span.end.column)
                    && let Some(character) = characters.next()
                {
                    place = if character == '\n' { (place.0 + 1, 1) } else { (place.0, place.1 + 1) };
                    end += character.len_utf8();
                }
                match token.token {
                    Token::Whitespace(_) => {}
                    Token::SemiColon => {
                        statements.extend(has_content.then(|| script[start..end - 1].trim()));
                        let switched = dialect_after(&script[start..end - 1]).filter(|new| *new != self.dialect);
                        (start, has_content) = (end, false);
                        if let Some(dialect) = switched {
                            *self = Self { scanned: end, has_content, dialect };
                            continue 'windows;
                        }
                    }
                    _ => has_content = true,
                }
                if start == end || index + OPEN_TOKENS < tokens.len() {
                    (self.scanned, self.has_content) = (end, has_content);
                }
            }
            if to == script.len() {
                let rest = (has_content || !is_whole).then(|| script[start..].trim_start());
                self.scanned = self.scanned.saturating_sub(script.len() - rest.map_or(0, str::len));
                return (statements, rest);
            }
            window = if self.scanned == from { window.saturating_mul(2) } else { WINDOW_BYTES };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_bare_semicolon_ends_a_statement() {
        let script = "SELECT '東;京';;\r\n-- a; b\nSELECT \"x;\" /* ; */;\n-- end";
        assert_eq!(split_statements(script), (vec!["SELECT '東;京'", "-- a; b\nSELECT \"x;\" /* ; */"], None));
        assert_eq!(split_statements("SELECT 1; SELECT 'open;\n"), (vec!["SELECT 1"], Some("SELECT 'open;\n")));
    }

    #[test]
    fn a_backslash_escapes_a_quote_only_in_spark() {
        let script = r"SELECT '\'; SET nunatak.dialect = spark; SELECT '\';', r'\'; RESET nunatak.dialect; SELECT '\';";
        let expected = [
            r"SELECT '\'",
            "SET nunatak.dialect = spark",
            r"SELECT '\';', r'\'",
            "RESET nunatak.dialect",
            r"SELECT '\'",
        ];
        assert_eq!(split_statements(script), (expected.to_vec(), None));
    }

    #[test]
    fn a_script_is_split_alike_wherever_a_window_or_a_part_ends() {
        let tail = "U&'a;' /* ; */ $q$;$q$ 'it''s;' -- ;\n é; b";
        for padding in WINDOW_BYTES - tail.len()..=WINDOW_BYTES {
            let script = format!("{}{tail}", "(".repeat(padding));
            assert_eq!(split_statements(&script), (vec![&script[..script.len() - 3]], Some("b")), "{padding}");
        }
        let (mut splitter, mut pending, mut found) = (Splitter::default(), String::new(), Vec::new());
        for line in ["  SELECT 1, 2, 'a;\n", "b;', 3, 4\n", "; -- ;\n", "SELECT 5;\n"] {
            pending += line;
            let (statements, rest) = splitter.split(&pending);
            found.extend(statements.into_iter().map(str::to_owned));
            pending = rest.unwrap_or_default().to_owned();
        }
        assert_eq!(found, ["SELECT 1, 2, 'a;\nb;', 3, 4", "SELECT 5"]);
    }
}
