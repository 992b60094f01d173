"""Reads, changes and maintains Apache Iceberg and Delta Lake tables, with no JVM.

`connect` gives a connection for SQL, and `spark` a SparkSession.
"""

from nunatak._native import __version__
from nunatak.connection import Connection, Cursor
from nunatak.dbapi_types import (
    BINARY,
    DATETIME,
    NUMBER,
    ROWID,
    STRING,
    Binary,
    Date,
    DateFromTicks,
    Time,
    TimeFromTicks,
    Timestamp,
    TimestampFromTicks,
)
from nunatak.errors import (
    CancelledError,
    CommitUnknownError,
    ConflictError,
    ConstraintError,
    DatabaseError,
    DataError,
    Error,
    IntegrityError,
    InterfaceError,
    InternalError,
    InvalidInputError,
    InvalidValueError,
    NotFoundError,
    NotSupportedError,
    OperationalError,
    PermissionDeniedError,
    ProgrammingError,
    ResourceExhaustedError,
    StorageError,
    Warning,
)
from nunatak.result import Result
from nunatak.spark_session import spark

apilevel = "2.0"
paramstyle = "qmark"
# Each thread needs its own connection, because a connection has one transaction.
threadsafety = 1

connect = Connection

__all__ = [
    "BINARY",
    "DATETIME",
    "NUMBER",
    "ROWID",
    "STRING",
    "Binary",
    "CancelledError",
    "CommitUnknownError",
    "ConflictError",
    "Connection",
    "ConstraintError",
    "Cursor",
    "DataError",
    "DatabaseError",
    "Date",
    "DateFromTicks",
    "Error",
    "IntegrityError",
    "InterfaceError",
    "InternalError",
    "InvalidInputError",
    "InvalidValueError",
    "NotFoundError",
    "NotSupportedError",
    "OperationalError",
    "PermissionDeniedError",
    "ProgrammingError",
    "ResourceExhaustedError",
    "Result",
    "StorageError",
    "Time",
    "TimeFromTicks",
    "Timestamp",
    "TimestampFromTicks",
    "Warning",
    "__version__",
    "apilevel",
    "connect",
    "paramstyle",
    "spark",
    "threadsafety",
]
