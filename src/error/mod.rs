//! The crate's one error type.

mod class;
mod convert;
mod debug_text;

use std::fmt::{self, Display};
use std::sync::Arc;

use datafusion::sql::sqlparser::tokenizer::Span;

pub use self::class::{ErrorClass, ErrorKind};
pub(crate) use self::convert::task_failed;

/// A result whose error is Nunatak's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from Nunatak.
///
/// Running a `DataFrame` fails with a `DataFusionError`; `Error::from` recovers this type from it.
#[derive(Debug, Clone)]
pub struct Error {
    class: ErrorClass,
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
        self.class.kind()
    }

    /// The cause, in a form that programs can rely on.
    pub fn class(&self) -> ErrorClass {
        self.class
    }

    /// The SQLSTATE of its class.
    pub fn sqlstate(&self) -> &'static str {
        self.class.sqlstate()
    }

    /// The message, without the place that `Display` adds.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The lines and columns of the statement that are at fault.
    pub fn span(&self) -> Option<Span> {
        match self.place {
            Place::Span(span) => Some(span),
            Place::Name(_) | Place::Unknown => None,
        }
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self::of(kind.general_class(), message)
    }

    pub(crate) fn of(class: ErrorClass, message: impl Display) -> Self {
        Self { class, message: message.to_string(), place: Place::Unknown, source: None }
    }

    pub(crate) fn syntax(cause: impl Display) -> Self {
        Self::of(ErrorClass::Syntax, format!("syntax error: {cause}"))
    }

    /// For a state that no input should lead to.
    pub(crate) fn internal(cause: impl Display) -> Self {
        Self::of(ErrorClass::Internal, format!("internal error, please report it: {cause}"))
    }

    pub(crate) fn cancelled() -> Self {
        Self::of(ErrorClass::Cancelled, "the statement was cancelled")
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

    /// Adds what the user can do about it.
    pub(crate) fn advising(mut self, advice: &str) -> Self {
        self.message += &format!("; {advice}");
        self
    }

    pub(crate) fn with_kind(mut self, kind: ErrorKind) -> Self {
        if self.kind() != kind {
            self.class = kind.general_class();
        }
        self
    }

    /// For a table that has gone while a statement was about to commit to it.
    pub(crate) fn into_lost_race(self) -> Self {
        if self.kind() == ErrorKind::NotFound { self.with_kind(ErrorKind::Conflict) } else { self }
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
