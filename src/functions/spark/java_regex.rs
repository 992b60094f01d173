//! Java's regular expressions, restated for Rust's crates. What cannot give the same matches is refused.

use std::ops::Range;

use regex_automata::util::prefilter::Prefilter;
use regex_automata::util::primitives::NonMaxUsize;
use regex_automata::{Anchored, Input, MatchKind, PatternID, meta};
use smallvec::{SmallVec, smallvec};

use crate::error::{Error, ErrorClass, Result};

/// In Java these classes have only ASCII.
const CLASSES: [(char, &str); 5] = [
    ('d', "0-9"),
    ('w', "0-9A-Za-z_"),
    ('s', r"\x20\t\n\x0B\f\r"),
    ('h', r"\t\p{Zs}"),
    ('v', r"\n\x0B\f\r\x{85}\x{2028}\x{2029}"),
];
const POSIX_CLASSES: [&str; 13] = [
    "Alpha", "Alnum", "ASCII", "Blank", "Cntrl", "Digit", "Graph", "Lower", "Print", "Punct", "Space", "Upper",
    "XDigit",
];
const LINE_ENDS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];
/// The end of the text, or the place before a line end with which the text ends.
const LAST_LINE_END: &str = r"(?:\z|(?=\r\n\z)|(?<!\r)(?=\n\z)|(?=[\r\x{85}\x{2028}\x{2029}]\z))";
const WORD: &str = "[0-9A-Za-z_]";

/// The linear engine is used wherever it gives Java's answer. The other one backtracks, and gives up after a million steps.
pub(super) struct Regex {
    linear: Option<Linear>,
    /// Beside a linear one, it is for the texts that end in a line end, before which `$` matches too.
    backtracking: Option<fancy_regex::Regex>,
    pub is_empty: bool,
}

struct Linear {
    regex: meta::Regex,
    /// Finds the places where a match can begin, if it must begin with some fixed text.
    beginnings: Option<Prefilter>,
}

impl Linear {
    fn new(pattern: &str) -> Option<Self> {
        let parsed = regex_automata::util::syntax::parse(pattern).ok()?;
        let beginnings = Prefilter::from_hir_prefix(MatchKind::LeftmostFirst, &parsed).filter(Prefilter::is_fast);
        Some(Self { regex: meta::Builder::new().build_from_hir(&parsed).ok()?, beginnings })
    }

    fn find<'t>(&self, text: &'t str, start: usize) -> Option<Found<'t>> {
        let mut input = Input::new(text).range(start..);
        let mut slots = smallvec![None; self.regex.group_info().slot_len()];
        // A search for groups passes over a match three times, but only once if it is told where the match begins.
        if let Some(beginnings) = &self.beginnings {
            input.set_start(beginnings.find(text.as_bytes(), input.get_span())?.start);
            if self.regex.search_slots(&input.clone().anchored(Anchored::Yes), &mut slots).is_some() {
                return Some(Found { text, slots });
            }
            slots.fill(None);
        }
        self.regex.search_slots(&input, &mut slots).map(|_| Found { text, slots })
    }
}

pub(super) struct Found<'t> {
    text: &'t str,
    /// Where each group begins and ends.
    slots: SmallVec<[Option<NonMaxUsize>; 8]>,
}

impl<'t> Found<'t> {
    fn of(text: &'t str, groups: &fancy_regex::Captures) -> Self {
        let ends = groups.iter().flat_map(|group| [group.map(|own| own.start()), group.map(|own| own.end())]);
        Self { text, slots: ends.map(|end| NonMaxUsize::new(end?)).collect() }
    }

    fn get(&self, number: usize) -> Option<Range<usize>> {
        let end = |slot: usize| Some(self.slots.get(slot)?.as_ref()?.get());
        Some(end(2 * number)?..end(2 * number + 1)?)
    }

    pub fn range(&self) -> Range<usize> {
        self.get(0).unwrap_or_default()
    }

    /// A group that took no part in the match is empty.
    pub fn group(&self, number: usize) -> &'t str {
        self.get(number).and_then(|range| self.text.get(range)).unwrap_or_default()
    }

    /// The whole match counts as one.
    pub fn groups(&self) -> usize {
        self.slots.len() / 2
    }
}

impl Regex {
    fn linear_for(&self, text: &str) -> Option<&Linear> {
        self.linear.as_ref().filter(|_| self.backtracking.is_none() || !text.ends_with(LINE_ENDS))
    }

    pub fn is_match(&self, text: &str) -> Result<bool> {
        self.linear_for(text)
            .map_or_else(|| Ok(self.find(text, 0)?.is_some()), |linear| Ok(linear.regex.is_match(text)))
    }

    pub fn find<'t>(&self, text: &'t str, start: usize) -> Result<Option<Found<'t>>> {
        match (self.linear_for(text), &self.backtracking) {
            (None, Some(regex)) => match regex.captures_from_pos(text, start) {
                Ok(found) => Ok(found.map(|groups| Found::of(text, &groups))),
                Err(_) => Err(Error::of(ErrorClass::LimitExceeded, "a regular expression backtracks too much")),
            },
            (linear, _) => Ok(linear.and_then(|linear| linear.find(text, start))),
        }
    }

    /// Unlike the crates, Java also finds an empty match straight after another match.
    pub fn matches<'t>(&self, text: &'t str) -> impl Iterator<Item = Result<Found<'t>>> {
        let mut next = Some(0);
        std::iter::from_fn(move || {
            let found = self.find(text, next.take()?).transpose()?;
            next = found.as_ref().ok().map(Found::range).and_then(|whole| match whole.is_empty() {
                true => Some(whole.end + text[whole.end..].chars().next()?.len_utf8()),
                false => Some(whole.end),
            });
            Some(found)
        })
    }

    pub fn group_named(&self, name: &str) -> Option<usize> {
        match (&self.linear, &self.backtracking) {
            (Some(linear), _) => linear.regex.group_info().to_index(PatternID::ZERO, name),
            (None, regex) => regex.as_ref()?.capture_names().position(|own| own == Some(name)),
        }
    }
}

