//! Azure's Blob Storage and Data Lake Storage.

use std::collections::HashMap;

use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};

use super::delete::SingleDelete;
use super::stores::{Connection, Store, endpoint};
use crate::error::{Error, Result};

pub(super) fn open(Connection { authority, properties, network, retries }: Connection) -> Result<Store> {
    let (container, host) = authority.split_once('@').map_or((authority, None), |(name, host)| (name, Some(host)));
    let named = host.and_then(|host| host.split('.').next());
    // Java keys some properties by the account's host, or by its name.
    let get = |name: &str| {
        let blob_host = host.map(|host| host.replacen(".dfs.", ".blob.", 1));
        let mut accounts = host.into_iter().chain(blob_host.as_deref()).chain(named);
        accounts.find_map(|account| properties.get(&format!("{name}.{account}"))).or(properties.get(name))
    };
    let is_given = properties.has_credentials("adls");
    let ambient = std::env::var("AZURE_STORAGE_CONNECTION_STRING").ok().filter(|_| !is_given);
    // To Java this is an endpoint, and to the other clients a list of settings.
    let connection = get("adls.connection-string").or(ambient.as_deref()).unwrap_or_default();
    let mut parts: HashMap<_, _> = connection.split(';').filter_map(|part| part.trim().split_once('=')).collect();
    let endpoint_host =
        parts.get("BlobEndpoint").and_then(|url| url.split('/').nth(2)).filter(|host| is_of_azure(host));
    let account = parts.get("AccountName").copied().or(endpoint_host.and_then(|host| host.split('.').next()));
    if account.zip(named).is_some_and(|(account, named)| !account.eq_ignore_ascii_case(named)) {
        // It is for another account, which may have a container of the same name.
        parts.clear();
    }
    let part = |name: &str| parts.get(name).copied();
    let server =
        get("adls.endpoint").or(part("BlobEndpoint")).or(Some(connection).filter(|text| text.starts_with("http")));
    let server = server.map(str::to_owned).or_else(|| {
        let ambient = std::env::var("AZURE_STORAGE_ENDPOINT").ok().filter(|_| !is_given);
        // Credentials go only to a host that Azure or the user has named.
        ambient.or(host.filter(|host| is_of_azure(host)).map(|host| format!("https://{host}")))
    });
    if let (None, Some(host)) = (&server, host.filter(|host| host.contains('.'))) {
        return Err(Error::invalid(format!("{host} is not one of Azure's hosts; set adls.endpoint to use it")));
    }
    let server = server.map(|text| endpoint("adls.endpoint", &text.replacen(".dfs.", ".blob.", 1))).transpose()?;
    let settings = [
        (AzureConfigKey::AccountName, named.or(get("adls.account-name")).or(part("AccountName"))),
        (AzureConfigKey::AccessKey, get("adls.account-key").or(part("AccountKey"))),
        (AzureConfigKey::SasKey, get("adls.sas-token").or(part("SharedAccessSignature"))),
        (AzureConfigKey::Token, get("adls.token")),
        (AzureConfigKey::AuthorityId, get("adls.tenant-id")),
        (AzureConfigKey::ClientId, get("adls.client-id")),
        (AzureConfigKey::ClientSecret, get("adls.client-secret")),
        (AzureConfigKey::SkipSignature, get("adls.anon")),
        (AzureConfigKey::Endpoint, server.as_ref().map(|url| url.as_str().trim_end_matches('/'))),
    ];
    let builder = if is_given { MicrosoftAzureBuilder::new() } else { MicrosoftAzureBuilder::from_env() };
    let given = settings.into_iter().filter_map(|(key, value)| Some((key, value?)));
    let builder = given.fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let is_azure = server.as_ref().and_then(|url| url.host_str()).is_none_or(is_of_azure);
    let built = builder.with_container_name(container).with_retry(retries).with_http_connector(network).build();
    let single_delete = built.as_ref().ok().map(|store| SingleDelete::Azure(store.credentials().clone()));
    Ok(Store { single_delete, ..Store::new(built, is_azure)? })
}

fn is_of_azure(host: &str) -> bool {
    let domains = [".core.windows.net", ".core.usgovcloudapi.net", ".core.chinacloudapi.cn", ".fabric.microsoft.com"];
    domains.iter().any(|domain| host.ends_with(domain))
}
