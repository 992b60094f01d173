//! Generated columns and identity columns, as the annotations of a schema record them.

use chrono::{Days, Months, NaiveDate, NaiveTime};

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use super::Json;
use super::actions::FileAction;
use super::columns::{Columns, PHYSICAL_NAME};
use super::protocol::Protocol;
use crate::error::{Error, Result};
use crate::table::{Field, Generated, Identity, Primitive, Schema, Value};

const EXPRESSION: &str = "delta.generationExpression";
const START: &str = "delta.identity.start";
const STEP: &str = "delta.identity.step";
const ALLOWS_EXPLICIT_INSERT: &str = "delta.identity.allowExplicitInsert";
const HIGH_WATER_MARK: &str = "delta.identity.highWaterMark";

/// Spark cannot alter a table whose generated column calls any other function.
const FUNCTIONS: &str = include_str!("generation_functions.txt");
/// These can stand before a bracket too: keywords, and casts that are written as calls.
const OTHER_WORDS: &str = "all any between case else escape from then struct try_cast bigint binary boolean date decimal \
    double float int numeric smallint string timestamp tinyint varchar";

/// The names and keywords of an expression in lower case, each with whether a bracket follows it.
fn words(sql: &str) -> Vec<(String, bool)> {
    let mut tokens = Tokenizer::new(&GenericDialect, sql).tokenize().unwrap_or_default();
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    let word = |(index, token): (usize, &Token)| match token {
        Token::Word(word) => Some((word.value.to_lowercase(), tokens.get(index + 1) == Some(&Token::LParen))),
        _ => None,
    };
    tokens.iter().enumerate().filter_map(word).collect()
}

pub(super) fn is_literal(sql: &str) -> bool {
    let is_keyword =
        |word: &str| ["true", "false", "date", "timestamp", "timestamp_ntz", "l", "bd", "d", "f"].contains(&word);
    words(sql).iter().all(|(word, is_call)| !is_call && is_keyword(word))
}

pub(super) fn mentions(sql: &str, column: &str) -> bool {
    words(sql).contains(&(column.to_lowercase(), false))
}

pub(super) fn check_functions(sql: &str) -> Result<()> {
    let is_allowed =
        |name: &str| [FUNCTIONS, OTHER_WORDS].into_iter().flat_map(str::split_whitespace).any(|own| own == name);
    match words(sql).into_iter().find(|(name, is_call)| *is_call && !is_allowed(name)) {
        Some((name, _)) => Err(Error::unsupported(format!("Spark does not allow {name} in a generated column"))),
        None => Ok(()),
    }
}

/// An annotation counts only in a table that has its feature. Old versions of Spark copied annotations to other tables.
pub(super) fn read(notes: &Json, protocol: &Protocol) -> Option<Generated> {
    parse_notes(notes).filter(|generated| protocol.has(annotations(generated).1))
}

/// Takes out the annotations that do not count, before a new feature could make them.
pub(super) fn forget_stray(notes: &mut serde_json::Map<String, Json>) {
    notes.retain(|key, _| !is_ours(key));
}

fn is_ours(key: &str) -> bool {
    key == EXPRESSION || key.starts_with("delta.identity.")
}

pub(super) fn is_stray(notes: &Json, protocol: &Protocol) -> bool {
    parse_notes(notes).is_some() && read(notes, protocol).is_none()
}

fn parse_notes(notes: &Json) -> Option<Generated> {
    let identity = || {
        let (start, step) = (notes[START].as_i64()?, notes[STEP].as_i64().filter(|step| *step != 0)?);
        Some(Identity { start, step, allows_explicit_insert: notes[ALLOWS_EXPLICIT_INSERT] == true })
    };
    notes[EXPRESSION].as_str().map(|sql| Generated::Expression(sql.to_owned())).or(identity().map(Generated::Identity))
}

/// Whether annotations say that a column is generated, whether or not [`read`] can make sense of them.
pub(super) fn is_mentioned(notes: &serde_json::Map<String, Json>) -> bool {
    notes.keys().any(|key| is_ours(key))
}

