//! CREATE TABLE ... LIKE.

use datafusion::sql::sqlparser::ast::Ident;

use super::show::with_layout;
use crate::bind::lookup::path_in;
use crate::bind::names::quoted;
use crate::bind::planner::Planner;
use crate::error::{Error, Result};
use crate::syntax::statement::{ColumnDefinition, CreateTable, Name, PartitionTerm, Term};
use crate::table::schema::{descendants, path_to};
use crate::table::{FOLDER_PROPERTIES, Field, GC_ENABLED, MIRROR_SOURCE, Transform};

/// No row of the new table is older than a column.
fn without_initial_defaults(fields: &mut [Field]) {
    for field in fields {
        field.initial_default = None;
        without_initial_defaults(field.ty.children_mut());
    }
}

impl Planner<'_> {
    /// The statement with the definition of the table `source`, wherever it does not give its own.
    pub(super) async fn like(&mut self, mut create: CreateTable, source: &[Ident]) -> Result<CreateTable> {
        let source = self.version(source).await?.table;
        let mut definition = source.definition()?;
        without_initial_defaults(&mut definition.schema.fields);
        let fields = &definition.schema.fields;
        let name =
            |id: i32| -> Name { path_to(fields, id).into_iter().flatten().map(|step| quoted(&step.name)).collect() };
        create.columns = fields.iter().map(|field| ColumnDefinition { field: field.clone(), default: None }).collect();
        if create.partitioning.is_empty() && create.clustering.is_empty() {
            let terms = definition.partitioning.iter().filter(|term| term.transform != Transform::Void);
            let term = |own: &crate::table::PartitionTerm| PartitionTerm {
                term: Term { source: name(own.source_id), transform: own.transform.clone() },
                name: own.name.clone().filter(|_| own.transform != Transform::Identity),
            };
            create.partitioning = terms.map(term).collect();
            create.clustering = definition.clustering.iter().copied().map(name).collect();
        }
        create.constraints = definition.constraints;
        create.format = path_in(&create.name).map(|(format, _)| format).or(create.format);
        let stored = source.details().stored_names;
        let is_narrow = |field: &&Field| {
            field.padding.is_none()
                && (stored.max_lengths.contains_key(&field.id) || stored.narrow_ints.contains_key(&field.id))
        };
        if let Some(field) = descendants(fields).find(is_narrow) {
            return Err(Error::unsupported(format!(
                "column {} is a VARCHAR, a TINYINT or a SMALLINT, whose limit a copy would lose; list the columns",
                field.name
            )));
        }
        let is_same_format = create.format.get_or_insert(source.format()).name() == source.format().name();
        for (key, value) in with_layout(source.stated_properties(), &*source)? {
            // These are about the source's files, and not about its definition.
            let is_its_own = FOLDER_PROPERTIES.iter().chain(&[GC_ENABLED, MIRROR_SOURCE]).any(|own| *own == key);
            if key == "comment" || (is_same_format && !is_its_own) {
                create.properties.entry(key).or_insert(value);
            }
        }
        Ok(create)
    }
}
