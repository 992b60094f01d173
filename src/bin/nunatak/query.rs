//! Statements that the shell runs for its own use.

use nunatak::datafusion::arrow::array::{Array, RecordBatch};
use nunatak::datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use nunatak::{Result, Session};

/// Each value as text, or `None` for NULL.
pub type Row = Vec<Option<String>>;

pub fn cells(batch: &RecordBatch) -> Result<Vec<Row>> {
    let (options, mut rows) = (FormatOptions::new().with_null("NULL"), vec![Row::new(); batch.num_rows()]);
    for array in batch.columns() {
        let (formatter, nulls) = (ArrayFormatter::try_new(array, &options)?, array.logical_nulls());
        for (index, row) in rows.iter_mut().enumerate() {
            let is_valid = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(index));
            row.push(is_valid.then(|| formatter.value(index).try_to_string()).transpose()?);
        }
    }
    Ok(rows)
}

pub async fn rows(session: &Session, sql: &str) -> Result<Vec<Row>> {
    let batches = session.prepare(sql).await?.collect().await?;
    Ok(batches.iter().map(cells).collect::<Result<Vec<_>>>()?.concat())
}

pub async fn column(session: &Session, sql: &str, index: usize) -> Result<Vec<String>> {
    Ok(rows(session, sql).await?.into_iter().filter_map(|row| row.into_iter().nth(index)?).collect())
}

/// What a user typed as a name, in a form that can be nothing else.
pub fn name(session: &Session, typed: &str) -> String {
    format!("IDENTIFIER({})", session.dialect().string(typed))
}
