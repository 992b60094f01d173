//! Stands for the kernel in a build without it.

use super::actions::Action;
use crate::error::{Error, Result};
use crate::storage::Storage;

pub(super) fn check_built() -> Result<()> {
    Err(Error::unsupported("this build has no Delta Lake; turn on the feature delta"))
}

pub(super) async fn state(_: &Storage, _root: &str, _version: Option<i64>) -> Result<super::snapshot::State> {
    check_built().map(|()| Default::default())
}

pub(super) async fn unreconciled(_: &Storage, _root: &str, _version: i64, _kind: &'static str) -> Result<Vec<Action>> {
    check_built().map(|()| Vec::new())
}

pub(super) async fn whole_checkpoint(_: &Storage, _root: &str, _version: i64) -> Result<Option<i64>> {
    check_built().map(|()| None)
}

pub(super) async fn checkpoint(_: &Storage, _root: &str, _version: i64, _forgets_removes: bool) -> Result<()> {
    check_built()
}
