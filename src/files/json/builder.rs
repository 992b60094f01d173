//! Builds an array of any type from JSON values.

use std::collections::HashMap;
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::files::text::{Column, Style};
use crate::table::json::{Cursor, Json, Malformed, why_malformed};
use datafusion::arrow::array::{ArrayRef, AsArray, ListArray, MapArray, NullBufferBuilder, StructArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields};

/// Why a row was not taken.
pub(super) enum Fault {
    Malformed,
    Misfit(String),
}

impl From<Malformed> for Fault {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

impl Fault {
    pub fn cause(self, row: &str) -> String {
        match self {
            Self::Malformed => why_malformed(row),
            Self::Misfit(cause) => cause,
        }
    }
}

pub(super) enum Builder {
    /// Text takes any value, as its JSON if it is no string.
    Leaf(Column),
    /// A list, or a map as a list of entries.
    Repeated {
        element: Box<Builder>,
        field: FieldRef,
        is_map: bool,
        lengths: Vec<usize>,
        nulls: NullBufferBuilder,
    },
    Struct(Members),
}

pub(super) struct Members {
    fields: Fields,
    /// Each known key, with its child if it is wanted.
    keys: Vec<(String, Option<usize>)>,
    places: HashMap<String, usize>,
    children: Vec<Builder>,
    is_given: Vec<bool>,
    nulls: NullBufferBuilder,
}

impl Members {
    pub fn new(fields: &Fields, wanted: &[usize], style: impl Fn(&str) -> Style) -> Result<Self> {
        let mut keys: Vec<_> = fields.iter().map(|field| (field.name().clone(), None)).collect();
        wanted.iter().enumerate().for_each(|(child, place)| keys[*place].1 = Some(child));
        let places = keys.iter().map(|(key, _)| key.clone()).zip(0..).collect();
        let fields: Fields = wanted.iter().map(|index| Arc::clone(&fields[*index])).collect();
        let children =
            fields.iter().map(|field| Builder::new(field.data_type(), &style(field.name()))).collect::<Result<_>>()?;
        Ok(Self {
            is_given: vec![false; fields.len()],
            fields,
            keys,
            places,
            children,
            nulls: NullBufferBuilder::new(0),
        })
    }

    /// Takes the object at the cursor. After a fault, the columns may have different lengths.
    pub fn push(&mut self, cursor: &mut Cursor) -> Result<(), Fault> {
        // Keys most often come in the order in which they were first seen.
        let mut next = 0;
        cursor.members(|key, cursor| {
            let is_next = self.keys.get(next).is_some_and(|(own, _)| *own == key);
            let Some(place) = (if is_next { Some(next) } else { self.places.get(&*key).copied() }) else {
                return Err(Fault::Misfit(format!(
                    "the key {key} is in none of the rows that were sampled, or not in the type that was given; \
                     set full_scan => true or add it to columns"
                )));
            };
            next = place + 1;
            match self.keys[place].1 {
                Some(child) if std::mem::replace(&mut self.is_given[child], true) => {
                    Err(Fault::Misfit(format!("the key {key} comes twice in one object")))
                }
                Some(child) => self.children[child].push(cursor, &key),
                None => Ok(cursor.value().map(drop)?),
            }
        })?;
        self.end_row(true);
        Ok(())
    }

    fn end_row(&mut self, is_valid: bool) {
        self.nulls.append(is_valid);
        for (child, is_given) in self.children.iter_mut().zip(&mut self.is_given) {
            if !std::mem::take(is_given) {
                child.push_null();
            }
        }
    }

    pub fn finish(&mut self) -> Result<StructArray> {
        let (length, columns) =
            (self.nulls.len(), self.children.iter_mut().map(Builder::finish).collect::<Result<_>>()?);
        Ok(StructArray::try_new_with_length(self.fields.clone(), columns, self.nulls.finish(), length)?)
    }
}

impl Builder {
    fn new(data_type: &DataType, style: &Style) -> Result<Self> {
        Ok(match data_type {
            DataType::Struct(fields) => {
                Self::Struct(Members::new(fields, &Vec::from_iter(0..fields.len()), |_| style.clone())?)
            }
            DataType::List(field) | DataType::Map(field, _) => Self::Repeated {
                element: Box::new(Self::new(field.data_type(), style)?),
                field: Arc::clone(field),
                is_map: matches!(data_type, DataType::Map(..)),
                lengths: Vec::new(),
                nulls: NullBufferBuilder::new(0),
            },
            _ => Self::Leaf(Column::new(data_type, style)?),
        })
    }

    fn push_null(&mut self) {
        match self {
            Self::Leaf(column) => column.push_null(),
            Self::Struct(members) => members.end_row(false),
            Self::Repeated { lengths, nulls, .. } => {
                lengths.push(0);
                nulls.append_null();
            }
        }
    }

    fn push(&mut self, cursor: &mut Cursor, name: &str) -> Result<(), Fault> {
        match (self, cursor.peek()) {
            (any, Some(b'n')) => Ok(cursor.value().map(|_| any.push_null())?),
            (Self::Leaf(column), Some(b'"')) => column.push(&cursor.string()?, name).map_err(Fault::Misfit),
            (Self::Leaf(column), _) => column.push(cursor.value()?, name).map_err(Fault::Misfit),
            (Self::Struct(members), Some(b'{')) => members.push(cursor),
            (Self::Repeated { element, is_map, lengths, nulls, .. }, Some(open))
                if open == if *is_map { b'{' } else { b'[' } =>
            {
                let mut length = 0;
                match is_map {
                    true => {
                        cursor.members(|key, cursor| element.push_entry(&key, cursor, name).map(|()| length += 1))?
                    }
                    false => cursor.elements(|cursor| element.push(cursor, name).map(|()| length += 1))?,
                }
                lengths.push(length);
                nulls.append_non_null();
                Ok(())
            }
            _ => {
                let kind = Json::of(cursor.value()?).map_err(Fault::Misfit)?.kind();
                Err(Fault::Misfit(format!("{name} has {kind}, which does not fit its type")))
            }
        }
    }

    fn push_entry(&mut self, key: &str, cursor: &mut Cursor, name: &str) -> Result<(), Fault> {
        if let Self::Struct(Members { children, nulls, .. }) = self
            && let [Self::Leaf(keys), values] = &mut children[..]
        {
            nulls.append_non_null();
            keys.push(key, name).map_err(Fault::Misfit)?;
            return values.push(cursor, name);
        }
        Err(Fault::Misfit(format!("the keys of {name} cannot be of a nested type")))
    }

    fn finish(&mut self) -> Result<ArrayRef> {
        Ok(match self {
            Self::Leaf(column) => column.finish()?,
            Self::Struct(members) => Arc::new(members.finish()?),
            Self::Repeated { element, field, is_map, lengths, nulls } => {
                let (field, offsets) = (Arc::clone(field), OffsetBuffer::from_lengths(lengths.drain(..)));
                let values = element.finish()?;
                if *is_map {
                    let entries = values.as_struct_opt().ok_or_else(|| Error::invalid("a map needs entries"))?;
                    Arc::new(MapArray::try_new(field, offsets, entries.clone(), nulls.finish(), false)?)
                } else {
                    Arc::new(ListArray::try_new(field, offsets, values, nulls.finish())?)
                }
            }
        })
    }
}
