//! Applies what CREATE TABLE and ALTER TABLE say to a [`Definition`].

use datafusion::sql::sqlparser::ast::Ident;

use crate::bind::columns::find_field;
use crate::bind::names::pick;
use crate::bind::planner::Planner;
use crate::error::{Context, Error, ErrorKind, Result};
use crate::storage::Storage;
use crate::syntax::parser;
use crate::syntax::statement::{
    Alteration, ColumnChange, ColumnDefinition, DefaultValue, Name, PartitionTerm, Placement, SortTerm, Term,
    display_name,
};
use crate::table::folder::check_is_in_no_table;
use crate::table::schema::path_to;
use crate::table::{
    Constraint, DISTRIBUTION_MODE, Definition, Feature, Field, Format, OF_FILES, Position, Schema, SortField,
    Transform, Type,
};

/// Properties that stand for parts of the definition, as Spark shows them.
pub(super) const SORT_ORDER: &str = "sort-order";
pub(super) const IDENTIFIER_FIELDS: &str = "identifier-fields";

/// Fails if a table is told to write into another table's folder, whose upkeep would delete the files.
pub(super) async fn check_new_folders(folders: &[String], storage: &Storage, own: Option<&str>) -> Result<()> {
    for folder in folders {
        check_is_in_no_table(storage, &storage.absolute(folder)?, own).await?;
    }
    Ok(())
}

/// Adds a CHECK constraint, or with no `condition` drops one.
fn change_constraint(
    definition: &mut Definition,
    name: &Ident,
    condition: Option<&str>,
    if_exists: bool,
) -> Result<()> {
    let lower = name.value.to_lowercase();
    match (definition.constraints.iter().position(|known| known.name == lower), condition) {
        (Some(_), Some(_)) => return Err(Error::invalid(format!("the constraint {name} exists already"))),
        (Some(index), None) => drop(definition.constraints.remove(index)),
        (None, Some(sql)) => definition.constraints.push(Constraint { name: lower, sql: sql.to_owned() }),
        (None, None) if if_exists => {}
        (None, None) => return Err(Error::not_found(format!("there is no constraint {name}"))),
    }
    Ok(())
}

fn partition_names(definition: &Definition) -> impl Iterator<Item = &str> {
    definition.partitioning.iter().map(|term| term.name.as_deref().unwrap_or_default())
}

fn find_id(definition: &Definition, name: &[Ident], action: &str) -> Result<i32> {
    find_field(&definition.schema, name, action).map(|field| field.id)
}

fn position(definition: &Definition, parent: Option<i32>, placement: Option<&Placement>) -> Result<Position> {
    let Some(Placement::After(name)) = placement else {
        return Ok(placement.map_or(Position::Last, |_| Position::First));
    };
    let siblings = parent
        .and_then(|id| definition.schema.field(id))
        .map(|parent| Schema { fields: parent.ty.children().to_vec() });
    let other = find_field(
        siblings.as_ref().unwrap_or(&definition.schema),
        std::slice::from_ref(name),
        "place a column after",
    )?;
    Ok(Position::After(other.id))
}

pub(super) fn add_partition_field(
    definition: &mut Definition,
    PartitionTerm { term, name }: &PartitionTerm,
) -> Result<()> {
    definition.add_partition_field(find_id(definition, &term.source, "partition by")?, &term.transform, name.clone())
}

/// By its transform or by its name.
fn drop_partition_field(definition: &mut Definition, Term { source, transform }: &Term) -> Result<()> {
    let by_term = find_id(definition, source, "").ok().and_then(|id| definition.find_partition_field(id, transform));
    let by_name = match &source[..] {
        [name] if *transform == Transform::Identity => {
            pick(name, partition_names(definition).enumerate(), |(_, name)| name)?
        }
        _ => None,
    };
    let index = by_term.or(by_name.map(|(index, _)| index)).ok_or_else(|| {
        let (term, known) = (transform.of(&display_name(source)), partition_names(definition).collect::<Vec<_>>());
        let known = if known.is_empty() { "none".to_owned() } else { known.join(", ") };
        Error::not_found(format!("there is no partition field {term}; the table has {known}"))
    })?;
    definition.partitioning.remove(index);
    Ok(())
}

