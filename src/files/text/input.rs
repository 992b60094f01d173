//! A file as text, a window at a time, with its line numbers.

use std::fmt::{self, Display};
use std::io::{self, Read};
use std::sync::{Arc, Weak};

use bytes::{Buf, Bytes};
use datafusion::physical_plan::metrics::Count;
use encoding_rs::{Decoder, DecoderResult, UTF_8};
use futures::StreamExt;
use futures::stream::BoxStream;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::runtime::Handle;

use crate::error::{Context, Error, ErrorKind, Result};
use crate::files::Options;
use crate::files::listing::Listed;

const WINDOW_BYTES: usize = 128 << 10;
/// The window grows to this before a piece is cut from it.
const PIECE_BYTES: usize = 1 << 20;
/// Beyond this, a row is far more likely a quote that was never closed.
const MAX_ROW_BYTES: usize = 128 << 20;

/// A place for a message.
#[derive(Debug, Clone)]
pub(in crate::files) struct Line {
    pub file: Arc<str>,
    pub number: u64,
}

impl Line {
    pub fn error(&self, cause: impl Display) -> Error {
        Error::invalid(format!("{self}: {cause}"))
    }

    /// Tells the user of a reading that loses nothing, but may not be the one that was meant.
    pub fn notice(&self, cause: impl Display) {
        tracing::warn!("{self}: {cause}");
    }
}

impl Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, line {}", self.file, self.number)
    }
}

#[derive(PartialEq)]
enum State {
    Open,
    Ended,
    Malformed,
}

pub(in crate::files) struct Input {
    pub extension: String,
    bytes: Box<dyn Read + Send>,
    decoder: Decoder,
    state: State,
    window: String,
    start: usize,
    /// Of `window[start]`.
    line: Line,
    used_bytes: u64,
    wanted: Weak<()>,
}

impl Input {
    /// Blocks. Counts stored bytes in `read`, and fails once nothing else holds `wanted`.
    pub(super) fn open(
        store: &Arc<dyn ObjectStore>,
        file: &Listed,
        options: &Options,
        read: &Count,
        wanted: Weak<()>,
    ) -> Result<Self> {
        let runtime = Handle::current();
        let object =
            runtime.block_on(store.get(&file.object.location)).map_err(datafusion::error::DataFusionError::from);
        let stored: Box<dyn Read + Send> = match object.context(|| format!("cannot read {}", file.name))?.payload {
            object_store::GetResultPayload::File(file, _) => Box::new(file),
            object_store::GetResultPayload::Stream(parts) => Box::new(Download { runtime, parts, part: Bytes::new() }),
        };
        let (extension, compression) = file.extension_and_compression();
        let mut input = Self {
            extension,
            bytes: compression.convert_read(Counted(stored, read.clone()))?,
            decoder: options.encoding.unwrap_or(UTF_8).new_decoder(),
            state: State::Open,
            window: String::new(),
            start: 0,
            line: Line { file: Arc::clone(&file.name), number: 1 },
            used_bytes: 0,
            wanted,
        };
        input.fill()?;
        for _ in 0..options.skip.unwrap_or(0) {
            if !input.skip_line()? {
                break;
            }
        }
        Ok(input)
    }

    /// Cuts off as many bytes of [`Input::rest`] as `whole_rows` says, and gives them as if they were a file. `None` if that is 0,
    /// or if little is left. A small file thus makes one batch, and its rows keep their order.
    pub fn cut(&mut self, whole_rows: impl FnOnce(&str) -> usize) -> Result<Option<Self>> {
        while self.state == State::Open && self.rest().len() < PIECE_BYTES {
            self.fill()?;
        }
        if self.rest().len() < WINDOW_BYTES {
            return Ok(None);
        }
        let length @ 1.. = whole_rows(self.rest()) else { return Ok(None) };
        let piece = Self {
            extension: String::new(),
            bytes: Box::new(io::empty()),
            decoder: UTF_8.new_decoder(),
            state: State::Ended,
            window: self.rest()[..length].to_owned(),
            start: 0,
            line: self.line.clone(),
            used_bytes: 0,
            wanted: self.wanted.clone(),
        };
        self.advance(length);
        Ok(Some(piece))
    }

