//! How to reach buckets, by the names that Iceberg's Java library and PyIceberg give these settings.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

const FAMILIES: [&str; 5] = ["s3.", "client.", "gcs.", "adls.", "storage."];

/// They say where and how. A name that ends in a dot goes on with an account's host.
const SETTINGS: [&str; 14] = [
    "s3.endpoint",
    "s3.region",
    "s3.path-style-access",
    "s3.force-virtual-addressing",
    "s3.requester-pays",
    "s3.sse.type",
    "s3.sse.key",
    "gcs.service.host",
    "adls.account-name",
    "adls.endpoint",
    "adls.connection-string.",
    "storage.timeout",
    "storage.max-retries",
    "storage.part-size-bytes",
];

/// They say who. Those of one cloud stand or fall together.
const CREDENTIALS: [&str; 24] = [
    "s3.access-key-id",
    "s3.secret-access-key",
    "s3.session-token",
    "s3.session-token-expires-at-ms",
    "s3.profile-name",
    "s3.role-arn",
    "s3.role-session-name",
    "s3.role-external-id",
    "s3.anonymous",
    "gcs.oauth2.token",
    "gcs.oauth2.token-expires-at",
    "gcs.service-account-file",
    "gcs.no-auth",
    "adls.account-key",
    "adls.connection-string",
    "adls.sas-token",
    "adls.sas-token.",
    "adls.sas-token-expires-at-ms",
    "adls.sas-token-expires-at-ms.",
    "adls.token",
    "adls.tenant-id",
    "adls.client-id",
    "adls.client-secret",
    "adls.anon",
];

/// Where both names are given, the second goes first.
const ALIASES: [(&str, &str); 17] = [
    ("client.region", "s3.region"),
    ("client.access-key-id", "s3.access-key-id"),
    ("client.secret-access-key", "s3.secret-access-key"),
    ("client.session-token", "s3.session-token"),
    ("client.profile-name", "s3.profile-name"),
    ("client.role-arn", "s3.role-arn"),
    ("client.role-session-name", "s3.role-session-name"),
    ("client.assume-role.arn", "s3.role-arn"),
    ("client.assume-role.session-name", "s3.role-session-name"),
    ("client.assume-role.external-id", "s3.role-external-id"),
    ("s3.request-timeout", "storage.timeout"),
    ("s3.retry.num-retries", "storage.max-retries"),
    ("s3.multipart.part-size-bytes", "storage.part-size-bytes"),
    ("s3.server-side-encryption", "s3.sse.type"),
    ("s3.sse-kms-key-id", "s3.sse.key"),
    ("adls.auth.shared-key.account.name", "adls.account-name"),
    ("adls.auth.shared-key.account.key", "adls.account-key"),
];

/// Other clients need them, and they change nothing here.
const IDLE: [&str; 4] = ["gcs.project-id", "s3.connect-timeout", "s3.resolve-region", "s3.sse.md5"];
/// Without them we would write files in the clear, or fail to read them.
const UNSUPPORTED: [&str; 2] = ["gcs.encryption-key", "gcs.decryption-key"];

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct StorageProperties(pub(super) BTreeMap<String, String>);

impl fmt::Debug for StorageProperties {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

fn is_among(key: &str, names: &[&str]) -> bool {
    names.iter().any(|name| if name.ends_with('.') { key.starts_with(name) } else { key == *name })
}

fn cloud_of(key: &str) -> &str {
    key.split('.').next().unwrap_or_default()
}

impl StorageProperties {
    pub fn is_meant_by(key: &str) -> bool {
        FAMILIES.iter().any(|family| key.to_ascii_lowercase().starts_with(family))
    }

    /// Moves the storage properties out of a user's options.
    pub fn take(options: &mut BTreeMap<String, String>) -> Result<Self> {
        let mut taken = Self::default();
        for (key, value) in options.extract_if(.., |key, _| Self::is_meant_by(key)) {
            taken.set(&key, Some(value))?;
        }
        Ok(taken)
    }

