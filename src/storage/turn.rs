//! The queue of one machine's writers of a table. It only saves them from racing: the catalog decides every race.

use std::any::Any;
use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

/// A process that was stopped in its turn must not stop the others.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// A place at the head of the queue, until it is dropped.
#[derive(Debug, Default)]
pub(crate) struct Turn {
    _lock: Option<Box<dyn Any + Send + Sync>>,
    /// If so, the writers ahead have probably committed.
    pub has_waited: bool,
}

impl Turn {
    pub fn holding(lock: impl Any + Send + Sync, has_waited: bool) -> Self {
        Self { _lock: Some(Box::new(lock)), has_waited }
    }
}

type Queue = tokio::sync::Mutex<()>;

/// This process's writers queue here first, so that only one of them has the folder open and a thread waiting.
fn queue_of(folder: &Path) -> Arc<Queue> {
    static QUEUES: Mutex<BTreeMap<PathBuf, Weak<Queue>>> = Mutex::new(BTreeMap::new());
    let mut queues = QUEUES.lock();
    queues.get(folder).and_then(Weak::upgrade).unwrap_or_else(|| {
        let queue = Arc::default();
        queues.retain(|_, queue| queue.strong_count() > 0);
        queues.insert(folder.to_owned(), Arc::downgrade(&queue));
        queue
    })
}

/// Locks the folder itself, so no file is left behind, and a killed process frees it.
pub(super) async fn take(folder: &Path) -> Turn {
    let wait = async {
        let queue = queue_of(folder);
        let (place, has_waited) = match Arc::clone(&queue).try_lock_owned() {
            Ok(place) => (place, false),
            Err(_) => (queue.lock_owned().await, true),
        };
        let Ok(folder) = File::open(folder) else { return Some(Turn::holding(place, has_waited)) };
        if !matches!(folder.try_lock(), Err(TryLockError::WouldBlock)) {
            return Some(Turn::holding((folder, place), has_waited));
        }
        // The wait for another process's lock cannot be ended, so it gets a thread that is in no pool.
        let (sender, locked) = tokio::sync::oneshot::channel();
        let lock = move || folder.lock().map(|()| sender.send((folder, place)).is_ok());
        std::thread::Builder::new().name("nunatak-turn".to_owned()).stack_size(256 << 10).spawn(lock).ok()?;
        Some(Turn::holding(locked.await.ok()?, true))
    };
    tokio::time::timeout(MAX_WAIT, wait).await.ok().flatten().unwrap_or(Turn { _lock: None, has_waited: true })
}
