//! Shortens the dumps of Rust values that DataFusion and Arrow put into some messages.

/// Cuts each dump down to its first word, so that `Lambda(LambdaFunction { params: ... })` becomes `Lambda`.
/// Arrow's own names of types, such as `List(Int32)`, stay whole.
pub(super) fn without_debug_text(message: &str) -> String {
    let mut plain = String::with_capacity(message.len());
    let mut rest = message;
    while let Some(open) = rest.find(['(', '{']) {
        let (before, from_bracket) = rest.split_at(open);
        let name = before.strip_suffix(' ').filter(|_| from_bracket.starts_with('{')).unwrap_or(before);
        let word = name.rsplit(|character: char| !character.is_ascii_alphanumeric()).next().unwrap_or_default();
        if !word.starts_with(|first: char| first.is_ascii_uppercase()) {
            plain += &rest[..=open];
            rest = &from_bracket[1..];
            continue;
        }
        let (group, after) = from_bracket.split_at(bracketed_length(from_bracket));
        plain += if is_dump(group) { name } else { &rest[..open + group.len()] };
        rest = after;
    }
    plain + rest
}

/// Up to the bracket that closes the first one, or else all of the text.
fn bracketed_length(text: &str) -> usize {
    let mut depth = 0;
    let closes = |character: char| {
        depth += i32::from("({".contains(character)) - i32::from(")}".contains(character));
        depth == 0
    };
    text.find(closes).map_or(text.len(), |last| last + 1)
}

/// Whether it shows an `Option`, or a struct's fields as `{ name: ...`.
fn is_dump(group: &str) -> bool {
    let begins_with_field = |inside: &str| {
        let after_name =
            inside.trim_start_matches(|character: char| character.is_ascii_lowercase() || character == '_');
        after_name.len() < inside.len() && after_name.starts_with(": ")
    };
    group.contains("Some(") || group.contains(", None)") || group.split("{ ").skip(1).any(begins_with_field)
}

#[cfg(test)]
mod tests {
    use super::without_debug_text;

    #[test]
    fn dumps_are_cut_and_other_brackets_stay() {
        for (message, plain) in [
            ("node: Lambda(LambdaFunction { params: One(x) }) here", "node: Lambda here"),
            ("got Field { name: \"a\", nullable: true }, not Time(Some(3))", "got Field, not Time"),
            ("f(Literal(Int64(1), None)) and Cut { name: ", "f(Literal) and Cut"),
        ] {
            assert_eq!(without_debug_text(message), plain);
        }
        for message in ["cannot cast List(List(Int32)) to Struct(\"a\": Int8)", "sum(x) {é", "'{ a: 1 }' is no JSON)"]
        {
            assert_eq!(without_debug_text(message), message);
        }
    }
}
