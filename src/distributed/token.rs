//! The secret that a cluster's daemons demand of each other and of clients.
//!
//! It travels at the start of the `user-agent` header, which is the only one that Ballista lets us set on its
//! connections.

use std::io::{ErrorKind as IoKind, Write};
use std::path::Path;
use std::sync::Arc;
use std::{env, fmt, fs};

use etcetera::BaseStrategy;
use subtle::ConstantTimeEq;
use tonic::transport::Endpoint;
use tonic::{Request, Status};

use crate::error::{Context, Error, Result};

const VARIABLE: &str = "NUNATAK_CLUSTER_TOKEN";
const FILE: &str = "nunatak/cluster-token";
const MIN_LENGTH: usize = 16;

#[derive(Clone)]
pub(super) struct Token(Arc<str>);

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token")
    }
}

impl Token {
    /// From the environment, or else from the user's file. The first program to need that file makes it, so a cluster
    /// on one machine needs no setting up.
    pub fn of_user() -> Result<Self> {
        if let Some(token) = env::var_os(VARIABLE).filter(|token| !token.is_empty()) {
            return Self::new(&token.to_string_lossy()).context(|| VARIABLE);
        }
        let folders = etcetera::choose_base_strategy().map_err(Error::invalid);
        let path = folders.context(|| format!("a cluster needs {VARIABLE}"))?.config_dir().join(FILE);
        let about = || format!("a cluster needs {VARIABLE} or a token in {}", path.display());
        if !path.exists() {
            create(&path).context(about)?;
        }
        Self::new(&fs::read_to_string(&path).context(about)?).context(about)
    }

    fn new(text: &str) -> Result<Self> {
        let text = text.trim();
        match text.len() >= MIN_LENGTH && text.bytes().all(|byte| byte.is_ascii_graphic()) {
            true => Ok(Self(text.into())),
            false => Err(Error::invalid(format!("a token is {MIN_LENGTH} or more ASCII characters, with no spaces"))),
        }
    }

    pub fn secret(&self) -> &str {
        &self.0
    }

    pub fn is(&self, offered: &str) -> bool {
        offered.as_bytes().ct_eq(self.0.as_bytes()).into()
    }

    /// Makes every call through `endpoint` carry the token.
    pub fn sign(&self, endpoint: Endpoint) -> Result<Endpoint, Box<dyn std::error::Error + Send + Sync>> {
        Ok(endpoint.user_agent(self.secret())?)
    }

    pub fn refusal() -> String {
        format!(
            "the cluster's token is missing or wrong; give every daemon and client the same one, in {VARIABLE} or in the file {FILE} of the user's configuration folder"
        )
    }
}

impl tonic::service::Interceptor for Token {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let agent = request.metadata().get("user-agent").and_then(|agent| agent.to_str().ok());
        match agent.and_then(|agent| agent.split(' ').next()).is_some_and(|offered| self.is(offered)) {
            true => Ok(request),
            false => Err(Status::unauthenticated(Self::refusal())),
        }
    }
}

/// Only its owner can read the file. Of daemons that start together, the first one's token stands.
fn create(path: &Path) -> std::io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>())?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != IoKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}
