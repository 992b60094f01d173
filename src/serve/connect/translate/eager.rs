//! The relations whose rows are computed while the plan is translated, since their result depends on the rows themselves.

use std::collections::VecDeque;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::sql::sqlparser::ast::{Expr, Ident, OrderByExpr, SelectItem, Value};
use futures::TryStreamExt;

use super::relations::count;
use super::{Translator, select, too_complex};
use crate::error::{Error, Result};
use crate::serve::connect::held::{Holder, held_batch};
use crate::serve::connect::proto::relation::RelType;
use crate::serve::connect::show::{Cells, escaped, truncated};
use crate::serve::connect::types::labels_of;
use crate::syntax::dataset::{Dataset, Source, Step};
use crate::syntax::trees::{call, column_at, text};
use crate::table::report::{rows as report, texts};

/// Spark's limit.
const MAX_PIVOT_VALUES: usize = 10_000;

impl Translator<'_> {
    pub(super) async fn computed(&mut self, rows: Dataset, kind: RelType) -> Result<Dataset> {
        let shown = match kind {
            RelType::ShowString(own) => match self.cells(rows, own.num_rows, own.truncate).await? {
                cells if own.vertical => cells.records(),
                cells => cells.table(own.truncate > 0),
            },
            RelType::HtmlString(own) => self.cells(rows, own.num_rows, own.truncate).await?.html(),
            RelType::Tail(own) => return self.tail(rows, count(own.limit)?).await,
            _ => return Err(Error::internal("this relation is not computed at once")),
        };
        let shown = held_batch(self.client, &report(vec![("show_string", texts([Some(shown)]))])?)?;
        Ok(Dataset { source: Source::Rows(shown), steps: Vec::new() })
    }

    async fn cells(&mut self, mut rows: Dataset, most: i32, truncate: i32) -> Result<Cells> {
        let (most, truncate) = (usize::try_from(most).unwrap_or(0), usize::try_from(truncate).unwrap_or(0));
        rows.steps.push(Step::Limit { skip: 0, fetch: Some(most + 1) });
        let statement = self.prepare_query(rows).await?;
        let (schema, mut batches) = (statement.schema().clone(), self.start(statement).await?);
        let (mut rows, memory) = (Vec::new(), self.client.reservation());
        while let Some(batch) = batches.try_next().await? {
            let spark = self.draft.spark()?;
            let columns = batch.columns().iter().zip(schema.fields()).map(|(values, field)| spark.shown(values, field));
            let columns = columns.collect::<Result<Vec<_>>>()?;
            // The text is copied twice more before it is sent.
            memory.try_grow(3 * columns.iter().map(|own| own.get_array_memory_size()).sum::<usize>())?;
            for row in 0..batch.num_rows() {
                let cell = |column: &datafusion::arrow::array::ArrayRef| {
                    let value = column
                        .as_string_view_opt()
                        .filter(|_| column.is_valid(row))
                        .map_or("NULL", |all| all.value(row));
                    truncated(escaped(value), truncate)
                };
                rows.push(columns.iter().map(cell).collect());
            }
        }
        let has_more = rows.len() > most;
        rows.truncate(most);
        Ok(Cells { names: labels_of(&schema).iter().map(|name| escaped(name)).collect(), rows, has_more })
    }

    async fn tail(&mut self, rows: Dataset, most: usize) -> Result<Dataset> {
        let statement = self.prepare_query(rows).await?;
        let (mut holder, mut batches) = (Holder::new(self.client, statement.schema()), self.start(statement).await?);
        let (mut last, mut count, memory) = (VecDeque::<RecordBatch>::new(), 0, self.client.reservation());
        while let Some(batch) = batches.try_next().await? {
            count += batch.num_rows();
            memory.try_grow(batch.get_array_memory_size())?;
            last.push_back(batch);
            while let Some(first) = last.pop_front_if(|first| count - first.num_rows() >= most) {
                count -= first.num_rows();
                memory.shrink(first.get_array_memory_size());
            }
        }
        drop(memory);
        last.iter().try_for_each(|batch| holder.add(batch))?;
        Ok(Dataset {
            source: Source::Rows(holder.finish()?),
            steps: vec![Step::Limit { skip: count.saturating_sub(most), fetch: None }],
        })
    }

    /// In order, and as text, which the pivot casts back.
    pub(super) async fn distinct_values(&mut self, mut rows: Dataset, key: Expr) -> Result<Vec<Expr>> {
        let only = |expr| select(vec![SelectItem::ExprWithAlias { expr, alias: Ident::new("key") }]);
        rows.steps.extend([
            only(key),
            Step::Deduplicate(None),
            Step::Sort(vec![OrderByExpr { expr: column_at(0), options: Default::default(), with_fill: None }]),
            Step::Limit { skip: 0, fetch: Some(MAX_PIVOT_VALUES + 1) },
            only(call("string", [column_at(0)])),
        ]);
        let statement = self.prepare_query(rows).await?;
        let (mut values, batches) = (Vec::new(), self.start(statement).await?.try_collect::<Vec<_>>().await?);
        for batch in batches {
            let all =
                crate::table::arrays::checked_cast(batch.column(0), &datafusion::arrow::datatypes::DataType::Utf8)?;
            values.extend(all.as_string::<i32>().iter().map(|own| own.map_or(Expr::value(Value::Null), text)));
        }
        if values.len() > MAX_PIVOT_VALUES {
            return Err(too_complex(format!("the column of a pivot has over {MAX_PIVOT_VALUES} values")));
        }
        Ok(values)
    }
}
