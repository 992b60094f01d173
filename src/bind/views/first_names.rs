//! In format version 1, a column without an alias had DataFusion's name for its expression, such as `sum(t.x + Int64(1))`
//! or `t.s[field]`. A view that was stored then can have such names in its SQL and in its list of the query's columns.

use std::collections::HashMap;

use datafusion::sql::sqlparser::tokenizer::Token;

use crate::syntax::parser::tokens;

/// What the two ways of naming an expression have in common: its words and values, without tables, types and brackets.
fn essence(name: &str) -> Vec<String> {
    let all = tokens(name);
    let is_type = |word: &str| ["Int64", "Float64", "Utf8", "Boolean"].contains(&word);
    let part = |(place, token): (usize, &Token)| match (token, all.get(place + 1)) {
        (Token::Word(_), Some(Token::Period)) | (Token::Period | Token::LParen | Token::RParen, _) => None,
        (Token::Word(word), Some(Token::LParen)) if is_type(&word.value) => None,
        (Token::Word(word), _) => Some(word.value.to_lowercase()),
        (Token::SingleQuotedString(text), _) => Some(text.to_lowercase()),
        (other, _) => Some(other.to_string()),
    };
    all.iter().enumerate().filter_map(part).collect()
}

pub(super) fn is_generated(name: &str) -> bool {
    name == "subquery" || !name.chars().all(|character| character.is_alphanumeric() || character == '_')
}

/// Whether the column that has this label now had that name then.
pub(crate) fn was_named(label: &str, name: &str) -> bool {
    (is_generated(name) && is_generated(label) && essence(label) == essence(name))
        || (name == "subquery" && label.starts_with('('))
}

/// Where a subquery had several columns of one name, the later ones were `x:1`, `x:2` and so on.
pub(crate) fn number_repeats<'l>(labels: impl Iterator<Item = &'l mut String>) {
    let mut counts = HashMap::new();
    for label in labels {
        let earlier = *counts.entry(label.clone()).and_modify(|count| *count += 1).or_insert(0);
        if earlier > 0 {
            *label = format!("{label}:{earlier}");
        }
    }
}

/// The names of a list that has commas between them, and also inside their brackets.
pub(super) fn split(list: &str) -> Vec<&str> {
    let mut depth = 0;
    let is_between = |character| {
        depth += i32::from(matches!(character, '(' | '[')) - i32::from(matches!(character, ')' | ']'));
        character == ',' && depth == 0
    };
    list.split(is_between).collect()
}
