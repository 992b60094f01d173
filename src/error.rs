//! The crate's one error type.

use std::fmt::{self, Display};
use std::sync::Arc;

use datafusion::arrow::error::ArrowError;
use datafusion::common::{Column, SchemaError};
use datafusion::error::DataFusionError;
use datafusion::parquet::errors::ParquetError;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Span};

/// A result whose error is Nunatak's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, in the terms that decide whether to try again.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The statement, a value or a file is wrong. Nothing was committed.
    InvalidInput,
    /// A catalog, namespace, table, column or file does not exist.
    NotFound,
    /// The request needs a feature that Nunatak lacks, or the table is read-only.
    Unsupported,
    /// Another writer changed the table first. Nothing was committed, so it is safe to run again.
    Conflict,
    /// The commit was sent and may have succeeded. Look at the table before running again.
    CommitUnknown,
    /// The statement was cancelled before its commit was sent.
    Cancelled,
    /// Storage, the catalog's database or memory failed.
    Io,
}

/// An error from Nunatak.
///
/// Running a `DataFrame` fails with a `DataFusionError`; `Error::from` recovers this type from it.
#[derive(Debug, Clone)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    place: Place,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// Where in its statement the fault lies.
#[derive(Debug, Clone)]
enum Place {
    Unknown,
    /// Wherever this name is written, which only the holder of the text can find.
    Name(String),
    Span(Span),
}

impl Error {
    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The message, without the place that `Display` adds.
    #[doc(hidden)]
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The lines and columns of the statement that are at fault.
    #[doc(hidden)]
    pub fn span(&self) -> Option<Span> {
        match self.place {
            Place::Span(span) => Some(span),
            Place::Name(_) | Place::Unknown => None,
        }
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self { kind, message: message.to_string(), place: Place::Unknown, source: None }
    }

    pub(crate) fn invalid(message: impl Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn not_found(message: impl Display) -> Self {
        Self::new(ErrorKind::NotFound, message)
    }

    pub(crate) fn unsupported(message: impl Display) -> Self {
        Self::new(ErrorKind::Unsupported, message)
    }

    pub(crate) fn conflict(message: impl Display) -> Self {
        Self::new(ErrorKind::Conflict, message)
    }

    /// Says what was being done, or to what, ahead of the message.
    pub(crate) fn context(mut self, context: impl Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }

    /// Does nothing with the span of something that was never written.
    pub(crate) fn at(mut self, span: Span) -> Self {
        if span.start.line > 0 {
            self.place = Place::Span(span);
        }
        self
    }

    /// Places the fault wherever `name` is written, in place of any other.
    pub(crate) fn about(mut self, name: &str) -> Self {
        self.place = Place::Name(name.to_owned());
        self
    }

    /// Turns the name of [`Error::about`] into a span.
    pub(crate) fn locate(self, find: impl FnOnce(&str) -> Option<Span>) -> Self {
        match &self.place {
            Place::Name(name) => find(name).into_iter().fold(self, Self::at),
            Place::Span(_) | Place::Unknown => self,
        }
    }

    /// For a name that means nothing: places the fault there, and offers the nearest of `known`.
    pub(crate) fn suggesting(mut self, written: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        if let Some(nearest) = nearest(written, known) {
            self.message = format!("{}; did you mean {}?", self.message, nearest.as_ref());
        }
        if self.span().is_some() { self } else { self.about(written) }
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        self.kind = kind;
        self
    }

    /// For a table that has gone while a statement was about to commit to it.
    pub(crate) fn into_lost_race(self) -> Self {
        if self.kind == ErrorKind::NotFound { self.with_kind(ErrorKind::Conflict) } else { self }
    }

    /// What caused it, if that is of this type.
    pub(crate) fn cause<T: std::error::Error + 'static>(&self) -> Option<&T> {
        self.source.as_deref()?.downcast_ref()
    }

