//! Works out a connection's settings as PostgreSQL's own clients do: from its URL, then from its service, then from the
//! `PG*` variables, and its password lastly from the password file. No error quotes a value, which may be a secret.

use std::collections::BTreeMap;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use crate::error::{Context, Error, Result};

pub(super) type Settings = BTreeMap<String, String>;

/// Each setting's variable is `PG` and its name in capitals without underscores, but for [`OTHER_VARIABLES`].
const HONOURED: [&str; 16] = [
    "host",
    "hostaddr",
    "port",
    "user",
    "password",
    "passfile",
    "service",
    "options",
    "connect_timeout",
    "channel_binding",
    "load_balance_hosts",
    "sslmode",
    "sslnegotiation",
    "sslrootcert",
    "sslcert",
    "sslkey",
];
const OTHER_VARIABLES: [(&str, &str); 3] =
    [("dbname", "PGDATABASE"), ("application_name", "PGAPPNAME"), ("target_session_attrs", "PGTARGETSESSIONATTRS")];
/// Demands that we cannot meet, each with the values that demand nothing. To ignore one would connect less safely.
const REFUSED: [(&str, &[&str]); 7] = [
    ("gssencmode", &["disable", "prefer"]),
    ("require_auth", &[]),
    ("requirepeer", &[]),
    ("ssl_min_protocol_version", &["TLSv1", "TLSv1.1", "TLSv1.2"]),
    ("sslcertmode", &["allow"]),
    ("sslcrl", &[]),
    ("sslcrldir", &[]),
];

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// The file that a setting names, or else the usual one in the home folder if it is there.
fn file_or(named: Option<String>, usual: &str) -> Option<PathBuf> {
    named.map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(usual)).filter(|path| path.is_file()))
}

/// `address` is `user:password@host:port,host:port/database?key=value`, of which every part can be left out.
fn of_url(address: &str) -> Settings {
    let (rest, query) = address.split_once('?').unwrap_or((address, ""));
    let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (servers, database) = rest.split_once('/').unwrap_or((rest, ""));
    let server = |server| match str::rsplit_once(server, ':').filter(|(_, port)| !port.contains(']')) {
        Some((host, port)) => (host.trim_matches(['[', ']']), port),
        None => (server.trim_matches(['[', ']']), ""),
    };
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(server).unzip();
    let parts = [
        ("user", user),
        ("password", password),
        ("host", &hosts.join(",")),
        ("port", &ports.join(",")),
        ("dbname", database),
    ];
    let parts = parts.into_iter().filter(|(_, value)| !value.trim_matches(',').is_empty());
    let mut settings: Settings = parts
        .map(|(key, value)| (key.to_owned(), percent_decode_str(value).decode_utf8_lossy().into_owned()))
        .collect();
    for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
        // JDBC's spellings.
        match &*key {
            "ssl" => drop(
                settings
                    .entry("sslmode".into())
                    .or_insert(if value == "false" { "disable" } else { "verify-full" }.into()),
            ),
            "currentSchema" => drop(settings.insert("options".into(), format!("-csearch_path={value}"))),
            _ => drop(settings.insert(key.into_owned(), value.into_owned())),
        }
    }
    settings
}

fn of_service(name: &str) -> Result<Settings> {
    let system = variable("PGSYSCONFDIR").map(|folder| PathBuf::from(folder).join("pg_service.conf"));
    for file in file_or(variable("PGSERVICEFILE"), ".pg_service.conf").into_iter().chain(system) {
        let text = std::fs::read_to_string(&file).context(|| format!("cannot read {}", file.display()))?;
        let mut lines = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
        if lines.any(|line| line == format!("[{name}]")) {
            let pairs = lines.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split_once('='));
            return Ok(pairs.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())).collect());
        }
    }
    Err(Error::not_found(format!("PostgreSQL's service file has no service {name}")))
}

/// The password of the first line `host:port:database:user:password` that fits, in which `*` fits anything.
fn of_password_file(file: &PathBuf, settings: &Settings) -> Option<String> {
    #[cfg(unix)]
    if std::os::unix::fs::PermissionsExt::mode(&file.metadata().ok()?.permissions()) & 0o077 != 0 {
        tracing::warn!("the password file {} is ignored, because others can read it", file.display());
        return None;
    }
    let get = |key: &str| settings.get(key).and_then(|list| list.split(',').next());
    let host = get("host").or(get("hostaddr")).filter(|host| !host.starts_with('/')).unwrap_or("localhost");
    let wanted = [Some(host), get("port").or(Some("5432")), get("dbname").or(get("user")), get("user")];
    std::fs::read_to_string(file).ok()?.lines().filter(|line| !line.starts_with('#')).find_map(|line| {
        let (mut fields, mut characters) = (vec![String::new()], line.chars());
        while let Some(character) = characters.next() {
            match character {
                ':' => fields.push(String::new()),
                '\\' => fields.last_mut()?.extend(characters.next()),
                other => fields.last_mut()?.push(other),
            }
        }
        let fits = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || Some(field.as_str()) == wanted);
        fields.into_iter().nth(4).filter(|_| fits)
    })
}

/// `given` goes before the URL.
pub(super) fn settings(address: &str, given: Settings) -> Result<Settings> {
    let mut settings = of_url(address);
    settings.extend(given);
    if let Some(service) = settings.get("service").cloned().or(variable("PGSERVICE")) {
        settings = of_service(&service)?.into_iter().chain(settings).collect();
    }
    let usual = HONOURED.into_iter().chain(REFUSED.map(|(key, _)| key));
    let usual = usual.map(|key| (key, format!("PG{}", key.replace('_', "").to_uppercase())));
    for (key, name) in usual.chain(OTHER_VARIABLES.map(|(key, name)| (key, name.to_owned()))) {
        if let Some(value) = variable(&name) {
            settings.entry(key.to_owned()).or_insert(value);
        }
    }
    for (key, harmless) in REFUSED {
        if settings.remove(key).is_some_and(|value| !harmless.contains(&value.as_str())) {
            return Err(Error::unsupported(format!(
                "PostgreSQL's setting {key}, in the URL or a PG variable, is not supported"
            )));
        }
    }
    let defaults = [
        ("sslmode", variable("PGREQUIRESSL").filter(|value| value == "1").map(|_| "require".to_owned())),
        ("user", variable("USER").or(variable("LOGNAME"))),
        ("host", (!settings.contains_key("hostaddr")).then(|| "localhost".to_owned())),
        ("application_name", Some("nunatak".to_owned())),
    ];
    let files = [("sslrootcert", "root.crt"), ("sslcert", "postgresql.crt"), ("sslkey", "postgresql.key")];
    let files = files
        .map(|(key, name)| (key, file_or(None, &format!(".postgresql/{name}")).map(|path| path.display().to_string())));
    for (key, value) in defaults.into_iter().chain(files).filter_map(|(key, value)| Some((key, value?))) {
        settings.entry(key.to_owned()).or_insert(value);
    }
    settings.remove("service");
    if let Some(file) = file_or(settings.remove("passfile"), ".pgpass").filter(|_| !settings.contains_key("password")) {
        settings.extend(of_password_file(&file, &settings).map(|password| ("password".to_owned(), password)));
    }
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_only_the_settings_that_it_has() {
        let pairs = |address| {
            of_url(address).into_iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(pairs(""), "");
        assert_eq!(pairs("db.example.com/lake"), "dbname=lake host=db.example.com");
        assert_eq!(
            pairs("me:p%40ss@[::1]:5433,b/?ssl=true"),
            "host=::1,b password=p@ss port=5433, sslmode=verify-full user=me"
        );
    }
}
