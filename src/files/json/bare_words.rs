//! `NaN` and `Infinity` without quotes, which are not JSON, but which Python's `json` module writes.

/// Spark and Jackson write the same words as strings.
pub(super) const WORDS: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

pub(super) enum Quoted {
    /// The value with quotes round those words, and its length in the text.
    Whole(String, usize),
    /// The text ends inside a value that has such a word.
    Unfinished,
    NoWords,
}

/// Of the object or array at the start of `text`.
pub(super) fn quote_words(text: &str) -> Quoted {
    let (bytes, mut quoted) = (text.as_bytes(), String::new());
    let (mut at, mut copied, mut depth, mut is_in_string) = (0, 0, 0_usize, false);
    while let Some(byte) = bytes.get(at) {
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' if is_in_string => at += 1,
            _ if is_in_string => {}
            b'{' | b'[' => depth += 1,
            b'}' | b']' if depth > 1 => depth -= 1,
            b'}' | b']' if copied == 0 => return Quoted::NoWords,
            b'}' | b']' => return Quoted::Whole(quoted + &text[copied..=at], at + 1),
            _ if let Some(word) = WORDS.iter().find(|word| bytes[at..].starts_with(word.as_bytes())) => {
                quoted.extend([&text[copied..at], "\"", word, "\""]);
                copied = at + word.len();
                at = copied - 1;
            }
            _ => {}
        }
        at += 1;
    }
    if copied == 0 { Quoted::NoWords } else { Quoted::Unfinished }
}
