//! `describe` and `summary`: one aggregation, whose results become a row for each statistic.

use datafusion::sql::sqlparser::ast::{self, CastKind, Ident, Value};

use super::visible;
use crate::bind::query::scope::Labelled;
use crate::bind::query::{Binder, Relation};
use crate::error::{Error, Result};
use crate::functions::spark::Typed;
use crate::syntax::trees::{call, cast, column_at};

/// A string that is no number is left out of the statistics that need numbers.
fn statistic(name: &str, column: ast::Expr, is_string: bool) -> Result<ast::Expr> {
    let number = if is_string { cast(CastKind::TryCast, column.clone(), "DOUBLE".to_owned()) } else { column.clone() };
    let percent = name.strip_suffix('%').and_then(|digits| digits.parse::<f64>().ok());
    let value = match &*name.to_lowercase() {
        own @ ("count" | "min" | "max" | "approx_count_distinct") => call(own, [column]),
        own @ ("mean" | "stddev") => call(own, [number]),
        "count_distinct" => call("size", [call("collect_set", [column])]),
        _ if let Some(percent @ 0.0..=100.0) = percent => {
            call("percentile_approx", [number, ast::Expr::value(Value::Number(format!("{}D", percent / 100.0), false))])
        }
        _ => {
            return Err(Error::invalid(format!(
                "{name} is no statistic; there are count, mean, stddev, min, max and 25%"
            )));
        }
    };
    Ok(cast(CastKind::Cast, value, "STRING".to_owned()))
}

impl Binder<'_> {
    pub(super) fn summary(&mut self, rows: Relation, names: &[Vec<Ident>], statistics: &[String]) -> Result<Relation> {
        let rows = match names {
            [] => rows,
            _ => self.projected(rows, &[], |binder| {
                for name in names {
                    let output = binder.output(&ast::Expr::CompoundIdentifier(name.clone()), None)?;
                    binder.frame()?.outputs.push(output);
                }
                Ok(())
            })?,
        };
        let lists = self.grouped(rows, &[], |binder| {
            let labels = binder.apply("array", statistics.iter().map(|name| Typed::text(name)).collect::<Vec<_>>())?;
            binder.add_output("summary", labels)?;
            for (place, own) in visible(&binder.frame()?.columns).iter().enumerate() {
                let ty = binder.typed_column(own)?.ty;
                if ty.is_numeric() || ty.is_string() {
                    let values = statistics.iter().map(|name| statistic(name, column_at(place), ty.is_string()));
                    let list = binder.spark_expr(&call("array", values.collect::<Result<Vec<_>>>()?))?;
                    binder.add_output(&own.label, list)?;
                }
            }
            Ok(Some(vec![Vec::new()]))
        })?;
        self.projected(lists, &[], |binder| {
            for own in binder.frame()?.columns.clone() {
                let element = binder.define_unnest(&own.label, binder.typed_column(&own)?.expr, false)?;
                binder.frame()?.outputs.push(Labelled::new(&own.label, element));
            }
            Ok(())
        })
    }
}
