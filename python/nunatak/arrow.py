"""Turns a caller's frames and parameters into Arrow data."""

import sys
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from nunatak.errors import InvalidValueError, ProgrammingError

Parameters = Sequence[Any] | Mapping[str, Any] | None

# A reader that has been read would seem to have no rows, and a MERGE could then delete all of its target.
_TAKEN_READERS: weakref.WeakSet[pa.RecordBatchReader] = weakref.WeakSet()


def _is_a(value: object, module: str, name: str) -> bool:
    """It imports nothing, since a caller that has such an object has imported its module."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def rows_of(data: Any) -> pa.Table | pa.RecordBatchReader:
    if isinstance(data, pa.RecordBatchReader):
        if data in _TAKEN_READERS:
            raise ProgrammingError("that reader has been used before; make a new one")
        _TAKEN_READERS.add(data)
        return data
    if isinstance(data, pa.Table):
        return data
    if _is_a(data, "pyarrow.dataset", "Dataset"):
        return data.scanner().to_reader()
    if _is_a(data, "polars", "LazyFrame"):
        data = data.collect()
    try:
        if _is_a(data, "pandas", "DataFrame"):
            # An index without a name only numbers the rows.
            named = [name for name in data.index.names if name is not None and name not in data.columns]
            return pa.Table.from_pandas(data.reset_index(named) if named else data, preserve_index=False)
        if hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
            return pa.table(data)
    except (pa.ArrowException, OverflowError, ValueError) as error:
        raise InvalidValueError(f"the rows cannot be turned into Arrow data: {error}") from error
    raise ProgrammingError(f"expected Arrow data or a frame of pandas or Polars, and not {type(data).__name__}")


def values_of(parameters: Parameters) -> pa.RecordBatch | None:
    """One row, with a column for each parameter."""
    if isinstance(parameters, str | bytes):
        raise ProgrammingError("parameters are a list or a dict; write one value as [value]")
    if parameters is None or not len(parameters):
        return None
    columns = {}
    for name, value in parameters.items() if isinstance(parameters, Mapping) else enumerate(parameters, 1):
        try:
            columns[str(name)] = pa.array([value], from_pandas=True)
        except (pa.ArrowException, OverflowError, ValueError) as error:
            raise InvalidValueError(f"parameter {name} cannot be turned into a SQL value: {error}") from error
    return pa.record_batch(columns)