    /// The text that is read and not yet used. It never ends between a CR and its LF.
    pub fn rest(&self) -> &str {
        let rest = &self.window[self.start..];
        rest.strip_suffix('\r').filter(|_| self.state == State::Open).unwrap_or(rest)
    }

    /// Whether [`Input::rest`] reaches the end of the file.
    pub fn is_whole(&self) -> bool {
        self.state == State::Ended
    }

    pub fn line(&self) -> &Line {
        &self.line
    }

    /// The line of a byte in [`Input::rest`].
    pub fn line_at(&self, offset: usize) -> Line {
        Line {
            number: self.line.number + line_breaks(&self.window.as_bytes()[self.start..], offset),
            ..self.line.clone()
        }
    }

    pub fn used_bytes(&self) -> u64 {
        self.used_bytes
    }

    pub fn advance(&mut self, bytes: usize) {
        self.line.number += line_breaks(&self.window.as_bytes()[self.start..], bytes);
        self.start += bytes;
        self.used_bytes += bytes as u64;
    }

    /// Returns false at the end of the file.
    pub fn skip_line(&mut self) -> Result<bool> {
        loop {
            let rest = self.rest();
            let end = rest.find(['\r', '\n']).map(|at| at + if rest[at..].starts_with("\r\n") { 2 } else { 1 });
            self.advance(end.unwrap_or(rest.len()));
            if end.is_some() || self.is_whole() {
                return Ok(end.is_some());
            }
            self.fill()?;
        }
    }

    /// Makes [`Input::rest`] longer.
    pub fn fill(&mut self) -> Result<()> {
        if self.wanted.strong_count() == 0 {
            return Err(Error::new(ErrorKind::Cancelled, "the statement has ended"));
        }
        if self.state == State::Malformed {
            return Err(self.line_at(self.rest().len()).error(format!(
                "these bytes are not {}; name the file's encoding, as in encoding => 'windows-1252'",
                self.decoder.encoding().name()
            )));
        }
        self.window.drain(..std::mem::take(&mut self.start));
        if self.window.len() > MAX_ROW_BYTES {
            return Err(self.line.error("this row is over 128 MB long, or a quote in it is never closed"));
        }
        // A long row is parsed anew after each fill, so each doubles the window.
        let length = WINDOW_BYTES.max(self.window.len());
        let mut bytes = Vec::with_capacity(length);
        let read = self.bytes.by_ref().take(length as u64).read_to_end(&mut bytes);
        let is_last = read.context(|| format!("cannot read {}", self.line.file))? < length;
        self.window.reserve(self.decoder.max_utf8_buffer_length_without_replacement(bytes.len()).unwrap_or_default());
        self.state = match self.decoder.decode_to_string_without_replacement(&bytes, &mut self.window, is_last).0 {
            DecoderResult::InputEmpty if is_last => State::Ended,
            DecoderResult::InputEmpty => State::Open,
            DecoderResult::Malformed(..) | DecoderResult::OutputFull => State::Malformed,
        };
        Ok(())
    }
}

/// LF, CRLF or a lone CR, in the first `length` bytes.
fn line_breaks(text: &[u8], length: usize) -> u64 {
    let is_break = |at: &usize| text[*at] == b'\n' || text.get(at + 1) != Some(&b'\n');
    memchr::memchr2_iter(b'\n', b'\r', &text[..length]).filter(is_break).count() as u64
}

struct Counted(Box<dyn Read + Send>, Count);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|bytes| self.1.add(*bytes))
    }
}

struct Download {
    runtime: Handle,
    parts: BoxStream<'static, object_store::Result<Bytes>>,
    part: Bytes,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.part.is_empty()
            && let Some(part) = self.runtime.block_on(self.parts.next())
        {
            self.part = part?;
        }
        (&mut self.part).reader().read(buffer)
    }
}
