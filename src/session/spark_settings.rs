//! The settings that a job written for Spark makes. One that only tunes Spark is accepted, and one that would change an
//! answer is accepted only at the value that Nunatak behaves by.

use crate::error::{Error, Result};

/// The rest of each line of this kind.
fn listed(kind: &str) -> impl Iterator<Item = &'static str> {
    include_str!("spark_settings.txt").lines().filter_map(move |line| line.strip_prefix(kind)?.strip_prefix(' '))
}

/// Whether a key in lower case names a variable of the job's own, and no setting.
pub(super) fn is_users_own(key: &str) -> bool {
    let is_below = |system: &str| {
        key.strip_prefix(system).is_some_and(|rest| rest.starts_with('.') || (rest.is_empty() && system.contains('.')))
    };
    match key.split_once(':') {
        Some((space, name)) => space == "hivevar" || (space == "hiveconf" && is_users_own(name)),
        None => !listed("reserved").any(is_below),
    }
}

/// `key` is in lower case. `None` if it is none of these.
pub(super) fn check(key: &str, value: Option<&str>) -> Option<Result<()>> {
    if listed("tuning").any(|start| key.starts_with(start)) {
        return Some(Ok(()));
    }
    let accepted = listed("fixed").find_map(|line| line.strip_prefix(key)?.strip_prefix(' '))?;
    Some(match value.filter(|value| !accepted.split(' ').any(|own| own.eq_ignore_ascii_case(value))) {
        Some(value) => Err(Error::unsupported(format!("{key} = {value} would change answers, and is not supported"))),
        None => Ok(()),
    })
}
