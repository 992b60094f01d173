//! Lets one actor move at a time, in an order that a seed decides, and decides which of its steps fail.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::sync::{mpsc, oneshot};

use crate::error::{Error, ErrorKind, Result};
use crate::storage::Turn;

/// An actor's number, and how to let it go on unless it has left.
type Arrival = (usize, Option<oneshot::Sender<()>>);

/// The folders whose turns are taken.
type Locks = Arc<Mutex<HashSet<String>>>;

pub struct World {
    actors: usize,
    clock: Arc<AtomicUsize>,
    /// `None` if each actor is on a machine of its own, so that they race and do not queue.
    locks: Option<Locks>,
    gate: mpsc::UnboundedSender<Arrival>,
    arrivals: mpsc::UnboundedReceiver<Arrival>,
}

impl World {
    pub fn new(is_one_machine: bool) -> Self {
        let (gate, arrivals) = mpsc::unbounded_channel();
        Self { actors: 0, clock: Arc::default(), locks: is_one_machine.then(Locks::default), gate, arrivals }
    }

    pub fn join(&mut self, seed: u64, fault_rate: f64) -> Arc<Actor> {
        self.actors += 1;
        Arc::new(Actor {
            number: self.actors,
            gate: self.gate.clone(),
            at_gate: tokio::sync::Mutex::default(),
            clock: Arc::clone(&self.clock),
            locks: self.locks.clone(),
            random: Mutex::new(StdRng::seed_from_u64(seed)),
            fault_rate,
            disk_lasts: usize::MAX.into(),
            met_fault: false.into(),
        })
    }

    /// Whenever all the actors wait, lets one go on to its next gate.
    pub async fn schedule(mut self, random: &mut StdRng) {
        let mut waiting = BTreeMap::new();
        while self.actors > 0 {
            match self.arrivals.recv().await.unwrap() {
                (number, Some(release)) => drop(waiting.insert(number, release)),
                (_, None) => self.actors -= 1,
            }
            if waiting.len() == self.actors && self.actors > 0 {
                let chosen = *waiting.keys().nth(random.random_range(0..self.actors)).unwrap();
                waiting.remove(&chosen).unwrap().send(()).unwrap();
            }
        }
    }
}

/// One process's view of the world.
#[derive(Debug)]
pub struct Actor {
    number: usize,
    gate: mpsc::UnboundedSender<Arrival>,
    /// Its own tasks come to the gate one at a time.
    at_gate: tokio::sync::Mutex<()>,
    clock: Arc<AtomicUsize>,
    locks: Option<Locks>,
    random: Mutex<StdRng>,
    fault_rate: f64,
    /// Counts down to the one use of the disk that fails.
    disk_lasts: AtomicUsize,
    met_fault: AtomicBool,
}

struct Lock(Locks, String);

impl Drop for Lock {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}

impl Actor {
    pub async fn pause(&self) {
        let _only_task = self.at_gate.lock().await;
        let (release, released) = oneshot::channel();
        self.gate.send((self.number, Some(release))).unwrap();
        released.await.unwrap();
    }

    fn is_unlucky(&self) -> bool {
        self.random.lock().random_bool(self.fault_rate)
    }

    fn fault(&self, kind: ErrorKind) -> Result<()> {
        self.met_fault.store(true, Ordering::SeqCst);
        Err(Error::new(kind, "injected fault"))
    }

    pub fn use_disk(&self) -> Result<()> {
        if self.disk_lasts.fetch_sub(1, Ordering::SeqCst) == 0 { self.fault(ErrorKind::Io) } else { Ok(()) }
    }

    /// A commit may be refused, or be lost on its way.
    pub fn send_commit(&self) -> Result<()> {
        match self.is_unlucky() {
            true if self.random.lock().random() => self.fault(ErrorKind::CommitUnknown),
            true => self.fault(ErrorKind::Io),
            false => Ok(()),
        }
    }

    /// The reply to a commit that was applied may be lost.
    pub fn receive_reply(&self) -> Result<()> {
        if self.is_unlucky() { self.fault(ErrorKind::CommitUnknown) } else { Ok(()) }
    }

    pub async fn take_turn(&self, folder: &str) -> Turn {
        let Some(locks) = &self.locks else { return Turn::default() };
        let mut has_waited = false;
        while !locks.lock().insert(folder.to_owned()) {
            self.pause().await;
            has_waited = true;
        }
        Turn::holding(Lock(Arc::clone(locks), folder.to_owned()), has_waited)
    }

    /// Gives the time.
    pub async fn begin_operation(&self) -> usize {
        self.pause().await;
        let lasts = if self.is_unlucky() { self.random.lock().random_range(0..25) } else { usize::MAX };
        self.disk_lasts.store(lasts, Ordering::SeqCst);
        self.clock.fetch_add(1, Ordering::SeqCst)
    }

    /// Gives the time, and whether the operation met a fault.
    pub fn end_operation(&self) -> (usize, bool) {
        (self.clock.fetch_add(1, Ordering::SeqCst), self.met_fault.swap(false, Ordering::SeqCst))
    }

    pub fn leave(&self) {
        self.gate.send((self.number, None)).unwrap();
    }
}
