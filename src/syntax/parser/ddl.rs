//! CREATE and DROP.

use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::Parser;
use crate::catalog::LOCATION;
use crate::catalog::{any_format, format_named};
use crate::error::{Error, Result};
use crate::syntax::statement::{ColumnDefinition, Command, CreateTable, CreateView, Name, PartitionTerm, Planned};
use crate::syntax::statement::{Properties, Statement, Term, display_name};
use crate::table::Format;
use crate::table::Transform;

const NAMESPACE: [&str; 3] = ["NAMESPACE", "SCHEMA", "DATABASE"];

impl Parser<'_> {
    pub(super) fn create(&mut self) -> Result<Statement> {
        let or_replace = self.words("OR REPLACE");
        if self.is_spark && self.at_words("GLOBAL") {
            return Err(Error::unsupported("global temporary views are not supported; use CREATE TEMPORARY VIEW"));
        }
        let is_temporary = self.one_of(&["TEMPORARY", "TEMP"]).is_some();
        if !or_replace && !is_temporary && self.one_of(&NAMESPACE).is_some() {
            return self.create_namespace().map(Statement::Command);
        }
        match (self.one_of(&["TABLE", "VIEW"]), is_temporary) {
            (Some("TABLE"), false) => self.create_table(or_replace),
            (Some("VIEW"), _) => {
                self.create_view(or_replace, is_temporary).map(Command::CreateView).map(Statement::Command)
            }
            (Some(_), _) => Err(Error::unsupported("temporary tables are not supported; use CREATE TEMPORARY VIEW")),
            (None, _) => Err(self.expected("TABLE, NAMESPACE or VIEW")),
        }
    }

    fn create_namespace(&mut self) -> Result<Command> {
        let (if_not_exists, name, mut properties) = (self.words("IF NOT EXISTS"), self.name()?, Properties::new());
        while let Some(clause) =
            self.one_of(&["COMMENT", "WITH DBPROPERTIES", "WITH PROPERTIES", "LOCATION", "MANAGED LOCATION"])
        {
            match clause {
                "COMMENT" => drop(properties.insert("comment".to_owned(), self.string()?)),
                "LOCATION" | "MANAGED LOCATION" => drop(properties.insert(LOCATION.to_owned(), self.string()?)),
                _ => properties.extend(self.properties()?),
            }
        }
        Ok(Command::CreateNamespace { name, if_not_exists, properties })
    }

    fn if_not_exists(&mut self, or_replace: bool) -> Result<bool> {
        match self.words("IF NOT EXISTS") {
            true if or_replace => Err(Error::invalid("OR REPLACE and IF NOT EXISTS cannot be used together")),
            found => Ok(found),
        }
    }

    fn create_view(&mut self, or_replace: bool, is_temporary: bool) -> Result<CreateView> {
        let (if_not_exists, name) = (self.if_not_exists(or_replace)?, self.name()?);
        if is_temporary && name.len() > 1 {
            return Err(Error::invalid("a temporary view belongs to the session, so its name has no namespace"));
        }
        if self.is_spark
            && is_temporary
            && let Some(view) = self.view_of_files(&name)?
        {
            return Ok(CreateView { or_replace, if_not_exists, ..view });
        }
        let comment = |parser: &mut Self| parser.words("COMMENT").then(|| parser.string()).transpose();
        let column = |parser: &mut Self| Ok((parser.identifier()?.value, comment(parser)?));
        let columns = if self.peek(0).token == Token::LParen { self.parenthesized(column)? } else { Vec::new() };
        let mut properties = Properties::new();
        while let Some(clause) = self.one_of(&["COMMENT", "TBLPROPERTIES"]) {
            match clause {
                "COMMENT" => drop(properties.insert("comment".to_owned(), self.string()?)),
                _ => properties.extend(self.properties()?),
            }
        }
        if let Some(clause) = self.one_of(&["WITH SCHEMA", "DEFAULT COLLATION"]) {
            return Err(Error::unsupported(format!("CREATE VIEW ... {clause} is not supported")));
        }
        self.expect_words("AS")?;
        let (start, query) = (self.peek(0).span.start, self.query()?);
        let text = (!is_temporary).then(|| self.text_from(start).to_owned());
        Ok(CreateView { name, or_replace, if_not_exists, columns, properties, query, text })
    }

    fn create_table(&mut self, or_replace: bool) -> Result<Statement> {
        let (if_not_exists, name) = (self.if_not_exists(or_replace)?, self.name()?);
        let has_columns = self.peek(0).token == Token::LParen && !self.at_query();
        let columns = if has_columns { self.parenthesized(Self::column)? } else { Vec::new() };
        let mut table = CreateTable { or_replace, if_not_exists, columns, ..CreateTable::named(name) };
        let clauses = [
            "USING",
            "PARTITIONED BY",
            "PARTITION BY",
            "COMMENT",
            "LOCATION",
            "TBLPROPERTIES",
            "CLUSTER BY",
            "CLUSTERED BY",
            "LIKE",
        ];
        while let Some(clause) = self
            .one_of(&clauses)
            .or_else(|| (self.is_spark && self.words("STORED AS")).then_some("USING"))
            .or_else(|| (self.peek(1).token == Token::LParen && self.words("WITH")).then_some("WITH"))
        {
            match clause {
                // Spark keeps such a table as a folder of files. Here it is a table like any other.
                "USING"
                    if self.is_spark && self.one_of(&["PARQUET", "ORC", "CSV", "JSON", "AVRO", "HIVE"]).is_some() =>
                {
                    table.is_of_files = true
                }
                "USING" => {
                    let format = self.identifier()?.value;
                    let unknown =
                        || Error::unsupported(format!("USING {format} is not supported; tables are {}", any_format()));
                    table.format = Some(format_named(&format).ok_or_else(unknown)?);
                }
                "PARTITIONED BY" | "PARTITION BY" => {
                    let terms = self.parenthesized(|parser| parser.partition_term(&mut table.columns))?;
                    table.partitioning.extend(terms);
                }
                "COMMENT" => drop(table.properties.insert("comment".to_owned(), self.string()?)),
                "CLUSTER BY" => table.clustering = self.clustering()?,
                "LIKE" if table.columns.is_empty() && table.like.is_none() => table.like = Some(self.name()?),
                "LOCATION" => table.location = Some(self.string()?),
                "TBLPROPERTIES" | "WITH" => table.properties.extend(self.properties()?),
                other => return Err(Error::unsupported(format!("CREATE TABLE ... {other} is not supported"))),
            }
        }
        if table.is_of_files && (table.location.is_some() || self.at_words("OPTIONS")) {
            return Err(Error::unsupported(
                "a table of plain files cannot have a LOCATION or OPTIONS; read them with CREATE TEMPORARY VIEW ... USING",
            ));
        }
        if table.like.is_some() {
            return Ok(Statement::Command(Command::CreateTable(table)));
        }
        match self.words("AS") || self.at_query() {
            true => Ok(Statement::Plan(Planned::CreateTableAs(table, self.query()?))),
            false
                if has_columns || (table.format.and_then(Format::in_folder).is_some() && table.location.is_some()) =>
            {
                Ok(Statement::Command(Command::CreateTable(table)))
            }
            false => Err(self.expected("a list of columns or AS")),
        }
    }

    /// What follows CONVERT TO. A folder that is such a table already stays as it is.
    pub(super) fn convert(&mut self) -> Result<Command> {
        let (format, source) = (self.identifier()?, self.name()?);
        if format_named(&format.value).and_then(Format::in_folder).is_none() {
            return Err(Error::unsupported(format!("CONVERT TO {format} is not supported; see the procedure migrate")));
        }
        let folder = match &source[..] {
            [kind, folder] if kind.value.eq_ignore_ascii_case("parquet") => &folder.value,
            _ => return Err(Error::unsupported("CONVERT takes a folder of Parquet files, written parquet.`path`")),
        };
        // Without a slash it would be the name of a table.
        let name = vec![Ident::new(format.value), Ident::with_quote('`', format!("{}/", folder.trim_end_matches('/')))];
        let mut table = CreateTable { if_not_exists: true, adopts_files: true, ..CreateTable::named(name) };
        // Ours come from the files' footers, which are read in any case.
        self.words("NO STATISTICS");
        if self.words("PARTITIONED BY") {
            table.partitioning = self.parenthesized(|parser| parser.partition_term(&mut table.columns))?;
        }
        Ok(Command::CreateTable(table))
    }

    /// What follows CLUSTER BY.
    pub(super) fn clustering(&mut self) -> Result<Vec<Name>> {
        match self.one_of(&["NONE", "AUTO"]) {
            Some("NONE") => Ok(Vec::new()),
            Some(_) => Err(Error::unsupported("CLUSTER BY AUTO is not supported; name the columns")),
            None => self.parenthesized(Self::name),
        }
    }

    /// A column, a transform of one, or in Hive's style a column that is defined here.
    fn partition_term(&mut self, columns: &mut Vec<ColumnDefinition>) -> Result<PartitionTerm> {
        if matches!(&self.peek(1).token, word @ Token::Word(_) if !super::is_word(word, "AS")) {
            let column = self.column()?;
            let source = vec![Ident::with_quote('"', &column.field.name)];
            columns.push(column);
            return Ok(PartitionTerm { term: Term { source, transform: Transform::Identity }, name: None });
        }
        self.partition_field()
    }

    pub(super) fn partition_field(&mut self) -> Result<PartitionTerm> {
        let (term, name) = (self.term()?, self.words("AS").then(|| self.identifier()).transpose()?);
        Ok(PartitionTerm { term, name: name.map(|name| name.value) })
    }

    pub(super) fn term(&mut self) -> Result<Term> {
        let name = self.name()?;
        if self.peek(0).token != Token::LParen {
            return Ok(Term { source: name, transform: Transform::Identity });
        }
        let (mut sources, mut numbers) = (Vec::new(), Vec::<i64>::new());
        self.parenthesized(|parser| match parser.peek(0).token {
            Token::Number(..) => parser.number().map(|number| numbers.push(number)),
            _ => parser.name().map(|source| sources.push(source)),
        })?;
        let function = display_name(&name).to_ascii_lowercase();
        let transform = Transform::named(&function, numbers.pop())?;
        match <[Name; 1]>::try_from(sources) {
            Ok([source]) if numbers.is_empty() => Ok(Term { source, transform }),
            _ => Err(Error::invalid(format!("the transform {function} takes one column"))),
        }
    }

    /// `(key = value, ...)`. The `=` is optional, and so are quotes.
    pub(super) fn properties(&mut self) -> Result<Properties> {
        let ends =
            |token: &Token| matches!(token, Token::Eq | Token::Comma | Token::RParen | Token::SingleQuotedString(_));
        let mut properties = Properties::new();
        self.parenthesized(|parser| {
            let key = parser.bare_text(ends)?;
            parser.symbol(&Token::Eq);
            match properties.insert(key.clone(), parser.bare_text(ends)?) {
                Some(_) => Err(Error::invalid(format!("'{key}' is given twice"))),
                None => Ok(()),
            }
        })?;
        Ok(properties)
    }

    pub(super) fn drop(&mut self) -> Result<Command> {
        if self.one_of(&NAMESPACE).is_some() {
            let (if_exists, name) = (self.words("IF EXISTS"), self.name()?);
            return Ok(Command::DropNamespace {
                name,
                if_exists,
                cascade: self.one_of(&["CASCADE", "RESTRICT"]) == Some("CASCADE"),
            });
        }
        match self.one_of(&["TABLE", "VIEW", "TEMPORARY VIEW"]) {
            Some("TABLE") => Ok(Command::DropTable {
                if_exists: self.words("IF EXISTS"),
                name: self.name()?,
                purge: self.words("PURGE"),
            }),
            Some(_) => Ok(Command::DropView { if_exists: self.words("IF EXISTS"), name: self.name()? }),
            None => Err(self.expected("TABLE, NAMESPACE or VIEW")),
        }
    }
}