    pub(crate) fn caused_by(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.source = Some(Arc::new(source));
        self
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.span().map_or(Ok(()), |Span { start, .. }| write!(f, " (line {}, column {})", start.line, start.column))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

/// The name that `written` is most likely a slip for, if any is close.
#[doc(hidden)]
pub fn nearest<T: AsRef<str>>(written: &str, known: impl IntoIterator<Item = T>) -> Option<T> {
    let lower = written.to_lowercase();
    let distance = |name: T| (strsim::osa_distance(&lower, &name.as_ref().to_lowercase()), name);
    let others = known.into_iter().filter(|name| name.as_ref() != written).map(distance);
    let (distance, name) = others.min_by_key(|(distance, _)| *distance)?;
    (distance * 3 <= lower.chars().count().max(name.as_ref().chars().count())).then_some(name)
}

pub(crate) fn unless_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// The start of a value, short enough for a message.
pub(crate) fn excerpt(text: &str) -> String {
    text.char_indices().nth(60).map_or_else(|| text.to_owned(), |(end, _)| format!("{}...", &text[..end]))
}

/// Adds [`Error::context`] to any result that converts to ours.
pub(crate) trait Context<T> {
    fn context<D: Display>(self, context: impl FnOnce() -> D) -> Result<T>;
}

impl<T, E: Into<Error>> Context<T> for Result<T, E> {
    fn context<D: Display>(self, context: impl FnOnce() -> D) -> Result<T> {
        self.map_err(|error| error.into().context(context()))
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let mut chain = std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
        if let Some(ours) = chain.find_map(|e| e.downcast_ref::<Self>()) {
            return ours.clone();
        }
        let root = error.find_root();
        let span = error.diagnostic().and_then(|diagnostic| diagnostic.span).map_or(Span::empty(), to_span);
        match root {
            DataFusionError::SQL(cause, _) => return Self::from(cause.as_ref().clone()).caused_by(error),
            DataFusionError::SchemaError(cause, _) => {
                if let SchemaError::FieldNotFound { field, valid_fields } = &**cause {
                    let span = field.spans().first().map_or(span, to_span);
                    return no_such_column(field, valid_fields, span).caused_by(error);
                }
            }
            _ => {}
        }
        let kind = match root {
            DataFusionError::NotImplemented(_) => ErrorKind::Unsupported,

            DataFusionError::ObjectStore(cause) if matches!(**cause, object_store::Error::NotFound { .. }) => {
                ErrorKind::NotFound
            }
            DataFusionError::IoError(_) | DataFusionError::ObjectStore(_) | DataFusionError::ResourcesExhausted(_) => {
                ErrorKind::Io
            }
            _ => ErrorKind::InvalidInput,
        };
        let message = match root {
            DataFusionError::NotImplemented(what)
                if what.starts_with("Physical plan does not support logical expression")
                    && what.contains("ubquery") =>
            {
                "this subquery is not supported: one that is used as a value can refer to the outer row only in \
                 conditions of the form inner_column = outer_value, and can have no LIMIT but 1"
                    .to_owned()
            }
            DataFusionError::NotImplemented(what) if !what.contains("upport") && !what.contains("mplement") => {
                format!("{what} is not supported")
            }
            DataFusionError::ResourcesExhausted(what) => {
                format!("the memory limit is too low for this statement: {what}")
            }
            _ => root.message().into_owned(),
        };
        Self::new(kind, message).at(span).caused_by(error)
    }
}

fn to_span(span: datafusion::common::Span) -> Span {
    Span::new(Location::new(span.start.line, span.start.column), Location::new(span.end.line, span.end.column))
}

fn no_such_column(column: &Column, known: &[Column], span: Span) -> Error {
    let error = Error::not_found(format!("column {} does not exist", column.flat_name())).at(span);
    // The column may be right, and its table wrong.
    match known.iter().find(|other| other.name == column.name) {
        Some(other) => Error { message: format!("{}; did you mean {}?", error.message, other.flat_name()), ..error },
        None => error.suggesting(&column.name, known.iter().map(|other| &other.name)),
    }
}

// The conversions below are impls on a public type, so each is for an error that DataFusion
// already exposes, or the standard library's.

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        let kind = match error.kind() {
            std::io::ErrorKind::NotFound => ErrorKind::NotFound,
            _ => ErrorKind::Io,
        };
        Self::new(kind, &error).caused_by(error)
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<ParserError> for Error {
    fn from(error: ParserError) -> Self {
        match error {
            ParserError::TokenizerError(cause) | ParserError::ParserError(cause) => {
                // sqlparser gives the place only as the end of its message.
                let placed = cause.rsplit_once(" at Line: ").and_then(|(cause, place)| {
                    let (line, column) = place.split_once(", Column: ")?;
                    Some((cause, Location::new(line.parse().ok()?, column.parse().ok()?)))
                });
                let (cause, start) = placed.unwrap_or((&cause, Location::empty()));
                let cause =
                    cause.replacen("Expected: ", "expected ", 1).replace(", found: EOF", ", but the statement ended");
                Self::invalid(format!("syntax error: {}", cause.replace(", found: ", ", found ")))
                    .at(Span::new(start, start))
            }
            ParserError::RecursionLimitExceeded => Self::invalid("the statement is nested too deeply"),
        }
    }
}

/// The error for a spawned task that panicked or whose runtime shut down.
pub(crate) fn task_failed(error: tokio::task::JoinError) -> Error {
    let kind = if error.is_cancelled() { ErrorKind::Cancelled } else { ErrorKind::Io };
    Error::new(kind, error)
}
