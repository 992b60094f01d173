//! CREATE, DROP and SHOW of a server's users and tokens.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};

use crate::bind::planner::Planner;
use crate::error::Result;
use crate::syntax::statement::AccountChange;
use crate::table::report::{rows, texts, times};

pub(super) fn new_token_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("token", texts([Some("")]).data_type().clone(), true)]))
}

impl Planner<'_> {
    pub(super) async fn change_account(&self, change: AccountChange) -> Result<()> {
        let accounts = self.catalogs.main().accounts()?;
        match change {
            AccountChange::CreateUser { name, is_admin, if_not_exists } => {
                accounts.create_user(&name, is_admin, if_not_exists).await
            }
            AccountChange::DropUser { name, if_exists } => accounts.drop_user(&name, if_exists).await,
            AccountChange::DropToken { id, if_exists } => accounts.drop_token(&id, if_exists).await,
        }
    }

    pub(super) async fn create_token(&self, user: &str, lifetime_ms: Option<i64>) -> Result<Vec<ArrayRef>> {
        self.commit.watch.begin_sending()?;
        Ok(vec![texts([Some(self.catalogs.main().accounts()?.create_token(user, lifetime_ms).await?)])])
    }

    pub(super) async fn show_users(&self) -> Result<RecordBatch> {
        let users = self.catalogs.main().accounts()?.users().await?;
        rows(vec![
            ("user_name", texts(users.iter().map(|user| Some(&user.name)))),
            ("is_admin", Arc::new(users.iter().map(|user| Some(user.is_admin)).collect::<BooleanArray>())),
            ("created_at", times(users.iter().map(|user| Some(user.created_ms)), self.zone())),
        ])
    }

    pub(super) async fn show_tokens(&self, user: Option<&str>) -> Result<RecordBatch> {
        let tokens = self.catalogs.main().accounts()?.tokens(user).await?;
        rows(vec![
            ("token_id", texts(tokens.iter().map(|token| Some(&token.id)))),
            ("user_name", texts(tokens.iter().map(|token| Some(&token.user)))),
            ("created_at", times(tokens.iter().map(|token| Some(token.created_ms)), self.zone())),
            ("expires_at", times(tokens.iter().map(|token| token.expires_ms), self.zone())),
        ])
    }
}
