//! The users of a server and their tokens, which the catalog `main` keeps.
//!
//! A token is 256 random bits after its id, so it cannot be guessed, and a fast hash is enough to protect it.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chrono::Utc;
use sha2::{Digest, Sha256};

use super::SqlCatalog;
use super::connection::FromCells;
use super::migrations::{self, HAS_ACCOUNTS};
use super::rows::Rows;
use crate::error::{Error, Result};

const TOKEN_PREFIX: &str = "nunatak";
const MAX_NAME_BYTES: usize = 255;
const USER_COLUMNS: &str = "user_name, user_id, is_admin, nunatak_users.created_at";

#[derive(Debug, Clone)]
pub(crate) struct User {
    /// In lower case.
    pub name: String,
    /// A user who is made under the name of a dropped one gets another id.
    #[cfg_attr(not(feature = "serve"), allow(dead_code))]
    pub id: String,
    pub is_admin: bool,
    pub created_ms: i64,
}

/// All that is known of a token, apart from its hash.
pub(crate) struct Token {
    pub id: String,
    pub user: String,
    pub created_ms: i64,
    pub expires_ms: Option<i64>,
}

pub(crate) struct Accounts<'a>(pub(super) &'a SqlCatalog);

fn hash_of(token: &str) -> String {
    URL_SAFE_NO_PAD.encode(Sha256::digest(token))
}

fn no_such_user(name: &str) -> Error {
    Error::not_found(format!("user {name} does not exist"))
}

impl Rows<'_> {
    /// A database that has not been written since accounts came has none.
    fn of_accounts<T: FromCells>(&self, query: &str, values: &[Option<&str>]) -> Result<Vec<T>> {
        if self.layout.version < HAS_ACCOUNTS && migrations::version(self.connection)? < HAS_ACCOUNTS {
            return Ok(Vec::new());
        }
        self.connection.rows(query, values)
    }

    fn users(&self, rest: &str, values: &[Option<&str>]) -> Result<Vec<User>> {
        let query = format!("SELECT {USER_COLUMNS} FROM nunatak_users {rest}");
        let found: Vec<((String, String), (i64, i64))> = self.of_accounts(&query, values)?;
        let user = |((name, id), (is_admin, created_ms))| User { name, id, is_admin: is_admin != 0_i64, created_ms };
        Ok(found.into_iter().map(user).collect())
    }
}

impl Accounts<'_> {
    /// Returns whether the statement changed a row.
    async fn change(&self, statement: String, values: Vec<String>) -> Result<bool> {
        let change = move |rows: &Rows| {
            migrations::migrate(rows.connection)?;
            let values: Vec<_> = values.iter().map(|value| Some(value.as_str())).collect();
            Ok(rows.connection.execute(&statement, &values)? > 0)
        };
        self.0.write(change).await
    }

    pub async fn create_user(&self, name: &str, is_admin: bool, if_not_exists: bool) -> Result<()> {
        if name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
            return Err(Error::invalid(format!(
                "a user's name has at most {MAX_NAME_BYTES} bytes, and no control characters"
            )));
        }
        let (is_admin, now) = (i64::from(is_admin), Utc::now().timestamp_millis());
        let insert = format!("INSERT INTO nunatak_users VALUES ($1, $2, {is_admin}, {now}) ON CONFLICT DO NOTHING");
        let is_new = self.change(insert, vec![name.to_lowercase(), uuid::Uuid::new_v4().to_string()]).await?;
        if is_new || if_not_exists { Ok(()) } else { Err(Error::invalid(format!("user {name} already exists"))) }
    }

    /// The user's tokens go too.
    pub async fn drop_user(&self, name: &str, if_exists: bool) -> Result<()> {
        let lower = name.to_lowercase();
        let remove = move |rows: &Rows| {
            migrations::migrate(rows.connection)?;
            let tokens =
                "DELETE FROM nunatak_tokens WHERE user_id IN (SELECT user_id FROM nunatak_users WHERE user_name = $1)";
            rows.connection.execute(tokens, &[Some(&lower)])?;
            Ok(rows.connection.execute("DELETE FROM nunatak_users WHERE user_name = $1", &[Some(&lower)])? > 0)
        };
        if self.0.write(remove).await? || if_exists { Ok(()) } else { Err(no_such_user(name)) }
    }

    pub async fn users(&self) -> Result<Vec<User>> {
        self.0.database.read(|rows| rows.users("ORDER BY user_name", &[])).await
    }

    /// Gives the token, which nothing can give again.
    pub async fn create_token(&self, user: &str, lifetime_ms: Option<i64>) -> Result<String> {
        let id = format!("{:016x}", rand::random::<u64>());
        let secret: String = rand::random::<[u8; 32]>().iter().map(|byte| format!("{byte:02x}")).collect();
        let (token, now) = (format!("{TOKEN_PREFIX}_{id}_{secret}"), Utc::now().timestamp_millis());
        let expiry = match lifetime_ms.map(|lifetime| now.checked_add(lifetime)?.checked_mul(1000)) {
            Some(Some(micros)) => (micros / 1000).to_string(),
            Some(None) => return Err(Error::invalid("that time is too far away; leave out EXPIRES IN")),
            None => "NULL".to_owned(),
        };
        let insert = format!(
            "INSERT INTO nunatak_tokens SELECT $1, user_id, $2, {now}, {expiry} FROM nunatak_users WHERE user_name = $3"
        );
        let is_stored = self.change(insert, vec![id, hash_of(&token), user.to_lowercase()]).await?;
        if is_stored { Ok(token) } else { Err(no_such_user(user)) }
    }

    pub async fn drop_token(&self, id: &str, if_exists: bool) -> Result<()> {
        // Whoever finds a token that has leaked has the whole of it.
        let id = id.strip_prefix(TOKEN_PREFIX).and_then(|rest| rest.split('_').nth(1)).unwrap_or(id);
        let was_there = self.change("DELETE FROM nunatak_tokens WHERE token_id = $1".into(), vec![id.into()]).await?;
        if was_there || if_exists { Ok(()) } else { Err(Error::not_found("no token has that id; see SHOW TOKENS")) }
    }

    pub async fn tokens(&self, user: Option<&str>) -> Result<Vec<Token>> {
        let user = user.map(str::to_lowercase);
        let list = move |rows: &Rows| {
            if let Some(name) = &user
                && rows.users("WHERE user_name = $1", &[Some(name)])?.is_empty()
            {
                return Err(no_such_user(name));
            }
            let query = "SELECT token_id, user_name, t.created_at, expires_at FROM nunatak_tokens t \
                JOIN nunatak_users USING (user_id) WHERE user_name = coalesce($1, user_name) ORDER BY 2, 3";
            let token = |((id, user), (created_ms, expires_ms))| Token { id, user, created_ms, expires_ms };
            Ok(rows.of_accounts(query, &[user.as_deref()])?.into_iter().map(token).collect())
        };
        self.0.database.read(list).await
    }

    /// The user whose token this is, unless it has expired.
    #[cfg(feature = "serve")]
    pub async fn holder_of(&self, token: &str) -> Result<Option<User>> {
        let (hash, now) = (hash_of(token), Utc::now().timestamp_millis());
        let holds = format!(
            "JOIN nunatak_tokens USING (user_id) WHERE token_hash = $1 AND (expires_at IS NULL OR expires_at > {now})"
        );
        self.0.database.read(move |rows| Ok(rows.users(&holds, &[Some(&hash)])?.pop())).await
    }
}
