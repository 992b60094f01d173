//! SQL's tokens with their places, for text that may be unfinished.

use std::ops::Range;

use nunatak::datafusion::sql::sqlparser::dialect::GenericDialect;
use nunatak::datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

/// The bytes of each token. What follows the last is an open quote or comment.
pub fn tokens(text: &str) -> Vec<(Range<usize>, Token)> {
    let mut tokens = Vec::new();
    let _ = Tokenizer::new(&GenericDialect, text).tokenize_with_location_into_buf(&mut tokens);
    let (mut place, mut offset) = ((1, 1), 0);
    let mut located = Vec::new();
    for token in tokens {
        let start = offset;
        while place < (token.span.end.line, token.span.end.column)
            && let Some(character) = text[offset..].chars().next()
        {
            place = if character == '\n' { (place.0 + 1, 1) } else { (place.0, place.1 + 1) };
            offset += character.len_utf8();
        }
        located.push((start..offset, token.token));
    }
    located
}

/// The bytes of the first token that is no space or comment.
pub fn first_token(text: &str) -> Option<Range<usize>> {
    let spaces = text.len() - text.trim_start().len();
    // Most statements begin with a word, and some are far too long to go through for it.
    match text[spaces..].bytes().take_while(u8::is_ascii_alphabetic).count() {
        0 => tokens(&text[..text.floor_char_boundary(1 << 20)])
            .into_iter()
            .find(|(_, token)| !matches!(token, Token::Whitespace(_)))
            .map(|(bytes, _)| bytes),
        length => Some(spaces..spaces + length),
    }
}

/// Whether `text` looks like an ATTACH or a SET with a secret in it. It goes by plain text, as the statement may be malformed.
pub fn may_hold_secret(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
    // A key may be any engine's, such as spark.hadoop.fs.s3a.secret.key. The SET of an UPDATE begins no statement.
    let is_set = |statement: &str| first_token(statement).is_some_and(|first| &statement[first] == "set");
    let catalogs = ["attach", "type rest", "type 'rest'", "type sql", "create secret"];
    let stores = ["s3.", "s3a.", "client.", "gcs.", "adls.", "fs.azure.", "fs.gs.", "s3_", "azure_", "aws."];
    (has(&catalogs) || has(&stores) || text.split(';').any(is_set))
        && has(&["token", "cred", "secret", "pass", "pwd", "header", "key", "sas", "@", "connection-string"])
}

/// `name` as SQL must write it.
pub fn identifier(name: &str, dialect: nunatak::Dialect) -> String {
    let is_plain = name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().all(|character| character.is_alphabetic() || character.is_ascii_digit() || character == '_')
        && !RESERVED.split(' ').any(|word| word.eq_ignore_ascii_case(name));
    let quote = if dialect == nunatak::Dialect::Spark { "`" } else { "\"" };
    if is_plain { name.to_owned() } else { format!("{quote}{}{quote}", name.replace(quote, &quote.repeat(2))) }
}

/// Words that can't stand for a name without quotes.
const RESERVED: &str = "ALL AND ANY AS ASC BETWEEN BY CASE CAST CROSS DESC DISTINCT ELSE END EXCEPT EXISTS FALSE FROM FULL \
    GROUP HAVING ILIKE IN INNER INTERSECT INTERVAL INTO IS JOIN LATERAL LEFT LIKE LIMIT NATURAL NOT NULL OFFSET ON OR \
    ORDER OUTER QUALIFY RIGHT SELECT SET TABLE THEN TRUE UNION USING VALUES WHEN WHERE WINDOW WITH";

/// The rest of those that are worth a colour and a completion. sqlparser's own list has `id` and `name`.
const UNRESERVED: &str = "ADD AFTER ALTER ANALYZE ARRAY ATTACH BIGINT BINARY BOOLEAN BRANCH CALL CASCADE CATALOGS COLUMN \
    COLUMNS COMMENT COPY CREATE DATE DECIMAL DEFAULT DELETE DESCRIBE DETACH DISTRIBUTED DOUBLE DROP EVOLUTION EXCLUDE EXPLAIN \
    EXTENDED FIELD FILTER FLOAT GEOGRAPHY GEOMETRY IDENTIFIER IF INSERT INT LOCATION MATCHED MERGE NAMESPACE NAMESPACES \
    NULLS OF ORDERED OVER OVERWRITE PARTITION PARTITIONED PROCEDURES PURGE RECURSIVE RENAME REPLACE RESET RETAIN SHOW \
    STRING STRUCT SUMMARIZE TABLES TAG TBLPROPERTIES TEMPORARY TIMESTAMP TIMESTAMPTZ TO TRUNCATE UNSET UPDATE USE UUID VARIANT \
    VERSION VIEW VIEWS WRITE";

pub fn keywords() -> impl Iterator<Item = &'static str> {
    RESERVED.split(' ').chain(UNRESERVED.split(' '))
}

pub fn is_one_of<'a>(token: &Token, words: impl IntoIterator<Item = &'a str>) -> bool {
    let Token::Word(word) = token else { return false };
    word.quote_style.is_none() && words.into_iter().any(|other| other.eq_ignore_ascii_case(&word.value))
}