pub(super) fn compile(pattern: &str) -> Result<Regex> {
    let linear = restated(pattern, false)?;
    let wrong =
        || Error::invalid(format!("'{pattern}' is not a regular expression, or looks behind by a length that varies"));
    let backtracking = || fancy_regex::Regex::new(&restated(pattern, true)?.text).map_err(|_| wrong());
    Ok(Regex {
        backtracking: (linear.backtracks || linear.has_end).then(backtracking).transpose()?,
        linear: (!linear.backtracks).then(|| Linear::new(&linear.text).ok_or_else(wrong)).transpose()?,
        is_empty: pattern.is_empty(),
    })
}

#[derive(Default)]
struct Restated {
    text: String,
    /// Whether it has what the linear engine lacks.
    backtracks: bool,
    /// Whether it has `$` or `\Z` for the end of the text.
    has_end: bool,
}

fn restated(pattern: &str, for_backtracking: bool) -> Result<Restated> {
    let refused = |what: &str| {
        Error::unsupported(format!("the regular expression '{pattern}' has {what}, which is not supported"))
    };
    let (mut out, mut rest, mut open_classes) = (Restated::default(), pattern, 0_usize);
    let flags = pattern.split("(?").skip(1).flat_map(|group| group.chars().take_while(char::is_ascii_alphabetic));
    let has = |flag: char| flags.clone().any(|own| own == flag);
    let (dot_takes_all, has_lines, folds_only_ascii) = (has('s'), has('m'), has('i') && !has('u'));
    if has('U') || has('d') {
        return Err(refused("the flag U or d"));
    }
    let end = if for_backtracking { LAST_LINE_END } else { r"\z" };
    while let Some(own) = rest.chars().next() {
        rest = &rest[own.len_utf8()..];
        let is_in_class = open_classes > 0;
        out.text += &match own {
            '\\' => {
                let next = rest
                    .chars()
                    .next()
                    .ok_or_else(|| Error::invalid(format!("the regular expression '{pattern}' ends in a backslash")))?;
                rest = &rest[next.len_utf8()..];
                let negation = if next.is_ascii_uppercase() { "^" } else { "" };
                let class = CLASSES.iter().find(|(letter, _)| *letter == next.to_ascii_lowercase());
                let posix =
                    POSIX_CLASSES.iter().find_map(|name| Some((name, rest.strip_prefix(&format!("{{{name}}}"))?)));
                out.has_end |= next == 'Z';
                out.backtracks |= matches!(next, '1'..='9' | 'k');
                match (next, class, posix) {
                    (_, Some((_, members)), _) => format!("[{negation}{members}]"),
                    ('p' | 'P', _, Some((name, after))) => {
                        rest = after;
                        format!("[[:{negation}{}:]]", name.to_lowercase())
                    }
                    ('p' | 'P' | 'x', ..)
                        if let Some((name, after)) = rest.strip_prefix('{').and_then(|inner| inner.split_once('}')) =>
                    {
                        rest = after;
                        format!("\\{next}{{{name}}}")
                    }
                    ('Q', ..) => {
                        let quoted;
                        (quoted, rest) = rest.split_once("\\E").unwrap_or((rest, ""));
                        quoted.chars().map(literal).collect()
                    }
                    ('b', ..) if for_backtracking => format!("(?:(?<={WORD})(?!{WORD})|(?<!{WORD})(?={WORD}))"),
                    ('B', ..) if for_backtracking => format!("(?:(?<={WORD})(?={WORD})|(?<!{WORD})(?!{WORD}))"),
                    ('b' | 'B', ..) => format!(r"(?-u:\{next})"),
                    ('Z', ..) => end.to_owned(),
                    ('R', ..) => r"(?:\r\n|[\n\x0B\f\r\x{85}\x{2028}\x{2029}])".to_owned(),
                    ('e', ..) => literal('\x1b'),
                    ('0' | 'X' | 'G' | 'c' | 'K', ..) => return Err(refused(&format!("\\{next}"))),
                    _ if next.is_ascii_alphanumeric() => format!("\\{next}"),
                    _ => literal(next),
                }
            }
            '[' => {
                open_classes += 1;
                if is_in_class && rest.starts_with(':') {
                    rest = &rest[1..];
                    format!("[{}", literal(':'))
                } else {
                    own.to_string()
                }
            }
            ']' => {
                open_classes = open_classes.saturating_sub(1);
                own.to_string()
            }
            '~' | '-' if is_in_class && rest.starts_with(own) => literal(own),
            _ if folds_only_ascii && !own.is_ascii() && (own.is_lowercase() || own.is_uppercase()) => match is_in_class
            {
                true => return Err(refused("the flag i without u, and a class with a letter that is not ASCII")),
                false => format!("(?-i:{own})"),
            },
            _ if is_in_class => own.to_string(),
            '.' if !dot_takes_all => r"[^\n\r\x{85}\x{2028}\x{2029}]".to_owned(),
            '$' if !has_lines => {
                out.has_end = true;
                end.to_owned()
            }
            _ => {
                let looks_around = ["?=", "?!", "?<=", "?<!", "?>"].iter().any(|start| rest.starts_with(start));
                out.backtracks |= (own == '(' && looks_around) || ("*+?}".contains(own) && rest.starts_with('+'));
                own.to_string()
            }
        };
    }
    Ok(out)
}

fn literal(character: char) -> String {
    format!("\\x{{{:x}}}", u32::from(character))
}
