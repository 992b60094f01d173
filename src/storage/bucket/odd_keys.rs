//! Keys that a bucket allows and `object_store` does not, such as one with `//`. It fails a whole listing for one of
//! them, so each is given a name that says what it is before the listing reaches it.

use object_store::path::Path as Key;

use crate::error::Error;

/// What stands for the rest of such a key. Upkeep spares it, as it does all names that begin with a dot.
pub(crate) const ODD_KEY: &str = ".key-with-an-empty-or-odd-name";
/// Those of S3 and GCS, and then Azure's. The request's own prefix, which a listing repeats, is never odd.
const ELEMENTS: [&str; 3] = ["Key", "Prefix", "Name"];

/// For a reader that would otherwise miss that file's rows.
pub(crate) fn odd_key(folder: &str) -> Error {
    Error::unsupported(format!(
        "a key below '{folder}/' has //, a . or .. between slashes, or a control character, which is not supported"
    ))
}

/// A control character comes as a reference, such as `&#x1;`.
fn has_control_character(name: &str) -> bool {
    name.split("&#").skip(1).filter_map(|rest| rest.split(';').next()).any(|number| {
        let code = number.strip_prefix('x').map_or_else(|| number.parse(), |hex| u32::from_str_radix(hex, 16));
        code.is_ok_and(|code| code < 32 || code == 127)
    })
}

fn renamed(key: &str) -> Option<String> {
    let is_plain = |name: &&str| !name.is_empty() && !has_control_character(name) && Key::parse(name).is_ok();
    let (names, plain) = (key.strip_suffix('/').unwrap_or(key).split('/'), key.split('/').take_while(is_plain));
    let is_odd = !key.is_empty() && plain.clone().count() < names.count();
    is_odd.then(|| plain.chain([ODD_KEY]).collect::<Vec<_>>().join("/"))
}

/// Takes and gives the XML of a listing.
pub(super) fn rename_in(mut listing: String) -> String {
    for element in ELEMENTS {
        let opening = format!("<{element}>");
        let mend = |(index, part): (usize, &str)| match part.split_once('<') {
            Some((key, rest))
                if index > 0
                    && let Some(key) = renamed(key) =>
            {
                format!("{key}<{rest}")
            }
            _ => part.to_owned(),
        };
        listing = listing.split(&opening).enumerate().map(mend).collect::<Vec<_>>().join(&opening);
    }
    listing
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_odd_keys_are_renamed() {
        let listing = |keys: [&str; 5]| keys.map(|key| format!("<Key>{key}</Key>")).concat();
        let odd = format!("t/{ODD_KEY}");
        let renamed = rename_in(listing(["t/a&amp;b", "t/folder/", "t//x", "t/../x", "t/a&#x1;"]));
        assert_eq!(renamed, listing(["t/a&amp;b", "t/folder/", &odd, &odd, &odd]));
    }
}
