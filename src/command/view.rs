//! CREATE VIEW and ALTER VIEW, for the views that a catalog stores.

use datafusion::arrow::datatypes::FieldRef;
use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::bind::columns::find_field;
use crate::bind::planner::Planner;
use crate::bind::views::{
    FORMAT_VERSION, FoundView, OWN_PROPERTIES, Origin, QUERY_COLUMNS, SPARK_DIALECT, TABLE_COLUMNS, View, has_star,
    tokens_of,
};
use crate::error::{Context, Error, Result};
use crate::syntax::statement::{CreateView, PropertyChanges};
use crate::table::{Definition, Field, OWN_DIALECT, Schema, Type, ViewVersion};

impl Planner<'_> {
    pub(super) async fn store_view(&mut self, create: CreateView) -> Result<()> {
        let CreateView { name, or_replace, if_not_exists, columns, properties: stated, query, text } = create;
        let text = text.ok_or_else(|| Error::internal("a temporary view was sent to a catalog"))?;
        let language = self.language();
        let tokens = tokens_of(&text, language);
        if let Some(parameter) = tokens.iter().find(|token| matches!(token, Token::Placeholder(_))) {
            return Err(Error::unsupported(format!("a stored view cannot have the parameter {parameter}")));
        }
        let (home, written) = self.catalogs.new_home(&name).await?;
        let old = match home.occupant(written).await? {
            Some(_) if if_not_exists => return Ok(()),
            Some(("view", _)) if or_replace => self.catalogs.find_view(&name).await?,
            Some((kind, taken)) => return Err(home.already_has(kind, &taken)),
            None => None,
        };
        let id = old.as_ref().map_or_else(|| home.id(&written.value), |old| old.id.clone());
        let view = View {
            name: format!("{}.{id}", home.catalog().name()),
            columns: columns.iter().map(|(name, _)| name.clone()).collect(),
            query,
            catalogs: self.catalogs.clone(),
            is_new: true,
            has_first_names: false,
            origin: Origin::Stored,
            language,
            table_columns: Default::default(),
            datasets: None,
        };
        let (plan, table_columns) = self.plan_view(&view).await?;
        view.check_width(&plan)?;
        let plan = self.state.analyzer().execute_and_check(plan, self.state.config_options(), |_, _| {})?;
        let given = plan.schema().fields();
        let column = |(index, field): (usize, &FieldRef)| {
            let (name, doc) = columns.get(index).cloned().unwrap_or_else(|| (field.name().clone(), None));
            let ty = Type::from_arrow(field.data_type()).context(|| format!("column {name}"))?;
            Ok(Field { doc, ..Field::optional(0, &name, ty) })
        };
        let numbered =
            Definition::new(Schema { fields: given.iter().enumerate().map(column).collect::<Result<_>>()? })?;

        let mut properties = old.as_ref().map(|old| old.stored.properties().clone()).unwrap_or_default();
        properties.remove("comment");
        properties.extend(stated);
        let query_columns: Vec<_> = given.iter().map(|field| field.name().as_str()).collect();
        properties.insert(QUERY_COLUMNS.to_owned(), query_columns.join(","));
        properties.insert(FORMAT_VERSION.to_owned(), "2".to_owned());
        properties.remove(TABLE_COLUMNS);
        properties.extend(
            (has_star(&tokens) && !language.is_spark())
                .then(|| (TABLE_COLUMNS.to_owned(), serde_json::json!(table_columns).to_string())),
        );

        let current = &self.catalogs.current;
        let version = ViewVersion {
            columns: numbered.schema,
            queries: vec![(if language.is_spark() { SPARK_DIALECT } else { OWN_DIALECT }.to_owned(), text)],
            default_catalog: Some(current.catalog().name().to_owned()).filter(|name| name != home.catalog().name()),
            default_namespace: current.namespace.clone(),
        };
        match old {
            Some(old) => old.stored.commit(properties, Some(version)).await,
            None => home.catalog().create_view(&id, properties, version).await,
        }
    }

    async fn stored_view(&self, name: &[Ident]) -> Result<FoundView> {
        match self.catalogs.find_view(name).await? {
            Some(view) => Ok(view),
            None => Err(self.catalogs.no_such_view(name).await),
        }
    }

    pub(super) async fn alter_view(&self, name: &[Ident], changes: PropertyChanges) -> Result<()> {
        if self.environment.view(name)?.is_some() {
            return Err(Error::unsupported("a temporary view has no comment or properties"));
        }
        let view = self.stored_view(name).await?;
        let mut properties = view.stored.properties().clone();
        for (key, value) in changes {
            match value {
                _ if OWN_PROPERTIES.contains(&key.as_str()) => {
                    return Err(Error::unsupported(format!("view property {key} cannot be changed")));
                }
                Some(value) => properties.insert(key, value),
                None => properties.remove(&key),
            };
        }
        view.stored.commit(properties, None).await
    }

    pub(super) async fn comment_on_view_column(
        &self,
        view: &[Ident],
        column: &[Ident],
        comment: Option<String>,
    ) -> Result<()> {
        let view = self.stored_view(view).await?;
        let mut version = view.current()?;
        let id = find_field(&version.columns, column, "comment on")?.id;
        let column = version.columns.fields.iter_mut().find(|field| field.id == id);
        column.ok_or_else(|| Error::unsupported("only a whole column of a view takes a comment"))?.doc = comment;
        view.stored.commit(view.stored.properties().clone(), Some(version)).await
    }
}
