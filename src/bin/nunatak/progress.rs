//! A line on standard error that shows how far a long statement has come.

use std::io::{self, Write};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use indicatif::DecimalBytes;
use nunatak::StatementHandle;
use parking_lot::Mutex;

use crate::screen::{Screen, aligned, counted};

const QUIET: Duration = Duration::from_secs(1);
/// The terminal echoes this after the line. A bar of indicatif's fills the line, so the echo would
/// begin a new one and leave the bar behind.
const CTRL_C: &str = "^C";
const TICK: Duration = Duration::from_millis(100);

/// Shows nothing unless standard error is a terminal. Dropping it clears its line.
pub struct Progress(Arc<Shared>);

#[derive(Default)]
struct Shared {
    statement: OnceLock<StatementHandle>,
    /// How wide the line on the screen is. `None` once it has ended.
    drawn: Mutex<Option<usize>>,
}

impl Progress {
    pub fn start() -> Self {
        let shared = Arc::new(Shared::default());
        if Screen::stderr().is_terminal {
            *shared.drawn.lock() = Some(0);
            let (shared, started) = (Arc::downgrade(&shared), Instant::now());
            // A thread of its own goes on while the statement keeps every worker busy.
            let _ = std::thread::Builder::new().spawn(move || {
                std::thread::sleep(QUIET);
                while shared.upgrade().is_some_and(|shared| shared.draw(started)) {
                    std::thread::sleep(TICK);
                }
            });
        }
        Self(shared)
    }

    pub fn watch(&self, statement: StatementHandle) {
        let _ = self.0.statement.set(statement);
    }

    /// Clears the line for good, so that results can be printed.
    pub fn end(&self) {
        if let Some(drawn @ 1..) = self.0.drawn.lock().take() {
            let _ = write!(io::stderr(), "\r{}\r", " ".repeat(drawn + CTRL_C.len()));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.end();
    }
}

impl Shared {
    fn draw(&self, started: Instant) -> bool {
        let done = self.statement.get().map(StatementHandle::progress).unwrap_or_default();
        let read = Counts { rows: done.rows_read, bytes: done.bytes_read, files: done.files_read };
        let written = Counts { rows: done.rows_written, bytes: done.bytes_written, files: done.files_written };
        let mut message = format!("{:.1} s  ", started.elapsed().as_secs_f64());
        message += &if done.has_started { format!("read {read}") } else { "planning".to_owned() };
        if written.rows > 0 {
            message += &format!("; wrote {written}");
        }
        let mut drawn = self.drawn.lock();
        let Some(drawn) = drawn.as_mut() else { return false };
        *drawn = message.len().max(*drawn).min(Screen::stderr().width.saturating_sub(CTRL_C.len() + 1));
        let _ = io::stderr().write_all(format!("\r{}", aligned(&message, *drawn, false)).as_bytes());
        true
    }
}

struct Counts {
    rows: u64,
    bytes: u64,
    files: u64,
}

impl std::fmt::Display for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.rows {
            ..1_000_000 => f.write_str(&counted(self.rows, "row"))?,
            rows => write!(f, "{:.1}M rows", rows as f64 / 1e6)?,
        }
        if self.files > 0 {
            write!(f, ", {}, {}", DecimalBytes(self.bytes), counted(self.files, "file"))
        } else {
            Ok(())
        }
    }
}
