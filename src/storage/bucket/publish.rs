//! Creates a key only if it is absent, which is how some tables commit.

use std::sync::atomic::Ordering;

use bytes::Bytes;
use object_store::Error::{AlreadyExists, NotImplemented, NotSupported, Precondition};
use object_store::{PutMode, PutOptions};

use super::http::Doubt;
use super::{Buckets, failed};
use crate::error::{Error, ErrorKind, Result, unless_missing};
use crate::storage::FileIo;
use crate::storage::location::{join, split};

/// Each has the store's own retries inside it.
const MAX_ROUNDS: usize = 2;

impl Buckets {
    /// False if the key is taken.
    async fn try_create(&self, location: &str, content: &Bytes, doubt: &Doubt) -> object_store::Result<bool> {
        let put = self.try_request(location, |store, key| async move {
            // What the application's store has tried is hidden from us.
            doubt.0.fetch_or(store.parts.is_none(), Ordering::SeqCst);
            let mut options = PutOptions::from(PutMode::Create);
            options.extensions.insert(doubt.clone());
            store.objects.put_opts(&key, content.clone().into(), options).await
        });
        match put.await {
            Err(AlreadyExists { .. } | Precondition { .. }) => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// Some servers ignore the condition, and then two commits would both succeed.
    async fn probe(&self, folder: &str) -> Result<bool> {
        let probe = join(folder, &format!(".{}.tmp", uuid::Uuid::new_v4()));
        let create = async || self.try_create(&probe, &Bytes::from_static(b"probe"), &Doubt::default()).await;
        let again = async {
            create().await?;
            create().await
        }
        .await;
        self.discard(&[probe]);
        match again {
            Err(NotImplemented { .. } | NotSupported { .. }) => Ok(false),
            Err(error) if matches!(super::failure(&error), Some(super::Failure::NotImplemented(_))) => Ok(false),
            other => other.map(|was_created| !was_created).map_err(failed),
        }
    }

    /// `content` must be this writer's alone, as that is how it knows its own file after a lost reply.
    pub(super) async fn put_if_absent(&self, location: &str, content: Bytes) -> Result<bool> {
        let store = self.current_store(location).await?;
        if !*store.creates_atomically.get_or_try_init(|| self.probe(split(location).0)).await? {
            return Err(Error::unsupported(
                "its store cannot create a file only if it is absent, so two writers could overwrite each other's commits",
            ));
        }
        let (doubt, mut error) = (Doubt::default(), Error::new(ErrorKind::Io, "another writer is creating it too"));
        for _ in 0..MAX_ROUNDS {
            match self.try_create(location, &content, &doubt).await.map_err(failed) {
                Ok(true) => return Ok(true),
                certain if !doubt.0.load(Ordering::SeqCst) => return certain,
                Ok(false) => {}
                Err(cause) => error = cause,
            }
            if let Ok(Some(found)) = unless_missing(self.read(location).await) {
                return Ok(found == content);
            }
        }
        Err(error.with_kind(ErrorKind::CommitUnknown))
    }
}
