//! The lengths of CHAR and VARCHAR. A Delta schema calls both `string`, and keeps the type that was declared, such as
//! `array<varchar(3)>`, in an annotation of the top-level column.

use std::collections::HashMap;

use crate::table::{Field, Type};

pub(super) const DECLARED_TYPE: &str = "__CHAR_VARCHAR_TYPE_STRING";

/// The parts of `text` between the commas that are outside all brackets and backticks.
fn split_at_commas(text: &str) -> Vec<&str> {
    let (mut depth, mut is_quoted) = (0_i32, false);
    let is_separator = |character| {
        is_quoted ^= character == '`';
        if !is_quoted {
            depth += i32::from(matches!(character, '<' | '(')) - i32::from(matches!(character, '>' | ')'));
        }
        character == ',' && depth == 0 && !is_quoted
    };
    text.split(is_separator).collect()
}

/// Adds the greatest length of each string in `field`, by its id. `None` if `declared` does not describe the field.
pub(super) fn collect_lengths(field: &Field, declared: &str, lengths: &mut HashMap<i32, u32>) -> Option<()> {
    let declared = declared.trim();
    if !declared.contains("char(") {
        return Some(());
    }
    let inside = |kind: &str| Some(split_at_commas(declared.strip_prefix(kind)?.strip_suffix('>')?));
    let parts = match &field.ty {
        Type::Primitive(_) => {
            let length = declared.trim_start_matches("var").strip_prefix("char(")?.strip_suffix(')')?;
            lengths.insert(field.id, length.trim().parse().ok()?);
            return Some(());
        }
        Type::List(_) => inside("array<")?,
        Type::Map(_) => inside("map<")?,
        Type::Struct(_) => {
            inside("struct<")?.into_iter().map(|part| Some(part.split_once(':')?.1)).collect::<Option<_>>()?
        }
    };
    let children = Some(field.ty.children()).filter(|children| children.len() == parts.len())?;
    children.iter().zip(parts).try_for_each(|(child, part)| collect_lengths(child, part, lengths))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::table::Primitive;

    #[test]
    fn lengths_are_found_at_every_depth() {
        let text = |id, name| Field::optional(id, name, Primitive::String);
        let price = Field::optional(2, "price", Primitive::Decimal { precision: 9, scale: 2 });
        let names = Field::optional(3, "names", Type::Map(Box::new([text(4, "key"), text(5, "value")])));
        let field = Field::optional(1, "s", Type::Struct(vec![price, names]));
        let mut lengths = HashMap::new();
        collect_lengths(&field, "struct<price:decimal(9,2),names:map<char(2),varchar(30)>>", &mut lengths).unwrap();
        assert_eq!(lengths, HashMap::from([(4, 2), (5, 30)]));
        assert_eq!(collect_lengths(&field, "array<char(1)>", &mut lengths), None);
    }
}
