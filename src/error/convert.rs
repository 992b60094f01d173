//! Gives the errors of other crates a class and a message for people.
//!
//! These are impls on a public type, so each is for an error that DataFusion already exposes, or the standard
//! library's.

use std::io;

use datafusion::arrow::error::ArrowError;
use datafusion::common::{Column, SchemaError};
use datafusion::error::DataFusionError;
use datafusion::parquet::errors::ParquetError;
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Span};

use super::debug_text::without_debug_text;
use super::{Error, ErrorClass, ErrorKind};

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
        let converted = match root {
            DataFusionError::SQL(cause, _) => Self::from(cause.as_ref().clone()),
            DataFusionError::SchemaError(cause, _)
                if let SchemaError::FieldNotFound { field, valid_fields } = &**cause =>
            {
                no_such_column(field, valid_fields, field.spans().first().map_or(span, to_span))
            }
            // DataFusion calls it a fault of its own when a call fits none of a function's signatures.
            DataFusionError::Internal(what) if is_from_type_coercion(&error) => {
                Self::of(ErrorClass::InvalidStatement, for_people(what))
            }
            DataFusionError::Internal(what) => Self::internal(without_debug_text(what)),
            DataFusionError::ExecutionJoin(cause) => task_failed_at(cause),
            DataFusionError::NotImplemented(what) => {
                Self::unsupported(format!("this is not supported: {}", without_debug_text(what))).at(span)
            }
            DataFusionError::ResourcesExhausted(what) => {
                Self::of(ErrorClass::OutOfMemory, format!("the memory limit is too low for this statement: {what}"))
            }
            // Its message quotes the user's value, which must stay as it is.
            _ if class_of(root) == ErrorClass::InvalidCast => {
                Self::of(ErrorClass::InvalidCast, root.message()).at(span)
            }
            _ => Self::of(class_of(root), for_people(&root.message())).at(span),
        };
        converted.caused_by(error)
    }
}

fn is_from_type_coercion(error: &DataFusionError) -> bool {
    matches!(error, DataFusionError::Context(rule, cause) if rule == "type_coercion" || is_from_type_coercion(cause))
}

/// Without the labels of the inner errors that DataFusion has pasted into a message, such as a plea to report a bug.
fn for_people(message: &str) -> String {
    let plea = DataFusionError::Internal(String::new()).message().into_owned();
    let plain = message.replace(&plea, "").replace("Internal error: ", "");
    without_debug_text(&plain.replace(",Error during planning: ", " ").replace("Error during planning: ", ""))
}

fn class_of(root: &DataFusionError) -> ErrorClass {
    match root {
        DataFusionError::ObjectStore(cause) => match **cause {
            object_store::Error::NotFound { .. } => ErrorClass::NotFound,
            object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. } => {
                ErrorClass::StorageAccessDenied
            }
            _ => ErrorClass::Io,
        },
        DataFusionError::IoError(cause) => match class_of_io(cause) {
            // What DataFusion misses here is a file of its own, such as one that it spilled to.
            ErrorClass::NotFound => ErrorClass::Io,
            class => class,
        },
        DataFusionError::ArrowError(cause, _) => match &**cause {
            ArrowError::DivideByZero => ErrorClass::DivideByZero,
            ArrowError::ArithmeticOverflow(_) => ErrorClass::ArithmeticOverflow,
            ArrowError::CastError(_) | ArrowError::ParseError(_) => ErrorClass::InvalidCast,
            ArrowError::NotYetImplemented(_) => ErrorClass::Unsupported,
            ArrowError::MemoryError(_) => ErrorClass::OutOfMemory,
            ArrowError::IoError(_, cause) if class_of_io(cause).kind() == ErrorKind::ResourceExhausted => {
                class_of_io(cause)
            }
            _ => ErrorClass::InvalidInput,
        },
        DataFusionError::ParquetError(cause) if matches!(**cause, ParquetError::NYI(_)) => ErrorClass::Unsupported,
        DataFusionError::SchemaError(cause, _) if matches!(**cause, SchemaError::AmbiguousReference { .. }) => {
            ErrorClass::AmbiguousReference
        }
        DataFusionError::Plan(_) | DataFusionError::SchemaError(..) => ErrorClass::InvalidStatement,
        _ => ErrorClass::InvalidInput,
    }
}

fn class_of_io(error: &io::Error) -> ErrorClass {
    /// `ENFILE` and `EMFILE`, which have no `io::ErrorKind`. Every Unix gives them these numbers.
    const TOO_MANY_OPEN_FILES: [Option<i32>; 2] = [Some(23), Some(24)];
    match error.kind() {
        io::ErrorKind::NotFound => ErrorClass::NotFound,
        io::ErrorKind::PermissionDenied => ErrorClass::StorageAccessDenied,
        io::ErrorKind::OutOfMemory => ErrorClass::OutOfMemory,
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => ErrorClass::ResourceExhausted,
        _ if cfg!(unix) && TOO_MANY_OPEN_FILES.contains(&error.raw_os_error()) => ErrorClass::ResourceExhausted,
        _ => ErrorClass::Io,
    }
}

fn to_span(span: datafusion::common::Span) -> Span {
    Span::new(Location::new(span.start.line, span.start.column), Location::new(span.end.line, span.end.column))
}

fn no_such_column(column: &Column, known: &[Column], span: Span) -> Error {
    let error = Error::of(ErrorClass::ColumnNotFound, format!("column {} does not exist", column.flat_name())).at(span);
    // The column may be right, and its table wrong.
    match known.iter().find(|other| other.name == column.name) {
        Some(other) => Error { message: format!("{}; did you mean {}?", error.message, other.flat_name()), ..error },
        None => error.suggesting(&column.name, known.iter().map(|other| &other.name)),
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::of(class_of_io(&error), &error).caused_by(error)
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
                Self::syntax(without_debug_text(&cause.replace(", found: ", ", found "))).at(Span::new(start, start))
            }
            ParserError::RecursionLimitExceeded => {
                Self::of(ErrorClass::LimitExceeded, "the statement is nested too deeply")
            }
        }
    }
}

/// The error for a spawned task that panicked or whose runtime shut down.
pub(crate) fn task_failed(error: tokio::task::JoinError) -> Error {
    task_failed_at(&error)
}

fn task_failed_at(error: &tokio::task::JoinError) -> Error {
    if error.is_cancelled() { Error::cancelled() } else { Error::internal(without_debug_text(&error.to_string())) }
}
