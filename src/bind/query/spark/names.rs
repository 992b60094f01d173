//! What a name means, and the stars that stand for several values.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast::{self, Ident, SelectItemQualifiedWildcardKind, WildcardAdditionalOptions};

use super::labels::own_name;
use crate::bind::names::can_mean;
use crate::bind::query::Binder;
use crate::bind::query::scope::{Labelled, Visibility};
use crate::error::{Error, ErrorClass, Result};
use crate::functions::spark::{self, Typed};
use crate::syntax::trees::in_session;

/// Values, each with the name that it would give a struct's field.
pub(super) type Members = Vec<(Option<String>, Typed)>;

const WITHOUT_BRACKETS: [&str; 5] = ["current_date", "current_timestamp", "current_user", "user", "session_user"];

fn place_of(written: &Ident, fields: &datafusion::arrow::datatypes::Fields) -> Result<usize> {
    let mut places = fields.iter().enumerate().filter(|(_, field)| can_mean(written, field.name()));
    match (places.next(), places.next()) {
        (Some((place, _)), None) => Ok(place),
        (Some(_), _) => {
            Err(Error::of(ErrorClass::AmbiguousReference, format!("the struct has several fields named {written}"))
                .at(written.span))
        }
        (None, _) => {
            let error =
                Error::of(ErrorClass::ColumnNotFound, format!("the struct has no field {written}")).at(written.span);
            Err(error.suggesting(&written.value, fields.iter().map(|field| field.name())))
        }
    }
}

