//! `SUMMARIZE`, which the shell turns into a query that reads the rows once.

use nunatak::datafusion::arrow::datatypes::DataType;
use nunatak::datafusion::sql::sqlparser::tokenizer::Token;
use nunatak::display::type_name;
use nunatak::{Dialect, Result, Session};

use crate::lexer::{first_token, is_one_of, tokens};

const KEYWORD: &str = "summarize";
const STATISTICS: [&str; 9] = ["min", "max", "approx_unique", "avg", "std", "q25", "q50", "q75", "count"];

/// The query whose rows `statement` summarizes, if it is a SUMMARIZE. Its words keep their places, for an error to point at.
pub fn source(statement: &str) -> Option<String> {
    let keyword = first_token(statement).filter(|bytes| statement[bytes.clone()].eq_ignore_ascii_case(KEYWORD))?;
    let rest = &statement[keyword.end..];
    let first = tokens(rest).into_iter().find(|(_, token)| !matches!(token, Token::Whitespace(_)));
    let is_query = first.is_some_and(|(_, token)| is_one_of(&token, ["select", "with", "from", "values"]));
    let start = if is_query { "" } else { "FROM" };
    Some(format!("{}{start:<width$}{rest}", &statement[..keyword.start], width = KEYWORD.len()))
}

/// In the order of [`STATISTICS`]. `None` for those that the type does not have.
fn aggregates(column: &str, ty: &DataType, dialect: Dialect) -> [Option<String>; 9] {
    let (distinct, quantile) = match dialect {
        Dialect::Spark => ("approx_count_distinct", "percentile_approx"),
        _ => ("approx_distinct", "approx_percentile_cont"),
    };
    let is_plain = ty.is_numeric() || ty.is_temporal() || ty.is_string() || *ty == DataType::Boolean;
    let text = |value: String| format!("CAST({value} AS STRING)");
    let number =
        |function: &str, more: &str| ty.is_numeric().then(|| format!("{function}(CAST({column} AS DOUBLE){more})"));
    let counted = if ty.is_integer() { column.to_owned() } else { text(column.to_owned()) };
    [
        is_plain.then(|| text(format!("min({column})"))),
        is_plain.then(|| text(format!("max({column})"))),
        is_plain.then(|| format!("CAST({distinct}({counted}) AS BIGINT)")),
        number("avg", ""),
        number("stddev", ""),
        number(quantile, ", 0.25"),
        number(quantile, ", 0.5"),
        number(quantile, ", 0.75"),
        Some(format!("count({column})")),
    ]
}

/// It has a row for each column of `source`.
pub async fn query(session: &Session, source: &str) -> Result<String> {
    let (prepared, dialect) = (session.prepare(source).await?, session.dialect());
    let (mut names, mut rows, mut computed) = (Vec::new(), Vec::new(), vec!["count(*) AS total".to_owned()]);
    let mut choices = STATISTICS.map(|_| String::new());
    for (place, field) in prepared.schema().fields().iter().enumerate() {
        let (name, ty) = (dialect.string(field.name()), dialect.string(&type_name(field.data_type())));
        rows.push(format!("({place}, {name}, {ty})"));
        names.push(format!("c{place}"));
        for (index, value) in aggregates(&names[place], field.data_type(), dialect).iter().enumerate() {
            if let Some(value) = value {
                computed.push(format!("{value} AS s{index}_{place}"));
                choices[index] += &format!(" WHEN {place} THEN s{index}_{place}");
            }
        }
    }
    let chosen = |choices: &String| {
        if choices.is_empty() { "CAST(NULL AS DOUBLE)".to_owned() } else { format!("CASE place{choices} END") }
    };
    let shown: Vec<_> =
        choices.iter().zip(STATISTICS).map(|(own, name)| format!("{} AS `{name}`", chosen(own))).collect();
    Ok(format!(
        "SELECT column_name, column_type, {}, total - {} AS `nulls`
         FROM (SELECT {} FROM ({source}\n) AS summarized({})) AS statistics
         CROSS JOIN (VALUES {}) AS described(place, column_name, column_type) ORDER BY place",
        shown.join(", "),
        chosen(&choices[STATISTICS.len() - 1]),
        computed.join(", "),
        names.join(", "),
        rows.join(", "),
    ))
}
