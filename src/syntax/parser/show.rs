//! SHOW and DESCRIBE.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::Parser;
use crate::error::Result;
use crate::syntax::statement::Show;

impl Parser<'_> {
    /// `None` if the statement is not one of ours.
    pub(super) fn show(&mut self) -> Result<Option<Show>> {
        if self.words("DESCRIBE") || self.words("DESC") {
            return self.describe().map(Some);
        }
        let lists =
            ["SHOW TABLES", "SHOW TABLE EXTENDED", "SHOW VIEWS", "SHOW NAMESPACES", "SHOW SCHEMAS", "SHOW DATABASES"];
        if let Some(what) = self.one_of(&lists) {
            let (within, like) = (self.one_of(&["FROM", "IN"]).map(|_| self.name()).transpose()?, self.like()?);
            return Ok(Some(match what {
                "SHOW TABLES" | "SHOW VIEWS" => Show::Tables { within, like, views: what == "SHOW VIEWS" },
                "SHOW TABLE EXTENDED" => Show::TablesExtended { within, like },
                _ => Show::Namespaces { within, like },
            }));
        }
        let others = [
            "SHOW COLUMNS",
            "SHOW CATALOGS",
            "SHOW PARTITIONS",
            "SHOW PROCEDURES",
            "SHOW TBLPROPERTIES",
            "SHOW CREATE TABLE",
            "SHOW CREATE VIEW",
        ];
        let Some(what) = self.one_of(&others) else { return Ok(None) };
        Ok(Some(match what {
            "SHOW COLUMNS" => {
                self.one_of(&["FROM", "IN"]).ok_or_else(|| self.expected("FROM"))?;
                Show::DescribeTable { name: self.name()?, is_extended: false }
            }
            "SHOW CATALOGS" => Show::Catalogs { like: self.like()? },
            "SHOW PARTITIONS" => Show::Partitions(self.name()?),
            "SHOW PROCEDURES" => Show::Procedures { like: self.like()? },
            "SHOW TBLPROPERTIES" => {
                let (name, mut key) = (self.name()?, None);
                if self.symbol(&Token::LParen) {
                    key = Some(self.bare_text(|token| *token == Token::RParen)?);
                    self.expect_symbol(&Token::RParen)?;
                }
                Show::Properties { name, key }
            }
            _ => Show::Create(self.name()?),
        }))
    }

    fn describe(&mut self) -> Result<Show> {
        // Each of these may as well be the table's name.
        let keyword = |parser: &mut Self, words: &[&'static str]| {
            matches!(parser.peek(1).token, Token::Word(_) | Token::SingleQuotedString(_) | Token::LParen)
                .then(|| parser.one_of(words))
                .flatten()
        };
        if let Some(word) = keyword(self, &["HISTORY", "DETAIL"]) {
            let name = self.name()?;
            return Ok(match word {
                "HISTORY" => Show::History { name, limit: self.words("LIMIT").then(|| self.number()).transpose()? },
                _ => Show::Detail(name),
            });
        }
        let kind = keyword(self, &["TABLE", "NAMESPACE", "SCHEMA", "DATABASE"]);
        let is_extended = keyword(self, &["EXTENDED", "FORMATTED"]).is_some();
        Ok(if kind.is_some_and(|kind| kind != "TABLE") {
            Show::DescribeNamespace { name: self.name()?, is_extended }
        } else if self.at_query() {
            Show::Describe(self.query()?)
        } else {
            Show::DescribeTable { name: self.name()?, is_extended }
        })
    }

    fn like(&mut self) -> Result<Option<String>> {
        self.words("LIKE").then(|| self.string()).transpose()
    }
}