    /// Those of a server's properties that we know.
    pub fn from_server<'a>(properties: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let mut known = Self::default();
        let mut sorted: Vec<_> = properties.into_iter().collect();
        sorted.sort_by_key(|(key, _)| !key.starts_with("client."));
        for (key, value) in sorted {
            if Self::name(key).is_ok() || UNSUPPORTED.contains(&key) {
                known.set(key, Some(value.to_owned()))?;
            }
        }
        Ok(known)
    }

    fn name(key: &str) -> Result<String> {
        let key = key.to_ascii_lowercase();
        let name = ALIASES.iter().find(|(alias, _)| *alias == key).map_or(key.as_str(), |(_, name)| name);
        if [&SETTINGS[..], &CREDENTIALS, &IDLE].iter().any(|names| is_among(name, names)) {
            return Ok(name.to_owned());
        }
        // A value, perhaps a secret, may have been typed into the key.
        let key = key.split([':', '=', ' ']).next().unwrap_or_default();
        let error = Error::unsupported(format!("the storage property {key} is not supported"));
        Err(error.suggesting(key, SETTINGS.iter().chain(&CREDENTIALS)))
    }

    /// A value of `None` removes it.
    pub fn set(&mut self, key: &str, value: Option<String>) -> Result<()> {
        let name = Self::name(key)?;
        match value.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty()) {
            Some(value) if value.contains(char::is_control) => {
                return Err(Error::invalid(format!("the storage property {key} has a control character in it")));
            }
            Some(value) if !IDLE.contains(&name.as_str()) => self.0.insert(name, value),
            _ => self.0.remove(&name),
        };
        Ok(())
    }

    /// These, with `top` in their place where it has any. One's key never meets the other's token.
    pub fn under(&self, top: &Self) -> Self {
        let has_credentials = |cloud| top.0.keys().any(|key| cloud_of(key) == cloud && is_among(key, &CREDENTIALS));
        let kept = self.0.iter().filter(|(key, _)| !(is_among(key, &CREDENTIALS) && has_credentials(cloud_of(key))));
        Self(kept.chain(&top.0).map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    pub fn without_credentials(&self) -> Self {
        let mut rest = self.clone();
        rest.0.retain(|key, _| !is_among(key, &CREDENTIALS));
        rest
    }

    pub(super) fn mentions(&self, cloud: &str) -> bool {
        self.0.keys().any(|key| cloud_of(key) == cloud)
    }

    pub(crate) fn has_credentials(&self, cloud: &str) -> bool {
        self.0.keys().any(|key| cloud_of(key) == cloud && is_among(key, &CREDENTIALS))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub(super) fn parsed<T: FromStr>(&self, name: &str, expected: &str) -> Result<Option<T>> {
        let parse = |text: &str| text.to_ascii_lowercase().parse();
        let parsed = self.get(name).map(parse).transpose();
        parsed.map_err(|_| Error::invalid(format!("the storage property {name} must be {expected}")))
    }

    pub(super) fn flag(&self, name: &str) -> Result<Option<bool>> {
        self.parsed(name, "true or false")
    }

    /// When the first of the credentials expires, in milliseconds since 1970.
    pub(super) fn expiry(&self) -> Option<i64> {
        self.0.iter().filter(|(key, _)| key.contains("expires-at")).filter_map(|(_, time)| time.parse().ok()).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(pairs: &[(&str, &str)]) -> StorageProperties {
        StorageProperties::from_server(pairs.iter().copied()).unwrap()
    }

    #[test]
    fn credentials_replace_those_of_their_cloud_as_a_whole() {
        let own = of(&[("s3.access-key-id", "a"), ("s3.session-token", "t"), ("s3.region", "r"), ("adls.token", "z")]);
        let expected = of(&[("s3.access-key-id", "b"), ("s3.region", "r"), ("adls.token", "z")]);
        assert_eq!(own.under(&of(&[("client.access-key-id", "b"), ("unknown", "x")])).0, expected.0);
    }
}