impl Binder<'_> {
    /// A lambda's parameter comes first, then a column, then a function's parameter, and last a variable.
    pub(super) fn spark_name(&mut self, parts: &[Ident]) -> Result<Typed> {
        let parameter = self.spark_scope.lambda_parameters.iter().rfind(|(name, _)| can_mean(&parts[0], name));
        let (value, fields) = match parameter.cloned() {
            Some((_, column)) => (self.with_type(Expr::Column(column))?, &parts[1..]),
            None => match self.find(parts) {
                Ok(found) => (self.with_type(found.value)?, found.fields),
                Err(error) if error.class() == ErrorClass::ColumnNotFound => self.other_meaning(parts)?.ok_or(error)?,
                Err(error) => return Err(error),
            },
        };
        fields.iter().try_fold(value, |value, name| self.spark_member(value, name))
    }

    fn other_meaning<'p>(&mut self, parts: &'p [Ident]) -> Result<Option<(Typed, &'p [Ident])>> {
        if let Some(found) = self.routine_argument(parts)? {
            return Ok(Some(found));
        }
        if let [only] = parts {
            let name = only.value.to_lowercase().replace("grouping__id", "grouping_id");
            if WITHOUT_BRACKETS.contains(&&*name) || can_mean(only, "grouping__id") {
                return self
                    .spark_function(&crate::syntax::trees::function(vec![Ident::new(name)], Vec::new()))
                    .map(|value| Some((value, &parts[1..])));
            }
        }
        let variable = |(name, rest)| Some((self.tables.objects.variable(name)?.value.clone(), rest));
        Ok(in_session(parts).and_then(variable))
    }

    /// A struct's field, that field of each struct in an array, or a map's value.
    pub(super) fn spark_member(&mut self, value: Typed, name: &Ident) -> Result<Typed> {
        match &value.ty {
            DataType::Map(..) => self.apply("value at", [value, Typed::text(&name.value)]),
            DataType::Struct(fields) if spark::has_fields(&value.ty) => {
                let field = &fields[place_of(name, fields)?];
                Ok(Typed::new(self.field(value.expr, field.name())?, field.data_type().clone()))
            }
            DataType::List(element) if let DataType::Struct(fields) = element.data_type() => {
                let place = Typed::literal(place_of(name, fields)? as i64);
                self.apply("field of each", [value, place])
            }
            _ => Err(Error::of(
                ErrorClass::TypeMismatch,
                format!("only a struct, a map or an array of structs has a field such as {name}"),
            )
            .at(name.span)),
        }
    }

    pub(super) fn members<'e>(&mut self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Members> {
        let mut members = Vec::new();
        for expr in exprs {
            match expr {
                ast::Expr::Wildcard(_) => members.extend(self.star_members(None, &Default::default())?),
                ast::Expr::QualifiedWildcard(table, _) => {
                    members.extend(self.star_members(Some(table), &Default::default())?)
                }
                other => members.push((own_name(other), self.typed(other)?)),
            }
        }
        Ok(members)
    }

    pub(super) fn star_members(
        &mut self,
        table: Option<&ast::ObjectName>,
        options: &WildcardAdditionalOptions,
    ) -> Result<Members> {
        let before = table.map(|name| SelectItemQualifiedWildcardKind::ObjectName(name.clone()));
        let columns = self.star_columns(before.as_ref(), options)?;
        columns.into_iter().map(|own| Ok((Some(own.label.clone()), self.value_behind(&own)?))).collect()
    }

    /// A field of a struct stays an expression, since a clause such as WHERE cannot define a column.
    fn value_behind(&mut self, own: &Labelled) -> Result<Typed> {
        let value = self.reference(self.frames.len() - 1, &own.column)?;
        self.with_type(value)
    }

    /// `function` takes names and values by turns. A member without a name gets one from its place.
    pub(super) fn struct_of(&self, members: Members, function: &str) -> Result<Typed> {
        let unnamed =
            |place: usize| if function == "named_struct" { format!("col{}", place + 1) } else { place.to_string() };
        let pairs = members
            .into_iter()
            .enumerate()
            .flat_map(|(place, (name, value))| [Typed::text(&name.unwrap_or_else(|| unnamed(place))), value]);
        self.apply(function, pairs.collect::<Vec<_>>())
    }

    /// The columns of `table.*`, for a table of an outer query.
    pub(in crate::bind::query) fn outer_star(&mut self, table: &[Ident]) -> Result<Vec<Labelled>> {
        let is_meant = |one: &&Labelled| one.visibility != Visibility::Hidden && one.is_of(table);
        let frames = self
            .frames
            .iter()
            .enumerate()
            .skip(self.spark_scope.hidden_frames())
            .rev()
            .filter(|(_, frame)| frame.is_visible());
        let mut found =
            frames.map(|(depth, frame)| (depth, frame.columns.iter().filter(is_meant).cloned().collect::<Vec<_>>()));
        let Some((depth, columns)) = found.find(|(_, columns)| !columns.is_empty()) else { return Ok(Vec::new()) };
        columns
            .iter()
            .map(|own| self.reference(depth, &own.column).and_then(|value| self.labelled(&own.label, value)))
            .collect()
    }

    /// Takes the field that `name` means out of its column, as `* EXCEPT (a.b)` does. Returns false if it means none.
    pub(in crate::bind::query) fn drop_field(&mut self, columns: &mut [Labelled], name: &[Ident]) -> Result<bool> {
        let is_at = |own: &Labelled, at: usize| can_mean(&name[at], &own.label) && (at == 0 || own.is_of(&name[..at]));
        let mut places = (0..name.len().saturating_sub(1))
            .rev()
            .filter_map(|at| Some((columns.iter().position(|own| is_at(own, at))?, at)));
        let Some((place, at)) = places.next() else { return Ok(false) };
        let whole = self.value_behind(&columns[place])?;
        let rest = self.without_field(whole, &name[at + 1..])?;
        columns[place] =
            Labelled { table: columns[place].table.clone(), ..self.labelled(&columns[place].label, rest.expr)? };
        Ok(true)
    }

    fn without_field(&mut self, whole: Typed, path: &[Ident]) -> Result<Typed> {
        let (DataType::Struct(fields), [name, deeper @ ..]) = (&whole.ty, path) else {
            return Err(Error::of(ErrorClass::TypeMismatch, "EXCEPT can take a field only out of a struct"));
        };
        let (meant, mut members) = (place_of(name, fields)?, Vec::new());
        for (place, field) in fields.iter().enumerate().filter(|(place, _)| *place != meant || !deeper.is_empty()) {
            let value = self.spark_member(whole.clone(), &Ident::new(field.name()))?;
            members.push((
                Some(field.name().clone()),
                if place == meant { self.without_field(value, deeper)? } else { value },
            ));
        }
        self.struct_of(members, "named_struct")
    }
}
