//! Spark's functions and operators, with Spark's types and its answers in ANSI mode.
//!
//! Each family has a table of [`Entry`]s. An entry gets a [`Call`] whose arguments are typed already, adds the casts that
//! Spark would add, and gives an expression whose type is final. That is one of DataFusion's where the two agree, so that
//! its optimizer can still see it, and else a kernel of ours.

mod aggregates;
mod arithmetic;
mod arrays;
mod call;
mod casts;
mod ciphers;
#[cfg(feature = "serve")]
mod clients;
mod conditions;
mod csv;
mod dates;
mod encodings;
mod formats;
mod generators;
mod hashes;
mod interval_text;
mod intervals;
mod java_regex;
mod json;
mod json_paths;
mod json_text;
pub(crate) mod json_types;
mod kernel;
mod lambdas;
mod legacy;
mod lists;
mod literals;
mod maps;
mod math;
mod number_formats;
mod patterns;
mod percentiles;
mod printing;
mod random;
mod records;
mod reference;
mod regexes;
mod rounding;
mod sequences;
mod sketches;
mod strings;
mod time;
mod timestamps;
mod types;
mod urls;
mod variants;
mod xml;

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

pub(crate) use self::call::{Call, Context, Typed};
#[cfg(feature = "serve")]
pub(crate) use self::clients::interval_fields;
pub(crate) use self::csv::Inference;
pub(crate) use self::generators::{generate, is_generator};
pub(crate) use self::lambdas::{Body, Lambdas, apply_with_lambdas, takes_lambda};
pub(crate) use self::literals::{interval, number, number_label, typed_literal};
#[cfg(feature = "serve")]
pub(crate) use self::random::UserName;
pub(crate) use self::reference::{is_built_in, reference, refusal};
pub(crate) use self::types::{has_fields, type_name};
use crate::error::{Error, ErrorClass, Result};

/// How it is called, as in `substr|substring(str, pos[, len])`, and how it is bound. `...` stands for more arguments.
type Entry = (&'static str, fn(Call) -> Result<Typed>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Scalar,
    /// Its expression has aggregate calls, to which the binder adds DISTINCT, FILTER and OVER.
    Aggregate,
    Window,
}

pub(crate) struct Function {
    pub role: Role,
    pub name: &'static str,
    /// As in `(str, pos[, len])`.
    parameters: &'static str,
    bind: fn(Call) -> Result<Typed>,
}

const FAMILIES: &[(Role, &[Entry])] = &[
    (Role::Scalar, ciphers::FUNCTIONS),
    (Role::Scalar, csv::FUNCTIONS),
    (Role::Scalar, formats::FUNCTIONS),
    (Role::Scalar, number_formats::FUNCTIONS),
    (Role::Scalar, random::FUNCTIONS),
    (Role::Scalar, sequences::FUNCTIONS),
    (Role::Scalar, sketches::FUNCTIONS),
    (Role::Scalar, urls::FUNCTIONS),
    (Role::Scalar, variants::FUNCTIONS),
    (Role::Scalar, xml::FUNCTIONS),
    (Role::Aggregate, percentiles::AGGREGATES),
    (Role::Aggregate, sketches::AGGREGATES),
    (Role::Aggregate, variants::AGGREGATES),
    (Role::Scalar, arithmetic::FUNCTIONS),
    (Role::Scalar, arrays::FUNCTIONS),
    (Role::Scalar, conditions::FUNCTIONS),
    (Role::Scalar, dates::FUNCTIONS),
    (Role::Scalar, encodings::FUNCTIONS),
    (Role::Scalar, hashes::FUNCTIONS),
    (Role::Scalar, intervals::FUNCTIONS),
    (Role::Scalar, json::FUNCTIONS),
    (Role::Scalar, json_paths::FUNCTIONS),
    (Role::Scalar, maps::FUNCTIONS),
    (Role::Scalar, math::FUNCTIONS),
    (Role::Scalar, regexes::FUNCTIONS),
    (Role::Scalar, rounding::FUNCTIONS),
    (Role::Scalar, strings::FUNCTIONS),
    (Role::Scalar, timestamps::FUNCTIONS),
    (Role::Aggregate, aggregates::AGGREGATES),
    (Role::Window, aggregates::WINDOW_FUNCTIONS),
];

static FUNCTIONS: LazyLock<HashMap<&str, Function>> = LazyLock::new(|| {
    let mut all = HashMap::new();
    for &(role, entries) in FAMILIES {
        for (usage, bind) in entries {
            let (names, parameters) = usage.split_at(usage.find('(').unwrap_or(usage.len()));
            all.extend(names.split('|').map(|name| (name, Function { role, name, parameters, bind: *bind })));
        }
    }
    all
});

/// `name` is in lower case.
pub(crate) fn find(name: &str) -> Option<&'static Function> {
    FUNCTIONS.get(name)
}

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    // The others are operators, or steps of other functions.
    let is_word = |name: &&str| name.chars().all(|own| own.is_ascii_alphanumeric() || own == '_');
    FUNCTIONS.keys().copied().filter(is_word).filter(|name| !matches!(*name, "and" | "between" | "in" | "not" | "or"))
}

impl Function {
    pub fn parameter_names(&self) -> impl Iterator<Item = &'static str> {
        words(self.parameters)
    }

    /// For a parameter that named arguments have passed over.
    pub fn default_at(&self, place: usize) -> Result<Typed> {
        match (self.name, place) {
            ("mask", 1..=3) => Ok(Typed::text(["X", "x", "n"][place - 1])),
            _ => {
                let name = self.parameter_names().nth(place).unwrap_or_default();
                Err(Error::of(
                    ErrorClass::WrongNumberOfArguments,
                    format!("this call of {} needs the argument {name}", self.name),
                ))
            }
        }
    }

    fn arity(&self) -> RangeInclusive<usize> {
        let required = words(self.parameters.split('[').next().unwrap_or_default()).count();
        required..=if self.parameters.contains("...") { usize::MAX } else { self.parameter_names().count() }
    }

    pub fn apply(&self, context: &Context, args: Vec<Typed>) -> Result<Typed> {
        if !self.arity().contains(&args.len()) {
            let cause =
                format!("{} is called as {0}{}, and not with {} arguments", self.name, self.parameters, args.len());
            return Err(Error::of(ErrorClass::WrongNumberOfArguments, cause));
        }
        let call = Call::new(self.name, args, context);
        if call.has_parameter() && !conditions::TAKE_PARAMETERS.contains(&self.name) {
            let cause = format!("a parameter that goes into {} needs a type, as in CAST($1 AS INT)", self.name);
            return Err(Error::of(ErrorClass::TypeMismatch, cause));
        }
        (self.bind)(call)
    }
}

fn words(text: &'static str) -> impl Iterator<Item = &'static str> {
    text.split(|character: char| !character.is_alphanumeric() && character != '_').filter(|word| !word.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_has_two_entries() {
        let entries = FAMILIES.iter().flat_map(|(_, entries)| *entries);
        let listed = entries.map(|(usage, _)| usage.split('(').next().unwrap().split('|').count()).sum::<usize>();
        assert_eq!(listed, FUNCTIONS.len());
    }
}
