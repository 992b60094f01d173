//! `spark.conf`. A setting goes through SET, so it is checked and takes effect in the same way.

use std::collections::BTreeMap;

use tonic::Status;

use super::client::{Caller, Client};
use super::errors::{failure, lacks, thrown};
use super::proto::config_request::operation::OpType;
use super::proto::{self, KeyValue};
use crate::error::{Result, excerpt};
use crate::syntax::dialect::Language;
use crate::syntax::statement::Command;
use crate::table::UTC;

/// Whether only the client acts on it, its key, and its default value.
fn defaults() -> impl Iterator<Item = (bool, &'static str, Option<&'static str>)> {
    include_str!("defaults.txt").lines().filter(|line| !line.starts_with('#')).filter_map(|line| {
        let mut words = line.split(' ');
        Some((words.next()? == "client", words.next()?, words.next()))
    })
}

fn is_clients_own(key: &str) -> bool {
    defaults()
        .any(|(is_own, known, value)| is_own && if value.is_some() { key == known } else { key.starts_with(known) })
}

impl Client {
    /// The session's own state comes last, since a SET statement changes that too.
    fn settings(&self) -> BTreeMap<String, String> {
        let mut all: BTreeMap<_, _> =
            defaults().filter_map(|(_, key, value)| Some((key.to_owned(), value?.to_owned()))).collect();
        all.extend(self.kept.lock().settings.clone());
        let draft = self.session.draft();
        all.extend(draft.environment().variables.clone());
        let is_ansi = !Language::of(draft.state().config_options()).is_legacy;
        let mode = if draft.environment().overwrites_dynamically { "dynamic" } else { "static" };
        for (key, value) in [
            ("spark.sql.session.timeZone", if draft.zone() == UTC { "UTC" } else { draft.zone() }),
            ("spark.sql.ansi.enabled", &is_ansi.to_string()),
            ("spark.sql.sources.partitionOverwriteMode", mode),
        ] {
            all.insert(key.to_owned(), value.to_owned());
        }
        all
    }

    async fn set(&self, key: String, value: Option<String>) -> Result<()> {
        if key.eq_ignore_ascii_case(crate::syntax::dialect::DIALECT_SETTING) {
            return Err(super::errors::refused("another dialect in Spark Connect"));
        }
        if !is_clients_own(&key) {
            let written = value.clone().unwrap_or_default();
            self.command(Command::Set { written, key: key.clone(), value: value.clone() }).await?;
        }
        let settings = &mut self.kept.lock().settings;
        match value {
            Some(value) => settings.insert(key, value),
            None => settings.remove(&key),
        };
        Ok(())
    }
}

pub(super) async fn configure(caller: Caller, request: proto::ConfigRequest) -> Result<proto::ConfigResponse, Status> {
    let client = caller.client(&request.session_id, &request.client_observed_server_side_session_id)?;
    let (mut pairs, mut warnings, all) = (Vec::new(), Vec::new(), client.settings());
    let found = |key: String| KeyValue { value: all.get(&key).cloned(), key };
    match request.operation.and_then(|own| own.op_type).ok_or_else(|| failure(lacks("an operation")))? {
        OpType::Set(set) => {
            for KeyValue { key, value } in set.pairs {
                match client.set(key, value).await {
                    Err(error) if set.silent == Some(true) => warnings.push(error.to_string()),
                    other => other.map_err(failure)?,
                }
            }
        }
        OpType::Unset(unset) => {
            for key in unset.keys {
                client.set(key, None).await.map_err(failure)?;
            }
        }
        OpType::Get(ref get) if let Some(key) = get.keys.iter().find(|key| !all.contains_key(*key)) => {
            let cause = format!("the setting {} has no value", excerpt(key));
            return Err(thrown("org.apache.spark.SparkNoSuchElementException", "SQL_CONF_NOT_FOUND", "42K0I", &cause));
        }
        OpType::Get(get) => pairs.extend(get.keys.into_iter().map(found)),
        OpType::GetOption(get) => pairs.extend(get.keys.into_iter().map(found)),
        OpType::GetWithDefault(get) => {
            pairs.extend(
                get.pairs
                    .into_iter()
                    .map(|KeyValue { key, value }| KeyValue { value: all.get(&key).cloned().or(value), key }),
            );
        }
        OpType::GetAll(get) => {
            let prefix = get.prefix.unwrap_or_default();
            let below = all.iter().filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?, value)));
            pairs.extend(below.map(|(key, value)| KeyValue { key: key.to_owned(), value: Some(value.clone()) }));
        }
        OpType::IsModifiable(asked) => {
            pairs.extend(
                asked.keys.into_iter().map(|key| KeyValue { value: Some(all.contains_key(&key).to_string()), key }),
            );
        }
    }
    Ok(proto::ConfigResponse {
        session_id: request.session_id,
        server_side_session_id: client.server_id.clone(),
        pairs,
        warnings,
    })
}
