//! Errors in the form from which PySpark makes its own exception classes.

use std::collections::HashMap;

use prost::Message;
use tonic::{Code, Status};

use crate::error::{Error, ErrorClass, ErrorKind};
use crate::serve::gate::short_message;

const ANALYSIS: &str = "org.apache.spark.sql.AnalysisException";
const GENERAL: &str = "org.apache.spark.SparkException";

/// `google.rpc.Status`.
#[derive(Message)]
struct RpcStatus {
    #[prost(int32, tag = "1")]
    code: i32,
    #[prost(string, tag = "2")]
    message: String,
    #[prost(message, repeated, tag = "3")]
    details: Vec<prost_types::Any>,
}

/// `google.rpc.ErrorInfo`.
#[derive(Message)]
struct ErrorInfo {
    #[prost(string, tag = "1")]
    reason: String,
    #[prost(string, tag = "2")]
    domain: String,
    #[prost(map = "string, string", tag = "3")]
    metadata: HashMap<String, String>,
}

/// The class of the exception that Spark throws for the same cause.
fn exception_of(class: ErrorClass) -> &'static str {
    use ErrorClass::*;
    match class {
        Syntax => "org.apache.spark.sql.catalyst.parser.ParseException",
        DivideByZero | ArithmeticOverflow | CastOverflow => "java.lang.ArithmeticException",
        InvalidCast => "java.lang.NumberFormatException",
        CannotParseTimestamp => "java.time.DateTimeException",
        InvalidArrayIndex => "java.lang.ArrayIndexOutOfBoundsException",
        InvalidInput => "java.lang.IllegalArgumentException",
        Unsupported => "java.lang.UnsupportedOperationException",
        UserRaised | DuplicatedMapKey | NotNullViolation | CheckViolation | MergeCardinalityViolation => {
            "org.apache.spark.SparkRuntimeException"
        }
        MalformedRecord => GENERAL,
        other if matches!(other.kind(), ErrorKind::InvalidInput | ErrorKind::NotFound) => ANALYSIS,
        _ => GENERAL,
    }
}

/// Always `Internal`, as in Spark. On some other codes the client would send the request again.
pub(super) fn thrown(exception: &str, class: &str, sqlstate: &str, cause: &str) -> Status {
    let message = format!("[{class}] {cause} SQLSTATE: {sqlstate}");
    let metadata = [("classes", &*format!("[\"{exception}\"]")), ("errorClass", class), ("sqlState", sqlstate)]
        .map(|(key, value)| (key.to_owned(), value.to_owned()));
    let info =
        ErrorInfo { reason: exception.to_owned(), domain: "org.apache.spark".to_owned(), metadata: metadata.into() };
    let info = prost_types::Any {
        type_url: "type.googleapis.com/google.rpc.ErrorInfo".to_owned(),
        value: info.encode_to_vec(),
    };
    let details = RpcStatus { code: Code::Internal.into(), message: message.clone(), details: vec![info] };
    Status::with_details(Code::Internal, message, details.encode_to_vec().into())
}

pub(super) fn failure(error: Error) -> Status {
    thrown(exception_of(error.class()), error.class().name(), error.sqlstate(), &short_message(&error))
}

/// The client acts on these by their names, such as `OPERATION_NOT_FOUND`.
pub(super) fn invalid_handle(name: &str, cause: &str) -> Status {
    thrown(GENERAL, &format!("INVALID_HANDLE.{name}"), "HY000", cause)
}

/// For a part of the API, which `what` names.
pub(super) fn refused(what: &str) -> Error {
    Error::unsupported(format!("Nunatak does not support {what}"))
}

/// For a request that no stock client sends.
pub(super) fn lacks(what: &str) -> Error {
    Error::invalid(format!("the request lacks {what}, or has a kind of it that Spark 4.1 does not know"))
}