pub(super) fn sort_fields(schema: &Schema, terms: &[SortTerm]) -> Result<Vec<SortField>> {
    let field = |SortTerm { term, descending, nulls_first }: &SortTerm| {
        let (source_id, transform) = (find_field(schema, &term.source, "sort by")?.id, term.transform.clone());
        Ok(SortField { source_id, transform, descending: *descending, nulls_first: *nulls_first })
    };
    terms.iter().map(field).collect()
}

fn set_sort_order(definition: &mut Definition, terms: &[SortTerm]) -> Result<()> {
    definition.set_sort_order(sort_fields(&definition.schema, terms)?)
}

pub(super) fn set_clustering(definition: &mut Definition, names: &[Name]) -> Result<()> {
    let ids = names.iter().map(|name| find_id(definition, name, "cluster by")).collect::<Result<_>>()?;
    definition.set_clustering(ids)
}

fn change_identifiers(definition: &mut Definition, names: &[Name], is_dropped: bool) -> Result<()> {
    let mut ids: Vec<_> =
        names.iter().map(|name| find_id(definition, name, "identify rows by")).collect::<Result<_>>()?;
    if is_dropped {
        if let Some((_, name)) = ids.iter().zip(names).find(|(id, _)| !definition.identifier_ids.contains(id)) {
            return Err(Error::invalid(format!("{} is not an identifier field", display_name(name))));
        }
        ids = definition.identifier_ids.iter().copied().filter(|id| !ids.contains(id)).collect();
    }
    definition.set_identifier_ids(ids);
    Ok(())
}

