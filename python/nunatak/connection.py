"""A connection and its cursors, as PEP 249 describes them."""

from __future__ import annotations

import uuid
import warnings
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from typing import Any

import pyarrow as pa

from nunatak import _native, errors
from nunatak.arrow import Parameters, rows_of, values_of
from nunatak.result import Result, tuples

Row = tuple[Any, ...]


class Connection:
    """One session on a warehouse. Make it with `nunatak.connect`."""

    def __init__(
        self,
        warehouse: str | PathLike[str] = "warehouse",
        *,
        dialect: str | None = None,
        read_only: bool = False,
        memory_limit: int | None = None,
        autocommit: bool = True,
    ) -> None:
        self._open: _native.Session | None = _native.Session(warehouse, dialect, read_only, memory_limit)
        self.autocommit = autocommit
        for fault in self._session.warnings():
            warnings.warn(fault, errors.Warning, stacklevel=2)

    @property
    def _session(self) -> _native.Session:
        if self._open is None:
            raise errors.InterfaceError("the connection is closed")
        return self._open

    @property
    def in_transaction(self) -> bool:
        return self._session.is_in_transaction()

    def _start(self, text: str, params: Parameters) -> _native.Rows:
        return self._session.execute(text, values_of(params), isinstance(params, Mapping), not self.autocommit)

    def sql(self, text: str, params: Parameters = None) -> Result:
        """Runs one statement. A list gives the values of `?` or `$1`, and a dict those of `$name`."""
        return Result(self._start(text, params).all_batches().read_all())

    def stream(self, text: str, params: Parameters = None) -> pa.RecordBatchReader:
        """Like `sql`, but the rows are computed as they are read, so they need not fit into memory."""
        rows = self._start(text, params)
        return pa.RecordBatchReader.from_batches(rows.schema, iter(rows.next_batch, None))

    def register(self, name: str, data: Any) -> None:
        """Makes Arrow data or a frame a table of this connection. A reader can be used by only one statement."""
        rows = rows_of(data)
        if isinstance(rows, pa.Table):
            self._session.register_table(name, rows)
        else:
            self._session.register_stream(name, rows)

    def unregister(self, name: str) -> None:
        self._session.unregister(name)

    def append(self, table: str, data: Any) -> Result:
        """Adds rows to a table in one commit. Columns are matched by their names."""
        source = f"rows_{uuid.uuid4().hex}"
        self.register(source, data)
        try:
            return self.sql(f"INSERT INTO IDENTIFIER({self._session.literal(table)}) BY NAME SELECT * FROM {source}")
        finally:
            self.unregister(source)

    def cursor(self) -> Cursor:
        return Cursor(self)

    def execute(self, text: str, params: Parameters = None) -> Cursor:
        return self.cursor().execute(text, params)

    def begin(self) -> None:
        self._session.execute("BEGIN", None, False, False)

    def commit(self) -> None:
        if self.in_transaction:
            self._session.execute("COMMIT", None, False, False)

    def rollback(self) -> None:
        if self.in_transaction:
            self._session.execute("ROLLBACK", None, False, False)

    def close(self) -> None:
        """Rolls back an open transaction."""
        if self._open is not None:
            try:
                self.rollback()
                self._open.finish_cleanups()
            finally:
                self._open = None

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """Commits an open transaction unless the block has failed, and closes the connection."""
        try:
            if failure is None and self._open is not None:
                self.commit()
        finally:
            self.close()


class Cursor:
    """It shares its connection's transaction, settings and registered tables."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.arraysize = 1
        self.rowcount = -1
        self.description: list[tuple[str, pa.DataType, None, None, None, None, bool]] | None = None
        self._rest: pa.Table | None = None
        self._is_closed = False

    def execute(self, text: str, params: Parameters = None) -> Cursor:
        if self._is_closed:
            raise errors.InterfaceError("the cursor is closed")
        self.rowcount, self.description, self._rest = -1, None, None
        rows = self.connection._start(text, params)
        table = rows.all_batches().read_all()
        if table.num_columns:
            self.description = [(own.name, own.type, None, None, None, None, own.nullable) for own in table.schema]
            self.rowcount = table.column(0)[0].as_py() if rows.is_write and table.num_rows else table.num_rows
            self._rest = table
        return self

    def executemany(self, text: str, rows: Iterable[Parameters]) -> Cursor:
        """Outside a transaction it makes one of its own, so that all the statements commit or none does."""
        connection, count = self.connection, 0
        is_own = connection.autocommit and not connection.in_transaction
        try:
            if is_own:
                connection.begin()
            for params in rows:
                count += max(self.execute(text, params).rowcount, 0)
            if is_own:
                connection.commit()
        finally:
            if is_own:
                connection.rollback()
        self.rowcount, self.description, self._rest = count, None, None
        return self

    def _take(self, count: int | None) -> pa.Table:
        if self._rest is None:
            raise errors.InterfaceError("the cursor has no result")
        taken = self._rest.slice(0, count)
        self._rest = self._rest.slice(taken.num_rows)
        return taken

    def fetchone(self) -> Row | None:
        return next(iter(self.fetchmany(1)), None)

    def fetchmany(self, size: int | None = None) -> list[Row]:
        return tuples(self._take(self.arraysize if size is None else size))

    def fetchall(self) -> list[Row]:
        return tuples(self._take(None))

    def __iter__(self) -> Iterator[Row]:
        return iter(self.fetchone, None)

    def setinputsizes(self, sizes: object) -> None:
        """PEP 249 allows it to do nothing."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """PEP 249 allows it to do nothing."""

    def close(self) -> None:
        self._is_closed, self._rest = True, None

    def __enter__(self) -> Cursor:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
