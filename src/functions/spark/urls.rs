//! `parse_url`. Java's URI keeps each part as it is written, where the `url` crate would normalize it.

use super::Entry;
use super::call::{Call, Typed};
use super::kernel::{Str, rows};
use crate::error::{Error, Result};

pub(super) const FUNCTIONS: &[Entry] = &[("parse_url|try_parse_url(url, partToExtract[, key])", parse_url)];

fn parse_url(call: Call) -> Result<Typed> {
    let found = match call.args.len() {
        2 => rows!(call, |url: Str, name: Str| -> Str { part(url, name)? }),
        _ => rows!(call, |url: Str, name: Str, key: Str| -> Str {
            let query = if name == "QUERY" { part(url, name)? } else { None };
            query.and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('=')))
        }),
    };
    Ok(call.leniently_if_asked(found?))
}

fn split(text: &str, separator: char) -> (&str, Option<&str>) {
    text.split_once(separator).map_or((text, None), |(before, after)| (before, Some(after)))
}

/// A name such as `a_b` is an authority without a host.
fn host_of(server: &str) -> Option<&str> {
    let end = if server.starts_with('[') { server.find(']')? + 1 } else { server.find(':').unwrap_or(server.len()) };
    let (host, port) = server.split_at(end);
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.chars().all(|own| own.is_ascii_alphanumeric() || own == '-')
    };
    let is_host = host.starts_with('[') || host.strip_suffix('.').unwrap_or(host).split('.').all(is_label);
    (is_host && port.chars().skip(1).all(|digit| digit.is_ascii_digit())).then_some(host)
}

fn part<'u>(url: &'u str, name: &str) -> Result<Option<&'u str>> {
    let (located, fragment) = split(url, '#');
    let scheme = located.split_once(':').filter(|(scheme, _)| !scheme.contains(['/', '?']));
    let is_scheme = |own: &str| {
        own.starts_with(|first: char| first.is_ascii_alphabetic())
            && own.chars().all(|own| own.is_ascii_alphanumeric() || "+-.".contains(own))
    };
    let has_stray = url.contains(|own: char| own.is_whitespace() || own.is_control() || "\"<>\\^`{|}".contains(own));
    let are_escapes_whole = url
        .split('%')
        .skip(1)
        .all(|rest| rest.len() >= 2 && rest.bytes().take(2).all(|digit| digit.is_ascii_hexdigit()));
    if has_stray
        || !are_escapes_whole
        || fragment.is_some_and(|own| own.contains('#'))
        || scheme.is_some_and(|(own, rest)| !is_scheme(own) || rest.is_empty())
    {
        return Err(Error::invalid(format!("'{url}' is not a URL; try_parse_url gives NULL for it")));
    }
    let rest = scheme.map_or(located, |(_, rest)| rest);
    let (authority, file) = match rest.strip_prefix("//") {
        Some(after) => after.split_at(after.find(['/', '?']).unwrap_or(after.len())),
        None => ("", rest),
    };
    // One such as `mailto:a@b` has no path.
    let file = Some(file).filter(|_| scheme.is_none() || rest.starts_with('/'));
    let (user, server) = authority.split_once('@').map_or((None, authority), |(user, server)| (Some(user), server));
    Ok(match name {
        "PROTOCOL" => scheme.map(|(own, _)| own),
        "AUTHORITY" => Some(authority).filter(|own| !own.is_empty()),
        "USERINFO" => host_of(server).and(user),
        "HOST" => host_of(server),
        "FILE" => file,
        "PATH" => file.map(|file| split(file, '?').0),
        "QUERY" => file.and_then(|file| split(file, '?').1),
        "REF" => fragment,
        _ => None,
    })
}
