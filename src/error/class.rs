//! The kinds and classes of errors. `docs/errors.md` lists them for users.

use std::fmt::{self, Display};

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
    /// The statement was cancelled. Only a procedure can have committed a part of its work.
    Cancelled,
    /// Storage, the network or the catalog's database failed.
    Io,
    /// The session, a catalog or a store does not allow the request.
    PermissionDenied,
    /// The statement needs more memory, disk space, open files or threads than it may have.
    ResourceExhausted,
    /// Nunatak, or a library that it uses, has a fault. The statement is not to blame.
    Internal,
}

macro_rules! classes {
    ($($(#[$doc:meta])* $variant:ident = $kind:ident $name:literal $sqlstate:literal,)*) => {
        /// A finer cause of an error than its [`ErrorKind`]. A class keeps its name and its SQLSTATE in later
        /// releases, whereas messages change. Where Spark has a class for the same cause, the name is Spark's.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum ErrorClass {
            $($(#[$doc])* $variant,)*
        }

        impl ErrorClass {
            /// Every class.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The kind that all errors of this class have.
            pub fn kind(self) -> ErrorKind {
                match self {
                    $(Self::$variant => ErrorKind::$kind,)*
                }
            }

            /// Its name, such as `DIVIDE_BY_ZERO`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The five characters by which SQL clients know the cause.
            pub fn sqlstate(self) -> &'static str {
                match self {
                    $(Self::$variant => $sqlstate,)*
                }
            }
        }
    };
}

classes! {
    /// An argument, a value or a file is wrong, in a way that has no class of its own.
    InvalidInput = InvalidInput "INVALID_INPUT" "22000",
    /// The text is not SQL.
    Syntax = InvalidInput "PARSE_SYNTAX_ERROR" "42601",
    /// The statement's parts or types do not fit together.
    InvalidStatement = InvalidInput "INVALID_STATEMENT" "42000",
    /// A name could mean several things.
    AmbiguousReference = InvalidInput "AMBIGUOUS_REFERENCE" "42702",
    /// A table or a view has that name already.
    TableAlreadyExists = InvalidInput "TABLE_OR_VIEW_ALREADY_EXISTS" "42P07",
    /// A namespace has that name already.
    NamespaceAlreadyExists = InvalidInput "SCHEMA_ALREADY_EXISTS" "42P06",
    /// A column has that name already.
    ColumnAlreadyExists = InvalidInput "COLUMN_ALREADY_EXISTS" "42711",
    /// A parameter has no value.
    UnboundParameter = InvalidInput "UNBOUND_SQL_PARAMETER" "42P02",
    /// A number was divided by zero.
    DivideByZero = InvalidInput "DIVIDE_BY_ZERO" "22012",
    /// A result does not fit its type.
    ArithmeticOverflow = InvalidInput "ARITHMETIC_OVERFLOW" "22003",
    /// A value cannot be converted to another type.
    InvalidCast = InvalidInput "CAST_INVALID_INPUT" "22018",
    /// A value is out of the range of the type that it is cast to.
    CastOverflow = InvalidInput "CAST_OVERFLOW" "22003",
    /// A function or an operator cannot take arguments of these types.
    TypeMismatch = InvalidInput "DATATYPE_MISMATCH" "42K09",
    /// A function has too few arguments, or too many.
    WrongNumberOfArguments = InvalidInput "WRONG_NUM_ARGS" "42605",
    /// An array has no element at that position.
    InvalidArrayIndex = InvalidInput "INVALID_ARRAY_INDEX" "22003",
    /// A map would have one key twice.
    DuplicatedMapKey = InvalidInput "DUPLICATED_MAP_KEY" "23505",
    /// A text does not fit the pattern of a date or a timestamp.
    CannotParseTimestamp = InvalidInput "CANNOT_PARSE_TIMESTAMP" "22007",
    /// JSON, CSV or XML does not fit its schema, and the mode is FAILFAST.
    MalformedRecord = InvalidInput "MALFORMED_RECORD_IN_PARSING" "22023",
    /// The statement called `raise_error`, or an `assert_true` failed.
    UserRaised = InvalidInput "USER_RAISED_EXCEPTION" "P0001",
    /// A row has NULL in a NOT NULL column.
    NotNullViolation = InvalidInput "NOT_NULL_CONSTRAINT_VIOLATION" "23502",
    /// A row breaks a CHECK constraint.
    CheckViolation = InvalidInput "CHECK_CONSTRAINT_VIOLATION" "23514",
    /// Several source rows of a MERGE would change one target row.
    MergeCardinalityViolation = InvalidInput "MERGE_CARDINALITY_VIOLATION" "23K01",
    /// The statement needs an open transaction, or needs none to be open.
    InvalidTransactionState = InvalidInput "INVALID_TRANSACTION_STATE" "25000",
    /// The statement is larger or deeper than a stated limit.
    LimitExceeded = InvalidInput "STATEMENT_TOO_COMPLEX" "54001",
    /// Something else does not exist, such as a file, a snapshot or a branch.
    NotFound = NotFound "NOT_FOUND" "42704",
    /// There is no such catalog.
    CatalogNotFound = NotFound "CATALOG_NOT_FOUND" "42P08",
    /// There is no such namespace.
    NamespaceNotFound = NotFound "SCHEMA_NOT_FOUND" "3F000",
    /// There is no such table or view.
    TableNotFound = NotFound "TABLE_OR_VIEW_NOT_FOUND" "42P01",
    /// There is no such column.
    ColumnNotFound = NotFound "UNRESOLVED_COLUMN" "42703",
    /// There is no such function or procedure.
    RoutineNotFound = NotFound "UNRESOLVED_ROUTINE" "42883",
    /// Nunatak, the table's format or its catalog lacks the feature.
    Unsupported = Unsupported "UNSUPPORTED_FEATURE" "0A000",
    /// Another writer came first.
    Conflict = Conflict "CONCURRENT_MODIFICATION" "40001",
    /// Nobody knows whether the commit succeeded.
    CommitUnknown = CommitUnknown "COMMIT_STATE_UNKNOWN" "40003",
    /// The statement was cancelled.
    Cancelled = Cancelled "OPERATION_CANCELED" "HY008",
    /// Storage, the network or the catalog's database failed.
    Io = Io "IO_ERROR" "58030",
    /// A catalog refused the user or the request.
    PermissionDenied = PermissionDenied "PERMISSION_DENIED" "42501",
    /// A disk or a bucket refused access to a file.
    StorageAccessDenied = PermissionDenied "STORAGE_ACCESS_DENIED" "42501",
    /// The statement writes, and the session is read-only.
    ReadOnlySession = PermissionDenied "READ_ONLY_SESSION" "25006",
    /// Disk space, open files or threads have run out.
    ResourceExhausted = ResourceExhausted "INSUFFICIENT_RESOURCES" "53000",
    /// The memory limit is too low for the statement.
    OutOfMemory = ResourceExhausted "OUT_OF_MEMORY" "53200",
    /// Nunatak, or a library that it uses, has a fault.
    Internal = Internal "INTERNAL_ERROR" "XX000",
}

impl Display for ErrorClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ErrorKind {
    /// The class of those errors of this kind that have no finer one.
    pub(super) fn general_class(self) -> ErrorClass {
        match self {
            Self::InvalidInput => ErrorClass::InvalidInput,
            Self::NotFound => ErrorClass::NotFound,
            Self::Unsupported => ErrorClass::Unsupported,
            Self::Conflict => ErrorClass::Conflict,
            Self::CommitUnknown => ErrorClass::CommitUnknown,
            Self::Cancelled => ErrorClass::Cancelled,
            Self::Io => ErrorClass::Io,
            Self::PermissionDenied => ErrorClass::PermissionDenied,
            Self::ResourceExhausted => ErrorClass::ResourceExhausted,
            Self::Internal => ErrorClass::Internal,
        }
    }
}