impl Planner<'_> {
    /// Rows that exist get the default too if `is_added`.
    pub(super) fn define_column(
        &self,
        ColumnDefinition { field, default }: &ColumnDefinition,
        format: &'static dyn Format,
        is_added: bool,
    ) -> Result<Field> {
        let mut field = match default {
            Some(default) => self.with_default(field, default, format)?,
            None => field.clone(),
        };
        if field.generated.is_some() {
            format.require(Feature::GeneratedColumns).context(|| format!("column {}", field.name))?;
        }
        if field.default_sql.is_some() {
            format.require(Feature::DefaultExpressions).context(|| format!("column {}", field.name))?;
        }
        field.initial_default = field.write_default.clone().filter(|_| is_added);
        Ok(field)
    }

    /// The field with a default, in the form that the format keeps.
    fn with_default(
        &self,
        field: &Field,
        DefaultValue { value, sql }: &DefaultValue,
        format: &dyn Format,
    ) -> Result<Field> {
        if !format.has(Feature::DefaultExpressions) {
            return Ok(Field {
                write_default: self.default_for(field, value.clone())?,
                default_sql: None,
                ..field.clone()
            });
        }
        let field =
            Field { default_sql: Some(sql.clone()?).filter(|sql| !sql.eq_ignore_ascii_case("null")), ..field.clone() };
        field.default_sql.iter().try_for_each(|_| self.check_default(&field))?;
        Ok(field)
    }

    pub(super) fn set_property(
        &self,
        definition: &mut Definition,
        format: &'static dyn Format,
        key: &str,
        value: Option<&str>,
    ) -> Result<()> {
        format.check_property(key)?;
        let options = self.state.config_options();
        let outcome = match key {
            SORT_ORDER => {
                let terms = value.map_or(Ok(Vec::new()), |text| parser::parse_sort_order(text, options));
                terms.and_then(|terms| set_sort_order(definition, &terms))
            }
            IDENTIFIER_FIELDS => {
                let names =
                    value.map_or(Ok(Vec::new()), |text| parser::parse_names(text.trim_matches(['[', ']']), options));
                names.and_then(|names| change_identifiers(definition, &names, false))
            }
            _ => return definition.set_property(key, value.map(str::to_owned)),
        };
        outcome.context(|| format!("table property {key}")).map_err(|error| error.about(key))
    }

    pub(super) fn apply(
        &self,
        definition: &mut Definition,
        format: &'static dyn Format,
        change: &Alteration,
    ) -> Result<()> {
        match change {
            Alteration::Partitioning { .. } => format.require(Feature::PartitionEvolution)?,
            Alteration::Write { .. } => format.require(Feature::SortOrder)?,
            Alteration::Identifiers { .. } => format.require(Feature::IdentifierFields)?,
            Alteration::Constraint { .. } => format.require(Feature::Constraints)?,
            _ => {}
        }
        match change {
            Alteration::AddColumn { parent, column, placement, if_not_exists } => {
                let mut parent = (!parent.is_empty())
                    .then(|| find_field(&definition.schema, parent, "add a column to"))
                    .transpose()?;
                // As in Spark, a list or a map stands for the struct that it holds.
                while let Some(Field { ty: ty @ (Type::List(_) | Type::Map(_)), .. }) = parent {
                    parent = ty.children().last();
                }
                let siblings = parent.map_or(&definition.schema.fields[..], |parent| parent.ty.children());
                if *if_not_exists && pick(&Ident::new(&column.field.name), siblings, |field| &field.name)?.is_some() {
                    return Ok(());
                }
                let parent = parent.map(|parent| parent.id);
                let mut position = position(definition, parent, placement.as_ref())?;
                if parent.is_none() && placement.is_none() && definition.properties.contains_key(OF_FILES) {
                    let is_data = |field: &&Field| definition.partitioning.iter().all(|own| own.source_id != field.id);
                    position = siblings.iter().rfind(is_data).map_or(position, |last| Position::After(last.id));
                }
                definition.add_column(parent, self.define_column(column, format, true)?, position)
            }
            Alteration::DropColumn { name, if_exists } => match find_id(definition, name, "drop") {
                Err(error) if *if_exists && error.kind() == ErrorKind::NotFound => Ok(()),
                id => definition.drop_column(id?),
            },
            Alteration::Column(name, change) => {
                self.change_column(definition, format, find_id(definition, name, "change")?, change)
            }
            Alteration::Properties(changes) => {
                changes.iter().try_for_each(|(key, value)| self.set_property(definition, format, key, value.as_deref()))
            }
            Alteration::Partitioning { old, new } => {
                old.iter().try_for_each(|old| drop_partition_field(definition, old))?;
                new.iter().try_for_each(|new| add_partition_field(definition, new))
            }
            Alteration::Write { distribution, order } => {
                distribution
                    .iter()
                    .try_for_each(|mode| self.set_property(definition, format, DISTRIBUTION_MODE, Some(mode)))?;
                set_sort_order(definition, order)
            }
            Alteration::Clustering(names) => set_clustering(definition, names),
            Alteration::Identifiers { names, is_dropped } => change_identifiers(definition, names, *is_dropped),
            Alteration::Constraint { name, condition, if_exists } => {
                change_constraint(definition, name, condition.as_deref(), *if_exists)
            }
            // These are no part of a definition.
            Alteration::Ref(_) | Alteration::DropRef { .. } | Alteration::DropFeature(_) => Ok(()),
        }
    }

    fn change_column(
        &self,
        definition: &mut Definition,
        format: &dyn Format,
        id: i32,
        change: &ColumnChange,
    ) -> Result<()> {
        let path = path_to(&definition.schema.fields, id).unwrap_or_default();
        match change {
            ColumnChange::Name(name) => definition.rename_column(id, name),
            ColumnChange::Type(ty) => definition.set_type(id, ty),
            ColumnChange::Required(is_required) => definition.set_required(id, *is_required),
            ColumnChange::Comment(comment) => definition.set_doc(id, comment.clone()),
            ColumnChange::Default(default) => {
                let new =
                    default.as_ref().zip(path.last()).map(|(default, field)| self.with_default(field, default, format));
                let (value, sql) =
                    new.transpose()?.map(|field| (field.write_default, field.default_sql)).unwrap_or_default();
                definition.set_default(id, value, sql)
            }
            ColumnChange::Place(placement) => {
                let parent = path.iter().rev().nth(1).map(|parent| parent.id);
                definition.move_column(id, position(definition, parent, Some(placement))?)
            }
        }
    }
}
