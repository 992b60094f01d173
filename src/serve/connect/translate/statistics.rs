//! The calls of `DataFrame.stat`, each as the aggregate or the filter that means the same.

use datafusion::sql::sqlparser::ast::{AccessExpr, BinaryOperator, Expr, Ident, SelectItem, Value};

use super::functions::{case, lambda};
use super::literals::{double, number};
use super::{Translator, select};
use crate::error::{Error, Result};
use crate::serve::connect::errors::{lacks, refused};
use crate::serve::connect::proto::relation::RelType;
use crate::syntax::dataset::{Aggregate, Dataset, Grouping, Missing, Step};
use crate::syntax::trees::{binary, call, text};

fn named(expr: Expr, name: impl Into<String>) -> SelectItem {
    SelectItem::ExprWithAlias { expr, alias: Ident::new(name) }
}

impl Translator<'_> {
    pub(super) async fn statistic(&mut self, mut rows: Dataset, kind: RelType) -> Result<Dataset> {
        let step = match kind {
            RelType::Cov(own) => select(vec![named(
                call("coalesce", [self.of_pair("covar_samp", [own.col1, own.col2])?, double(0.0)]),
                "cov",
            )]),
            RelType::Corr(own) if own.method.as_ref().is_some_and(|own| own != "pearson") => {
                return Err(refused("that kind of correlation"));
            }
            RelType::Corr(own) => select(vec![named(
                call("coalesce", [self.of_pair("corr", [own.col1, own.col2])?, double(f64::NAN)]),
                "corr",
            )]),
            RelType::ApproxQuantile(own) => {
                let accuracy = (1.0 / own.relative_error.abs()).ceil().clamp(1.0, i32::MAX.into()) as i32;
                let quantiles = |name: &String| {
                    let values = call("nanvl", [call("double", [self.column(name, None)?]), Expr::value(Value::Null)]);
                    let found = call(
                        "percentile_approx",
                        [values, call("array", own.probabilities.iter().copied().map(double)), number(accuracy)],
                    );
                    Ok(call("coalesce", [found, call("array", [])]))
                };
                select(vec![named(
                    call("array", own.cols.iter().map(quantiles).collect::<Result<Vec<_>>>()?),
                    "approx_quantile",
                )])
            }
            RelType::FreqItems(own) => {
                let most = (1.0 / own.support.unwrap_or(0.01)).clamp(1.0, 10_000.0) as i32;
                let items = |name: &String| {
                    let (entry, item) = (Ident::new("entry"), AccessExpr::Dot(Expr::Identifier(Ident::new("item"))));
                    let item = Expr::CompoundFieldAccess {
                        root: Box::new(Expr::Identifier(entry.clone())),
                        access_chain: vec![item],
                    };
                    let counted = call("approx_top_k", [self.column(name, None)?, number(most)]);
                    Ok(named(call("transform", [counted, lambda([entry], item)]), format!("{name}_freqItems")))
                };
                select(own.cols.iter().map(items).collect::<Result<_>>()?)
            }
            RelType::Crosstab(own) => {
                let mut shown =
                    |name| Ok::<_, Error>(call("coalesce", [call("string", [self.column(name, None)?]), text("null")]));
                let (row, key) = (named(shown(&own.col1)?, format!("{}_{}", own.col1, own.col2)), shown(&own.col2)?);
                let values = self.distinct_values(rows.clone(), key.clone()).await?;
                rows.steps.push(Step::Aggregate(Box::new(Aggregate {
                    keys: vec![row],
                    values: vec![SelectItem::UnnamedExpr(call("count", [number(1)]))],
                    grouping: Grouping::Pivot { key: Box::new(key), values },
                    unlisted: Vec::new(),
                })));
                Step::Missing(Missing::Fill { columns: Vec::new(), values: vec![number(0)] })
            }
            RelType::SampleBy(own) => {
                let (key, mut parts) = (self.expression(&own.col)?, Vec::new());
                for share in &own.fractions {
                    if !(0.0..=1.0).contains(&share.fraction) {
                        return Err(Error::invalid("the fraction of a sample is from 0 to 1"));
                    }
                    let stratum = self.literal(share.stratum.as_ref().ok_or_else(|| lacks("a stratum"))?)?;
                    parts.extend([
                        Expr::IsNotDistinctFrom(Box::new(key.clone()), Box::new(stratum)),
                        double(share.fraction),
                    ]);
                }
                let fraction = if parts.is_empty() { double(0.0) } else { case(parts) };
                let draw = call("rand", own.seed.map(|seed| number(format!("{seed}L"))));
                Step::Filter(Box::new(binary(draw, BinaryOperator::Lt, fraction)))
            }
            _ => return Err(Error::internal("this relation is no statistic")),
        };
        rows.steps.push(step);
        Ok(rows)
    }

    /// Here a NULL counts as 0.
    fn of_pair(&mut self, function: &str, names: [String; 2]) -> Result<Expr> {
        let values =
            names.iter().map(|name| Ok(call("coalesce", [call("double", [self.column(name, None)?]), double(0.0)])));
        Ok(call(function, values.collect::<Result<Vec<_>>>()?))
    }
}
