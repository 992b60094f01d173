//! The type of the values that were sampled at one place in the objects.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};

use super::bare_words::WORDS;
use crate::files::Options;
use crate::files::text::{Line, Mark, Moment, Moments, Number, Numbers};
use crate::table::json::Json;

const MAX_DEPTH: usize = 32;
/// More than this, and the keys are data.
const MAX_KEYS: usize = 10_000;

#[derive(Debug, Default)]
pub(super) enum Shape {
    #[default]
    Null,
    Boolean,
    Number(Numbers),
    /// With what they need as moments, while all are that.
    Text(Option<Moments>),
    Array(Box<Shape>),
    Object(Members),
    /// Only `NaN` or `Infinity` so far, which may be among numbers or among strings.
    Word,
    /// Of several kinds, so each is kept as its text.
    Mixed,
}

/// A column's key, and the line of the row that is being looked at.
struct Place<'a>(&'a str, &'a Line);

impl Place<'_> {
    fn notice(&self, cause: impl std::fmt::Display) {
        let Self(key, line) = self;
        line.notice(format!(
            "{key} {cause}, so that is read as text; set columns => {{'{key}': 'TYPE'}} to choose a type"
        ));
    }
}

#[derive(Debug, Default)]
pub(super) struct Members {
    /// In order of first sight.
    pub shapes: Vec<(String, Shape)>,
    indexes: HashMap<String, usize>,
    /// The index after that of the last key. Keys most often come in the order in which they were first seen.
    next: usize,
}

impl Members {
    /// The values of a column that `options` declares are not looked at.
    pub fn add_row(&mut self, row: &str, line: &Line, options: &Options) -> Result<(), String> {
        let Json::Object(members) = Json::of(row)? else { return Ok(()) };
        for (key, value) in members {
            let shape = self.shape(&key)?;
            if options.declared(&key).is_none() {
                let advice = |cause| format!("{key} {cause}; set columns => {{'{key}': 'STRING'}} to keep it as text");
                shape.add(value, 1, &Place(&key, line)).map_err(advice)?;
            }
        }
        Ok(())
    }

    fn shape(&mut self, key: &str) -> Result<&mut Shape, String> {
        let index = match self.shapes.get(self.next) {
            Some((expected, _)) if expected == key => self.next,
            _ => self.indexes.get(key).copied().unwrap_or(self.shapes.len()),
        };
        self.next = index + 1;
        if index == MAX_KEYS {
            return Err(format!("has over {MAX_KEYS} different keys"));
        }
        if index == self.shapes.len() {
            self.indexes.insert(key.to_owned(), index);
            self.shapes.push((key.to_owned(), Shape::Null));
        }
        Ok(&mut self.shapes[index].1)
    }
}

impl Shape {
    fn add(&mut self, value: &str, depth: usize, place: &Place) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("is nested more than {MAX_DEPTH} deep"));
        }
        let json = Json::of(value)?;
        let is_word = matches!(&json, Json::Text(text) if WORDS.contains(&&**text));
        let not_finite = || Number::parse(WORDS[0], Mark::Point).unwrap_or_default();
        match (&mut *self, &json) {
            (Self::Null | Self::Word, _) if is_word => *self = Self::Word,
            (Self::Word, Json::Number) => {
                let mut numbers = Numbers::default();
                numbers.add(&not_finite());
                *self = Self::Number(numbers);
            }
            (Self::Word, Json::Text(_)) => *self = Self::Text(None),
            _ => {}
        }
        if let Self::Null = self {
            *self = match json {
                Json::Null => Self::Null,
                Json::Boolean => Self::Boolean,
                Json::Number => Self::Number(Numbers::default()),
                Json::Text(_) => Self::Text(Some(Moments::default())),
                Json::Array(_) => Self::Array(Box::default()),
                Json::Object(_) => Self::Object(Members::default()),
            };
        }
        match (&mut *self, json) {
            (_, Json::Null) | (Self::Mixed, _) | (Self::Boolean, Json::Boolean) => {}
            (Self::Text(None) | Self::Word, Json::Text(_)) => {}
            (Self::Number(numbers), _) if is_word => numbers.add(&not_finite()),
            (Self::Number(numbers), Json::Number) => {
                numbers.add(&Number::parse(value, Mark::Point).ok_or("has a number that is out of range")?);
            }
            (Self::Text(Some(moments)), Json::Text(text)) => {
                let moment = Moment::parse_iso(&text).inspect(|moment| moments.add(moment));
                if moments.conflict().inspect(|cause| place.notice(format_args!("has a time that {cause}"))).is_some()
                    || moment.is_none()
                {
                    *self = Self::Text(None);
                }
            }
            (Self::Array(element), Json::Array(values)) => {
                values.into_iter().try_for_each(|value| element.add(value, depth + 1, place))?;
            }
            (Self::Object(members), Json::Object(values)) => {
                values.into_iter().try_for_each(|(key, value)| members.shape(&key)?.add(value, depth + 1, place))?;
            }
            (shape, json) => {
                place.notice(format_args!("has {} where it had {}", json.kind(), shape.kind()));
                *shape = Self::Mixed;
            }
        }
        Ok(())
    }

    fn kind(&self) -> &'static str {
        let example = match self {
            Self::Null | Self::Mixed => Json::Null,
            Self::Boolean => Json::Boolean,
            Self::Number(_) => Json::Number,
            Self::Text(_) | Self::Word => Json::Text("".into()),
            Self::Array(_) => Json::Array(Vec::new()),
            Self::Object(_) => Json::Object(Vec::new()),
        };
        example.kind()
    }

    /// What has no better type stays text.
    pub fn data_type(&self, zone: &str) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            // Programs write JSON, and their fractions are doubles.
            Self::Number(numbers) => numbers.data_type(-1).unwrap_or(DataType::Utf8View),
            Self::Text(Some(moments)) => moments.data_type(zone),
            Self::Array(element) => DataType::List(Arc::new(Field::new("element", element.data_type(zone), true))),
            Self::Object(Members { shapes, .. }) if !shapes.is_empty() => DataType::Struct(
                shapes.iter().map(|(key, shape)| Field::new(key, shape.data_type(zone), true)).collect(),
            ),
            _ => DataType::Utf8View,
        }
    }
}
