//! The steps that choose, add, rename or convert columns.

use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{self, Ident, SelectItem};

use super::{check_are_distinct, is_visible, visible};
use crate::bind::names::can_mean;
use crate::bind::query::calls::{Call, registered_name};
use crate::bind::query::scope::{Frame, Labelled, Visibility, choose};
use crate::bind::query::spark::calls::invalid;
use crate::bind::query::{Binder, Relation};
use crate::error::{Error, ErrorClass, Result};
use crate::functions::spark::Typed;
use crate::syntax::dataset::{Item, Unpivot};

fn is_named(own: &Labelled, name: &str) -> bool {
    is_visible(&own) && can_mean(&Ident::new(name), &own.label)
}

/// A name that no column has is passed over.
pub(super) fn renamed(mut rows: Relation, pairs: &[(String, String)]) -> Relation {
    for (old, new) in pairs {
        for own in rows.columns.iter_mut().filter(|own| is_named(own, old)) {
            *own = Labelled::new(new, own.column.clone());
        }
    }
    rows
}

pub(super) fn with_names(rows: Relation, names: &[String]) -> Result<Relation> {
    let old = visible(&rows.columns);
    if old.len() != names.len() {
        return Err(Error::invalid(format!("{} columns cannot take {} names", old.len(), names.len())));
    }
    let columns = old.into_iter().zip(names).map(|(own, name)| Labelled::new(name, own.column));
    Ok(Relation { plan: rows.plan, columns: columns.collect() })
}

/// The names of all fields at any depth, in lower case.
fn field_names(ty: &DataType) -> Vec<String> {
    match ty {
        DataType::Struct(fields) => fields
            .iter()
            .flat_map(|own| [vec![own.name().to_lowercase()], field_names(own.data_type())].concat())
            .collect(),
        DataType::List(element) => field_names(element.data_type()),
        DataType::Map(entries, _) if let DataType::Struct(pair) = entries.data_type() => {
            pair.iter().flat_map(|half| field_names(half.data_type())).collect()
        }
        _ => Vec::new(),
    }
}

impl Binder<'_> {
    pub(super) fn items(&mut self, items: &[Item]) -> Result<()> {
        for item in items {
            match item {
                Item::Select(item) => self.item(item)?,
                Item::Matching(pattern) => {
                    let whole = fancy_regex::Regex::new(&format!("(?i)^(?:{pattern})$")).map_err(Error::invalid)?;
                    for own in visible(&self.frame()?.columns) {
                        if whole.is_match(&own.label).map_err(Error::invalid)? {
                            self.frame()?.outputs.push(own);
                        }
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) fn item(&mut self, item: &SelectItem) -> Result<()> {
        let output = match item {
            SelectItem::UnnamedExpr(ast::Expr::Function(call)) if registered_name(&call.name) == "window" => {
                Labelled { visibility: Visibility::Visible, ..self.time_window(&Call::new(call)?)? }
            }
            other => return self.select_item(other),
        };
        self.frame().map(|frame| frame.outputs.push(output))
    }

    /// Each new column takes the place of the old one of its name. None of them can see another.
    pub(super) fn with_columns(&mut self, new: &[(String, ast::Expr)]) -> Result<()> {
        check_are_distinct(new.iter().map(|(name, _)| name))?;
        let mut outputs = self.frame()?.columns.clone();
        for (name, value) in new {
            let column = match self.generated_outputs(value, &[Ident::new(name)])?.and_then(|mut all| all.pop()) {
                Some(generated) => generated,
                None => self.output(value, Some(name.clone()))?,
            };
            let mut is_placed = false;
            for old in outputs.iter_mut().filter(|old| is_named(old, name)) {
                (*old, is_placed) = (column.clone(), true);
            }
            outputs.extend((!is_placed).then_some(column));
        }
        self.frame().map(|frame| frame.outputs = outputs)
    }

    /// A column that is not there is passed over.
    pub(super) fn without_columns(
        &mut self,
        rows: Relation,
        names: &[String],
        exact: &[Vec<Ident>],
    ) -> Result<Relation> {
        let find = |binder: &mut Self| {
            let mut dropped = Vec::new();
            for name in exact {
                match binder.find(name) {
                    Ok(found) => dropped.extend(found.fields.is_empty().then_some(found.labelled)),
                    Err(error) if error.class() == ErrorClass::ColumnNotFound => {}
                    Err(error) => return Err(error),
                }
            }
            Ok(dropped)
        };
        let (dropped, Frame { mut columns, .. }) =
            self.within(Frame { columns: rows.columns, ..Frame::default() }, find)?;
        let is_dropped =
            |own: &Labelled| dropped.iter().any(|other| other.column == own.column && other.label == own.label);
        columns.retain(|own| !is_dropped(own) && !names.iter().any(|name| is_named(own, name)));
        Ok(Relation { plan: rows.plan, columns })
    }

    pub(super) fn conformed_columns(&mut self, fields: &Fields) -> Result<()> {
        let columns = visible(&self.frame()?.columns);
        for field in fields {
            let value = match choose(&Ident::new(field.name()), &columns)? {
                Some(own) => self.typed_column(own)?,
                None => Typed::null(),
            };
            let value = self.conformed(value, field.data_type())?;
            self.add_output(field.name(), value)?;
        }
        Ok(())
    }

    /// Unlike in a cast, the fields of a struct go by their names.
    fn conformed(&mut self, value: Typed, to: &DataType) -> Result<Typed> {
        match (&value.ty, to) {
            (from, _) if from.is_null() || field_names(from) == field_names(to) || !to.is_nested() => {
                self.spark()?.cast_like(value, &Typed::new(Expr::default(), to.clone()))
            }
            (DataType::Struct(own), DataType::Struct(fields)) => {
                let mut members = Vec::new();
                for field in fields {
                    let name = Ident::new(field.name());
                    let is_there = own.iter().any(|own| can_mean(&name, own.name()));
                    let member = if is_there { self.spark_member(value.clone(), &name)? } else { Typed::null() };
                    members.push((Some(name.value), self.conformed(member, field.data_type())?));
                }
                self.rebuilt(value, members)
            }
            _ => Err(Error::unsupported(format!(
                "the structs in a value of type {} must have the same fields as in the schema",
                value.type_name()
            ))),
        }
    }

    pub(super) fn unpivoted_columns(&mut self, unpivot: &Unpivot) -> Result<()> {
        self.items(&unpivot.ids)?;
        let mut outputs = std::mem::take(&mut self.frame()?.outputs);
        let values = match &unpivot.values {
            Some(items) => self.items(items).and_then(|()| Ok(std::mem::take(&mut self.frame()?.outputs)))?,
            None => {
                let is_id = |own: &Labelled| outputs.iter().any(|id| id.column == own.column);
                visible(&self.frame()?.columns).into_iter().filter(|own| !is_id(own)).collect()
            }
        };
        if values.is_empty() {
            return Err(invalid("unpivot needs at least one column of values".to_owned()));
        }
        let names: Vec<_> = values.iter().map(|own| Typed::text(&own.label)).collect();
        let values = values.iter().map(|own| self.typed_column(own)).collect::<Result<Vec<_>>>()?;
        for (label, elements) in [(&unpivot.variable_name, names), (&unpivot.value_name, values)] {
            let list = self.apply("array", elements)?.expr;
            outputs.push(Labelled::new(label, self.define_unnest(label, list, false)?));
        }
        self.frame().map(|frame| frame.outputs = outputs)
    }
}
