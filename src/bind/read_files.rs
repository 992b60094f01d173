//! The arguments of `read_csv`, `read_json` and `read_parquet`.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::sql::sqlparser::ast::{Expr, FunctionArg, FunctionArgExpr};

use super::objects::Object;
use crate::bind::arguments::split;
use crate::bind::planner::Planner;
use crate::error::{Context, Error, Result};
use crate::files::{self, Argument, Format, Options};
use crate::syntax::parser;
use crate::table::Field;

impl Planner<'_> {
    pub async fn read_files(&mut self, format: Format, arguments: &[FunctionArg]) -> Result<Arc<dyn TableProvider>> {
        let function = format.function();
        let usage =
            || Error::invalid(format!("{function} takes a path, and then options as name => value")).about(function);
        let [FunctionArg::Unnamed(FunctionArgExpr::Expr(path)), named @ ..] = arguments else {
            return Err(usage());
        };
        let path = self.text(path).map_err(|_| usage())?;
        self.accesses.reads.insert(Object::path(&path));
        let option = |argument: &FunctionArg| {
            let Some((Some(name), value)) = split(argument) else { return Err(usage()) };
            let is_columns = ["columns", "types"].iter().any(|word| name.value.eq_ignore_ascii_case(word));
            let value = if is_columns { self.columns(value).map(Argument::Columns) } else { self.argument(value) };
            Ok((
                name.value.clone(),
                value.context(|| format!("option {name}")).map_err(|error| error.about(&name.value))?,
            ))
        };
        let options = Options::new(format, named.iter().map(option).collect::<Result<_>>()?)?;
        files::open(&path, options, self.catalogs.main_storage(), self.zone(), self.state)
            .await
            .map_err(|error| error.about(&path))
    }

    fn argument(&self, value: &Expr) -> Result<Argument> {
        if let Expr::Array(array) = value {
            return array.elem.iter().map(|text| self.text(text)).collect::<Result<_>>().map(Argument::Texts);
        }
        match self.constant(value.clone())?.as_literal() {
            Some(ScalarValue::Boolean(Some(flag))) => Ok(Argument::Flag(*flag)),
            Some(ScalarValue::Int64(Some(number))) => Ok(Argument::Number(*number)),
            _ => self.text(value).map(Argument::Text),
        }
    }

    fn text(&self, value: &Expr) -> Result<String> {
        let constant = self.constant(value.clone())?;
        let text = constant.as_literal().and_then(|text| text.try_as_str()?);
        text.map(str::to_owned).ok_or_else(|| Error::invalid(format!("expected text in single quotes, found {value}")))
    }

    fn columns(&self, value: &Expr) -> Result<Vec<Field>> {
        let Expr::Dictionary(entries) = value else {
            return Err(Error::invalid("expected names and types, as in {'id': 'INT', 'code': 'STRING'}"));
        };
        let column = |entry: &datafusion::sql::sqlparser::ast::DictionaryField| {
            let ty = parser::parse_type(&self.text(&entry.value)?, self.state.config_options())?;
            Ok(Field::optional(0, &entry.key.value, ty))
        };
        entries.iter().map(column).collect()
    }
}
