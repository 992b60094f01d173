//! The open sessions of one protocol. A session belongs to the user who opened it, and no other can name it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::catalog::User;
use crate::error::{Error, ErrorClass, Result};

const MAX_SESSIONS: usize = 4096;
const MIN_IDLE: Duration = Duration::from_secs(60);

/// A client, and when it was last used.
type Used<T> = (Arc<T>, Instant);

/// By the user's id and the session's.
pub(super) struct Sessions<T>(Mutex<HashMap<(String, String), Used<T>>>);

impl<T> Default for Sessions<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Sessions<T> {
    pub fn find(&self, user: &User, id: &str) -> Option<Arc<T>> {
        let mut all = self.0.lock();
        let (client, last_use) = all.get_mut(&(user.id.clone(), id.to_owned()))?;
        *last_use = Instant::now();
        Some(Arc::clone(client))
    }

    pub fn find_or_open(&self, user: &User, id: &str, open: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let (mut all, key) = (self.0.lock(), (user.id.clone(), id.to_owned()));
        // Most clients never say that they have finished, so the session that has been idle the longest makes room.
        if all.len() >= MAX_SESSIONS && !all.contains_key(&key) {
            let idle = all
                .iter()
                .filter(|(_, (client, last_use))| Arc::strong_count(client) == 1 && last_use.elapsed() > MIN_IDLE);
            let oldest = idle.min_by_key(|(_, (_, last_use))| *last_use).map(|(key, _)| key.clone());
            oldest.and_then(|key| all.remove(&key));
        }
        let client = match all.get(&key) {
            Some((client, _)) => Arc::clone(client),
            None if all.len() >= MAX_SESSIONS => {
                let cause = format!("the server has {MAX_SESSIONS} sessions open, which is its limit");
                return Err(Error::of(ErrorClass::ResourceExhausted, cause));
            }
            None => Arc::new(open()?),
        };
        all.insert(key, (Arc::clone(&client), Instant::now()));
        Ok(client)
    }

    /// Its open transaction is rolled back once its last request has ended.
    pub fn close(&self, user: &User, id: &str) -> Option<Arc<T>> {
        self.0.lock().remove(&(user.id.clone(), id.to_owned())).map(|(client, _)| client)
    }

    /// A session is in use for as long as a request or a statement holds it.
    pub fn close_idle(&self, idle: Duration) {
        let is_idle = |_: &_, (client, last_use): &mut (Arc<T>, Instant)| {
            if Arc::strong_count(client) > 1 {
                *last_use = Instant::now();
            }
            last_use.elapsed() > idle
        };
        // They are dropped outside the lock, since a rollback removes files.
        let closed: Vec<_> = self.0.lock().extract_if(is_idle).collect();
        drop(closed);
    }

    pub fn close_all(&self) {
        let closed = std::mem::take(&mut *self.0.lock());
        drop(closed);
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }
}