/// The annotations of a new column, and the table feature that they need.
pub(super) fn annotations(generated: &Generated) -> (Vec<(&'static str, Json)>, &'static str) {
    match generated {
        Generated::Expression(sql) => (vec![(EXPRESSION, sql.as_str().into())], "generatedColumns"),
        Generated::Identity(Identity { start, step, allows_explicit_insert }) => (
            vec![
                (START, (*start).into()),
                (STEP, (*step).into()),
                (ALLOWS_EXPLICIT_INSERT, (*allows_explicit_insert).into()),
            ],
            "identityColumns",
        ),
    }
}

fn parse(schema: &str) -> Result<Json> {
    serde_json::from_str(schema).map_err(Error::invalid)
}

/// Of the top-level column at `index`.
pub(super) fn high_water_mark(schema: &str, index: usize) -> Option<i64> {
    parse(schema).ok()?["fields"][index]["metadata"][HIGH_WATER_MARK].as_i64()
}

/// The text of `schema` with new high-water marks, which are given by field id.
pub(super) fn with_marks(text: &str, schema: &Schema, marks: &[(i32, i64)]) -> Result<String> {
    let mut json = parse(text)?;
    for (json, field) in json["fields"].as_array_mut().into_iter().flatten().zip(&schema.fields) {
        if let Some((_, mark)) = marks.iter().rfind(|(id, _)| *id == field.id) {
            json["metadata"][HIGH_WATER_MARK] = (*mark).into();
        }
    }
    Ok(json.to_string())
}

/// The schema `then`, with the high-water marks of identity columns as they are `now`. Lower ones would hand out
/// values a second time.
pub(super) fn with_marks_of(then: &str, now: &str) -> Result<String> {
    if !now.contains(HIGH_WATER_MARK) {
        return Ok(then.to_owned());
    }
    let stored_name = |field: &Json| field["metadata"].get(PHYSICAL_NAME).unwrap_or(&field["name"]).clone();
    let (mut then, now) = (parse(then)?, parse(now)?);
    for field in then["fields"].as_array_mut().into_iter().flatten() {
        let current =
            now["fields"].as_array().into_iter().flatten().find(|other| stored_name(other) == stored_name(field));
        let step = field["metadata"][STEP].as_i64();
        if let Some((mark, step)) = current.and_then(|current| current["metadata"][HIGH_WATER_MARK].as_i64()).zip(step)
        {
            let old = field["metadata"][HIGH_WATER_MARK].as_i64().unwrap_or(mark);
            field["metadata"][HIGH_WATER_MARK] = if step < 0 { mark.min(old) } else { mark.max(old) }.into();
        }
    }
    Ok(then.to_string())
}

/// Bounds for a timestamp column in a file, if its partition is generated from that column's day, month or year. They
/// let a filter on the timestamp skip partitions whose files have no statistics for it.
pub(super) fn bounds_from_partition(source: &Field, file: &FileAction, columns: &Columns) -> Option<(Value, Value)> {
    let Primitive::Timestamp { zoned, .. } = source.ty.as_primitive()? else { return None };
    let fields = &columns.schema.fields;
    // Spaces are ignored below, which would mix up two such names.
    if !fields.contains(source) || fields.iter().any(|field| field.name.contains(char::is_whitespace)) {
        return None;
    }
    // Letter case counts only in the pattern of a date.
    let value_of = |forms: &[&str], pattern: &str| {
        columns.spec().fields.iter().find_map(|partition| {
            let sql = columns.schema.field(partition.source_id)?.generation_expression()?;
            let sql = sql.replace(|character: char| character.is_whitespace() || character == '`', "");
            let is_form =
                |form: &&str| sql.eq_ignore_ascii_case(&format!("{}{pattern})", form.replace('$', &source.name)));
            let value = file.partition_values.as_ref()?.get(columns.physical_name(partition.source_id))?.as_deref();
            value.filter(|_| forms.iter().any(is_form) && sql.contains(pattern))
        })
    };
    let number = |forms: &[&str]| value_of(forms, "")?.parse::<u32>().ok();
    let formatted = |pattern| value_of(&["date_format($,"], pattern);
    let day = value_of(&["cast($asdate", "date($", "to_date($"], "").or(formatted("'yyyy-MM-dd'"));
    let (first, end) = if let Some(day) = day.and_then(|day| day.parse::<NaiveDate>().ok()) {
        (day, day.succ_opt()?)
    } else if let Some(month) = formatted("'yyyy-MM'").and_then(|month| format!("{month}-01").parse::<NaiveDate>().ok())
    {
        (month, month.checked_add_months(Months::new(1))?)
    } else {
        let (year, month) = (number(&["year($"])?, number(&["month($"]));
        let day = month.and(number(&["day($", "dayofmonth($"]));
        let first = NaiveDate::from_ymd_opt(year.try_into().ok()?, month.unwrap_or(1), day.unwrap_or(1))?;
        match day {
            Some(_) => (first, first.succ_opt()?),
            None => (first, first.checked_add_months(Months::new(if month.is_some() { 1 } else { 12 }))?),
        }
    };
    // The log does not say in which time zone the writer cut its days, nor by which calendar it counted old ones.
    let margin = Days::new(u64::from(*zoned));
    let micros = |day: NaiveDate| Value::Int(day.and_time(NaiveTime::MIN).and_utc().timestamp_micros().into());
    let bounds = (micros(first.checked_sub_days(margin)?), micros(end.checked_add_days(margin)?));
    (first >= NaiveDate::from_ymd_opt(1900, 1, 2)?).then_some(bounds)
}
