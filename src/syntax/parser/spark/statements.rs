//! The statements that only Spark has: variables, SQL functions, EXECUTE IMMEDIATE, and those about its caches.

use datafusion::sql::sqlparser::ast::{BinaryOperator, CastKind, Expr, Ident, SelectItem, SetExpr};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::error::{Error, Result};
use crate::syntax::parser::Parser;
use crate::syntax::statement::{Command, CreateView, Execute, Name, Properties, RoutineBody, RoutineParameter};
use crate::syntax::statement::{Planned, SessionChange, Show, SqlFunction, Statement, TargetName};
use crate::syntax::trees::named;
use crate::syntax::trees::{alone, file_source, query_of, select_from, table};
use crate::syntax::trees::{cast, text};

impl Parser<'_> {
    /// `None` for a statement that the default dialect has too.
    pub(crate) fn spark_statement(&mut self) -> Result<Option<Statement>> {
        let change = |change| Ok(Some(Statement::Command(Command::Session(change))));
        if self.words("DECLARE") {
            return change(self.declare()?);
        }
        if !matches!(self.token(2), Token::Eq | Token::Period | Token::EOF)
            && self.one_of(&["SET VARIABLE", "SET VAR"]).is_some()
        {
            return change(self.set_variables()?);
        }
        let drops = [
            "DROP TEMP VARIABLE",
            "DROP TEMP VAR",
            "DROP TEMPORARY VARIABLE",
            "DROP TEMPORARY VAR",
            "DROP TEMPORARY FUNCTION",
            "DROP TEMP FUNCTION",
        ];
        if let Some(words) = self.one_of(&drops) {
            let (if_exists, name) = (self.words("IF EXISTS"), self.session_name()?);
            return change(SessionChange::Drop { name, if_exists, is_function: words.ends_with("FUNCTION") });
        }
        if self.at_words("CREATE")
            && (1..5).any(|ahead| {
                self.word_at(ahead, &["FUNCTION"])
                    && self.word_at(ahead - 1, &["CREATE", "REPLACE", "TEMPORARY", "TEMP"])
            })
        {
            return change(self.create_function()?);
        }
        if self.words("EXECUTE IMMEDIATE") {
            return self.execute().map(|execute| Some(Statement::Execute(execute)));
        }
        if self.one_of(&["CACHE TABLE", "CACHE LAZY TABLE"]).is_some() {
            return self.cache_table().map(|command| Some(Statement::Command(command)));
        }
        if let Some(statement) = self.of_partitions()? {
            return Ok(Some(statement));
        }
        if let Some(words) =
            self.one_of(&["UNCACHE TABLE", "REFRESH TABLE", "ANALYZE TABLE", "MSCK REPAIR TABLE", "REPAIR TABLE"])
        {
            let (if_exists, name) = (self.words("IF EXISTS"), self.name()?);
            self.words("PARTITION").then(|| self.parenthesized(Self::spark_expression)).transpose()?;
            if words == "ANALYZE TABLE"
                && let Some(call) = self.analyze(name.clone())?
            {
                return Ok(Some(Statement::Call(call)));
            }
            return change(SessionChange::Nothing(Some(name).filter(|_| !if_exists)));
        }
        if self.words("CLEAR CACHE") {
            return change(SessionChange::Nothing(None));
        }
        if self.at_words("BEGIN")
            && !matches!(self.token(1), Token::EOF | Token::SemiColon)
            && !self.word_at(1, &["TRANSACTION", "WORK"])
        {
            return Err(Error::unsupported("BEGIN ... END scripts are not supported"));
        }
        if self.one_of(&["USE NAMESPACE", "USE SCHEMA", "USE DATABASE", "SET CATALOG"]).is_some() {
            return Ok(Some(Statement::Command(Command::Use(self.name()?))));
        }
        self.spark_show().map(|show| show.map(Statement::Show))
    }

    /// A partition is nothing but its rows. So to add one changes nothing, and to drop one deletes them.
    fn of_partitions(&mut self) -> Result<Option<Statement>> {
        let is_in_name = |ahead: &usize| *self.token(*ahead) == Token::Period;
        let after_name = (3..).step_by(2).find(|ahead| !is_in_name(ahead)).unwrap_or(3);
        let is_partition = |ahead| self.word_at(ahead, &["PARTITION"]) && *self.token(ahead + 1) == Token::LParen;
        let is_altered = self.at_words("ALTER TABLE") && self.word_at(after_name, &["ADD", "DROP"]);
        if !((is_altered && (1..5).any(|more| is_partition(after_name + more)))
            || (self.at_words("TRUNCATE TABLE") && is_partition(after_name)))
        {
            return Ok(None);
        }
        self.skip(2);
        let (name, is_added) = (self.name()?, self.words("ADD"));
        self.one_of(&["DROP IF EXISTS", "DROP", "IF NOT EXISTS"]);
        let joined = |op: BinaryOperator| {
            move |left, right| Expr::BinaryOp { left: Box::new(left), op: op.clone(), right: Box::new(right) }
        };
        let mut partitions = Vec::new();
        while self.words("PARTITION") {
            let value = |parser: &mut Self| {
                let column = Expr::Identifier(parser.word()?);
                parser.expect_symbol(&Token::Eq)?;
                Ok(Expr::IsNotDistinctFrom(Box::new(column), Box::new(parser.spark_value()?)))
            };
            let all = self.parenthesized(value)?.into_iter().reduce(joined(BinaryOperator::And));
            partitions.extend(all.map(|all| Expr::Nested(Box::new(all))));
            self.symbol(&Token::Comma);
        }
        if let Some(clause) = self.one_of(&["LOCATION", "PURGE"]) {
            return Err(Error::unsupported(format!("{clause} after a PARTITION is not supported")));
        }
        let condition =
            partitions.into_iter().reduce(joined(BinaryOperator::Or)).ok_or_else(|| self.expected("PARTITION"))?;
        Ok(Some(match is_added {
            true => Statement::Command(Command::Session(SessionChange::Nothing(Some(name)))),
            false => {
                Statement::Plan(Planned::Delete { table: TargetName { name, alias: None }, condition: Some(condition) })
            }
        }))
    }

    fn spark_show(&mut self) -> Result<Option<Show>> {
        if self.one_of(&["DESCRIBE FUNCTION", "DESC FUNCTION"]).is_some() {
            self.words("EXTENDED");
            return Ok(Some(Show::DescribeFunction(self.bare_text(|token| *token == Token::SemiColon)?)));
        }
        let lists = ["SHOW FUNCTIONS", "SHOW ALL FUNCTIONS", "SHOW SYSTEM FUNCTIONS", "SHOW USER FUNCTIONS"];
        if let Some(words) = self.one_of(&lists) {
            self.words("LIKE");
            let has_pattern = !matches!(self.token(0), Token::EOF | Token::SemiColon);
            let like = has_pattern.then(|| self.bare_text(|token| *token == Token::SemiColon)).transpose()?;
            return Ok(Some(Show::Functions {
                like,
                built_in: !words.contains("USER"),
                temporary: !words.contains("SYSTEM"),
            }));
        }
        if self.words("SHOW COLUMNS") {
            self.one_of(&["FROM", "IN"]).ok_or_else(|| self.expected("FROM"))?;
            let name = self.name()?;
            let within = self.one_of(&["FROM", "IN"]).map(|_| self.name()).transpose()?;
            return Ok(Some(Show::Columns([within.unwrap_or_default(), name].concat())));
        }
        if self.one_of(&["DESCRIBE QUERY", "DESC QUERY"]).is_some() {
            return self.spark_query().map(|query| Some(Show::Describe(query)));
        }
        let current = ["SHOW CURRENT NAMESPACE", "SHOW CURRENT SCHEMA", "SHOW CURRENT DATABASE"];
        Ok(self.one_of(&current).map(|_| Show::CurrentNamespace))
    }

    /// Of a variable or a temporary function, which may have `system.session` before it.
    fn session_name(&mut self) -> Result<Ident> {
        let name = self.name()?;
        let is_whole = |(_, rest): &(&Ident, &[Ident])| rest.is_empty();
        let found = crate::syntax::trees::in_session(&name).filter(is_whole).map(|(own, _)| own.clone());
        found.ok_or_else(|| {
            Error::invalid("a variable or a temporary function belongs to the session, so its name has no namespace")
        })
    }

    fn declare(&mut self) -> Result<SessionChange> {
        let or_replace = self.words("OR REPLACE");
        if matches!(self.token(1), Token::Word(_)) && !self.word_at(1, &["DEFAULT"]) {
            self.one_of(&["VARIABLE", "VAR"]);
        }
        let names = self.commas(Self::session_name)?;
        let has_type = matches!(self.token(0), Token::Word(_)) && !self.at_words("DEFAULT");
        let ty = has_type.then(|| self.type_text()).transpose()?;
        let value = (self.words("DEFAULT") || self.symbol(&Token::Eq)).then(|| self.spark_expression()).transpose()?;
        let default = match (ty, value) {
            (Some(ty), value) => {
                cast(CastKind::Cast, value.unwrap_or(Expr::value(datafusion::sql::sqlparser::ast::Value::Null)), ty)
            }
            (None, value) => value.ok_or_else(|| self.expected("a type or DEFAULT"))?,
        };
        Ok(SessionChange::Declare { names, or_replace, default: Box::new(default) })
    }

    fn set_variables(&mut self) -> Result<SessionChange> {
        if *self.token(0) == Token::LParen {
            let names = self.parenthesized(Self::session_name)?;
            self.expect_symbol(&Token::Eq)?;
            return Ok(SessionChange::Assign { names, query: self.in_brackets(Self::spark_query)? });
        }
        let (mut names, mut select) = (Vec::new(), select_from(Vec::new()));
        select.projection = self.commas(|parser| {
            names.push(parser.session_name()?);
            parser.expect_symbol(&Token::Eq)?;
            parser.spark_expression().map(SelectItem::UnnamedExpr)
        })?;
        Ok(SessionChange::Assign { names, query: query_of(SetExpr::Select(select)) })
    }

    fn routine_parameter(&mut self) -> Result<RoutineParameter> {
        let (name, ty) = (self.word()?, self.type_text()?);
        let default = self.words("DEFAULT").then(|| self.spark_expression()).transpose()?;
        self.words("COMMENT").then(|| self.string()).transpose()?;
        Ok(RoutineParameter { name, ty, default })
    }

    fn create_function(&mut self) -> Result<SessionChange> {
        self.skip(1);
        let or_replace = self.words("OR REPLACE");
        if self.one_of(&["TEMPORARY FUNCTION", "TEMP FUNCTION"]).is_none() {
            return Err(Error::unsupported("a function cannot be stored; use CREATE TEMPORARY FUNCTION"));
        }
        let name = self.session_name()?;
        if self.at_words("AS") {
            return Err(Error::unsupported("a function from a Java class is not supported, since there is no JVM"));
        }
        let parameters = self.bracketed_list(Self::routine_parameter)?;
        let is_table = self.words("RETURNS TABLE");
        let columns = if is_table && *self.token(0) == Token::LParen {
            self.parenthesized(Self::routine_parameter)?
        } else {
            Vec::new()
        };
        let ty = self.words("RETURNS").then(|| self.type_text()).transpose()?;
        let mut comment = None;
        let remarks =
            ["COMMENT", "LANGUAGE SQL", "DETERMINISTIC", "NOT DETERMINISTIC", "CONTAINS SQL", "READS SQL DATA"];
        while let Some(remark) = self.one_of(&remarks) {
            comment = if remark == "COMMENT" { Some(self.string()?) } else { comment };
        }
        self.expect_words("RETURN")?;
        let body = if is_table {
            RoutineBody::Table { columns, query: self.spark_query()? }
        } else {
            let value =
                if self.is_query_at(0) { Expr::Subquery(self.spark_query()?) } else { self.spark_expression()? };
            RoutineBody::Scalar(Box::new(ty.map_or(value.clone(), |ty| cast(CastKind::Cast, value, ty))))
        };
        Ok(SessionChange::CreateFunction {
            or_replace,
            function: Box::new(SqlFunction { name, parameters, comment, body }),
        })
    }

    fn execute(&mut self) -> Result<Execute> {
        let text = Box::new(self.spark_expression()?);
        let into = if self.words("INTO") { self.commas(Self::session_name)? } else { Vec::new() };
        let argument = |parser: &mut Self| match parser.named_expression()? {
            Expr::Named { expr, name } => Ok((Some(name), *expr)),
            Expr::Identifier(name) => Ok((Some(name.clone()), Expr::Identifier(name))),
            other => Ok((None, other)),
        };
        let arguments = match self.words("USING") {
            false => Vec::new(),
            true if self
                .closing(0)
                .is_some_and(|close| close > 0 && matches!(self.token(close + 1), Token::EOF | Token::SemiColon)) =>
            {
                self.parenthesized(argument)?
            }
            true => self.commas(argument)?,
        };
        Ok(Execute { text, into, arguments })
    }

    /// Nunatak caches what it reads by itself, so this only names a query or checks a name.
    fn cache_table(&mut self) -> Result<Command> {
        let name = self.name()?;
        if self.words("OPTIONS") {
            self.properties()?;
        }
        if !self.words("AS") && !self.is_query_at(0) {
            return Ok(Command::Session(SessionChange::Nothing(Some(name))));
        }
        Ok(Command::CreateView(CreateView::temporary(name, self.spark_query()?)))
    }

    /// The rest of `CREATE TEMPORARY VIEW name`, if that is `[(columns)] USING format OPTIONS (...)`.
    pub(crate) fn view_of_files(&mut self, name: &Name) -> Result<Option<CreateView>> {
        let after_columns =
            if *self.token(0) == Token::LParen { self.closing(0).map_or(0, |close| close + 1) } else { 0 };
        if !self.word_at(after_columns, &["USING"]) {
            return Ok(None);
        }
        let columns = if after_columns > 0 { self.parenthesized(Self::routine_parameter)? } else { Vec::new() };
        self.skip(1);
        let format = self.name()?.pop().map(|last| last.value).unwrap_or_default();
        let mut options = if self.words("OPTIONS") { self.properties()? } else { Properties::new() };
        let schema: Vec<_> =
            columns.iter().map(|own| format!("`{}` {}", own.name.value.replace('`', "``"), own.ty)).collect();
        options.extend((!schema.is_empty()).then(|| ("schema".to_owned(), schema.join(", "))));
        let arguments = options.into_iter().map(|(key, value)| named(Ident::new(key), text(value))).collect();
        let rows = select_from(vec![alone(table(file_source(&format).into(), Some(arguments)))]);
        Ok(Some(CreateView::temporary(name.clone(), query_of(SetExpr::Select(rows)))))
    }
}
