//! ATTACH and DETACH.

use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::Parser;
use crate::catalog::CatalogOptions;
use crate::error::{Error, Result};
use crate::syntax::statement::{Command, Properties};

impl Parser<'_> {
    pub(super) fn attach(&mut self) -> Result<Command> {
        // The usual message quotes what it found, which here may be a secret.
        let (location, name, mut options) = self.attach_parts().map_err(|error| {
            let form = "ATTACH 'location' AS name (TYPE kind, option 'value', ...), with each option once";
            error.span().into_iter().fold(Error::syntax(format!("expected {form}")), Error::at)
        })?;
        let kind = options.extract_if(.., |key, _| key.eq_ignore_ascii_case("type")).last();
        let kind = kind.map(|(_, kind)| kind).unwrap_or_default();
        let options = options
            .into_iter()
            .fold(CatalogOptions::new(kind, location), |options, (key, value)| options.with_option(key, value));
        Ok(Command::Attach { name, options })
    }

    fn attach_parts(&mut self) -> Result<(String, Ident, Properties)> {
        self.words("DATABASE");
        let location = self.string()?;
        self.expect_words("AS")?;
        let name = self.identifier()?;
        let options = if self.peek(0).token == Token::LParen { self.properties()? } else { Properties::new() };
        match self.peek(0).token {
            Token::EOF | Token::SemiColon => Ok((location, name, options)),
            _ => Err(self.expected("the end of the statement")),
        }
    }

    pub(super) fn detach(&mut self) -> Result<Command> {
        if matches!(self.peek(1).token, Token::Word(_)) {
            self.words("DATABASE");
        }
        Ok(Command::Detach { if_exists: self.words("IF EXISTS"), name: self.identifier()? })
    }
}
