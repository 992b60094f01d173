//! `Column.withField` and `Column.dropFields`.

use datafusion::arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{self, Ident};

use crate::bind::names::can_mean;
use crate::bind::query::Binder;
use crate::bind::query::calls::{Call, plain_arguments, registered_name};
use crate::bind::query::select::unbracketed;
use crate::bind::query::spark::calls::invalid;
use crate::error::{Error, ErrorClass, Result};
use crate::functions::spark::{self, Typed};
use crate::syntax::dataset::{DROP_FIELD, WITH_FIELD};

/// A chain of calls builds its struct once. If each did, the next would repeat that work for every field.
#[derive(Clone)]
struct Edited {
    old: Typed,
    /// `None` until a call changes one of them.
    members: Option<Vec<(String, Edited)>>,
}

impl Edited {
    fn of(old: Typed) -> Self {
        Self { old, members: None }
    }
}

impl Binder<'_> {
    /// A struct of `members`, which is NULL where `old` is.
    pub(super) fn rebuilt(&self, old: Typed, members: Vec<(Option<String>, Typed)>) -> Result<Typed> {
        self.apply("case when", [self.apply("isnotnull", [old])?, self.struct_of(members, "named_struct")?])
    }

    pub(in crate::bind::query::spark) fn updated_struct(&mut self, call: &Call) -> Result<Typed> {
        let edited = self.edited(call.syntax)?;
        self.struct_after(edited)
    }

    fn edited(&mut self, call: &ast::Function) -> Result<Edited> {
        let arguments = plain_arguments(call).unwrap_or_default();
        let [whole, path, rest @ ..] = &arguments[..] else { return Err(Error::internal("a field has no name")) };
        let ast::Expr::CompoundIdentifier(path) = unbracketed(path) else {
            return Err(Error::internal("a field has no name"));
        };
        let mut whole = match unbracketed(whole) {
            ast::Expr::Function(inner) if [WITH_FIELD, DROP_FIELD].contains(&&*registered_name(&inner.name)) => {
                self.edited(inner)?
            }
            other => Edited::of(self.spark_expr(other)?),
        };
        let value = rest.first().map(|value| self.spark_expr(value)).transpose()?;
        self.edit(&mut whole, path, value.as_ref()).map(|()| whole)
    }

    /// Without a value it drops the field.
    fn edit(&mut self, whole: &mut Edited, path: &[Ident], value: Option<&Typed>) -> Result<()> {
        let old = &whole.old;
        let ((DataType::Struct(fields), [name, deeper @ ..]), true) = ((&old.ty, path), spark::has_fields(&old.ty))
        else {
            let cause = format!("a value of type {} has no fields", old.type_name());
            return Err(Error::of(ErrorClass::TypeMismatch, cause));
        };
        let mut member =
            |name: &String| Ok((name.clone(), Edited::of(self.spark_member(old.clone(), &Ident::new(name))?)));
        let mut members = match whole.members.take() {
            Some(members) => members,
            None => fields.iter().map(|field| member(field.name())).collect::<Result<_>>()?,
        };
        let place = members.iter().position(|(own, _)| can_mean(name, own));
        match (place, deeper, value) {
            (Some(place), [], Some(value)) => members[place] = (name.value.clone(), Edited::of(value.clone())),
            (None, [], Some(value)) => members.push((name.value.clone(), Edited::of(value.clone()))),
            (_, [], None) => members.retain(|(own, _)| !can_mean(name, own)),
            (Some(place), _, _) => self.edit(&mut members[place].1, deeper, value)?,
            (None, _, _) => {
                let cause = format!("the struct has no field {}", name.value);
                return Err(Error::of(ErrorClass::ColumnNotFound, cause));
            }
        }
        if members.is_empty() {
            return Err(invalid("a struct must keep at least one field".to_owned()));
        }
        whole.members = Some(members);
        Ok(())
    }

    fn struct_after(&self, edited: Edited) -> Result<Typed> {
        let Some(members) = edited.members else { return Ok(edited.old) };
        let members = members.into_iter().map(|(name, own)| Ok((Some(name), self.struct_after(own)?)));
        self.rebuilt(edited.old, members.collect::<Result<_>>()?)
    }
}
