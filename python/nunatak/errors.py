"""The exceptions of PEP 249, and below them one for each kind of Nunatak's errors."""


class Warning(UserWarning):
    """A fault that does not stop the work, such as a wrong entry in a configuration file."""


class Error(Exception):
    """`error_class` and `sqlstate` name the cause, and stay the same in later releases. The message may change."""

    error_class: str | None = None
    sqlstate: str | None = None


class InterfaceError(Error):
    """A connection or a cursor was used after it was closed, or before it had a result."""


class DatabaseError(Error):
    """A statement failed."""


class DataError(DatabaseError):
    """A value is wrong."""


class IntegrityError(DatabaseError):
    """A row breaks a constraint."""


class OperationalError(DatabaseError):
    """The statement may well be right, but it could not be run."""


class ProgrammingError(DatabaseError):
    """The statement is wrong."""


class InvalidInputError(ProgrammingError):
    """The statement, a value or a file is wrong. Nothing was committed."""


class InvalidValueError(InvalidInputError, DataError):
    """A value cannot be computed or converted. Nothing was committed."""


class ConstraintError(InvalidInputError, IntegrityError):
    """A row breaks a constraint. Nothing was committed."""


class NotFoundError(ProgrammingError):
    """A catalog, namespace, table, column or file does not exist."""


class NotSupportedError(DatabaseError):
    """The statement needs a feature that Nunatak lacks."""


class ConflictError(OperationalError):
    """Another writer changed the table first. Nothing was committed, so it is safe to run the statement again."""


class CommitUnknownError(OperationalError):
    """The commit was sent and may have succeeded. Look at the table before you run the statement again."""


class CancelledError(OperationalError):
    """The statement was cancelled."""


class StorageError(OperationalError):
    """Storage, the network or the catalog's database failed."""


class PermissionDeniedError(OperationalError):
    """The connection, a catalog or a store does not allow the statement."""


class ResourceExhaustedError(OperationalError):
    """The statement needs more memory, disk space, open files or threads than it may have."""


class InternalError(DatabaseError):
    """Nunatak has a fault. The statement is not to blame."""


_KINDS: dict[str, type[Error]] = {
    "InvalidInput": InvalidInputError,
    "NotFound": NotFoundError,
    "Unsupported": NotSupportedError,
    "Conflict": ConflictError,
    "CommitUnknown": CommitUnknownError,
    "Cancelled": CancelledError,
    "Io": StorageError,
    "PermissionDenied": PermissionDeniedError,
    "ResourceExhausted": ResourceExhaustedError,
    "Internal": InternalError,
}
# By the class of the SQLSTATE.
_INVALID_INPUTS: dict[str, type[Error]] = {"22": InvalidValueError, "23": ConstraintError}


def _of_kind(kind: str, message: str, error_class: str, sqlstate: str) -> Error:
    finer = _INVALID_INPUTS.get(sqlstate[:2]) if kind == "InvalidInput" else None
    error = (finer or _KINDS.get(kind, DatabaseError))(message)
    error.error_class, error.sqlstate = error_class, sqlstate
    return error
