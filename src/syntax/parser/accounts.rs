//! The statements about a server's users and their tokens.

use super::Parser;
use crate::error::Result;
use crate::syntax::statement::{AccountChange, Call, Command, Show, Statement};

impl Parser<'_> {
    /// `None` if the statement is none of these.
    pub(super) fn account_statement(&mut self) -> Result<Option<Statement>> {
        let starts = ["CREATE USER", "DROP USER", "SHOW USERS", "CREATE TOKEN", "DROP TOKEN", "SHOW TOKENS"];
        let change = match self.one_of(&starts) {
            None => return Ok(None),
            Some("CREATE USER") => {
                let (if_not_exists, name) = (self.words("IF NOT EXISTS"), self.identifier()?.value);
                AccountChange::CreateUser { name, if_not_exists, is_admin: self.words("ADMIN") }
            }
            Some("DROP USER") => {
                AccountChange::DropUser { if_exists: self.words("IF EXISTS"), name: self.identifier()?.value }
            }
            Some("DROP TOKEN") => AccountChange::DropToken { if_exists: self.words("IF EXISTS"), id: self.string()? },
            Some("CREATE TOKEN") => {
                self.expect_words("FOR")?;
                let user = self.identifier()?.value;
                let lifetime_ms = self.words("EXPIRES IN").then(|| self.duration()).transpose()?;
                return Ok(Some(Statement::Call(Call::CreateToken { user, lifetime_ms })));
            }
            Some("SHOW USERS") => return Ok(Some(Statement::Show(Show::Users))),
            Some(_) => {
                let user = self.words("FOR").then(|| self.identifier()).transpose()?;
                return Ok(Some(Statement::Show(Show::Tokens(user.map(|user| user.value)))));
            }
        };
        Ok(Some(Statement::Command(Command::Account(change))))
    }
}
