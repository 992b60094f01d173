"""The type objects and the constructors of PEP 249."""

import datetime
from collections.abc import Callable

import pyarrow as pa


class Family:
    """It equals each Arrow type of its family, which is what a cursor's `description` holds."""

    def __init__(self, *tests: Callable[[pa.DataType], bool]) -> None:
        self._tests = tests

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, pa.DataType) and any(test(other) for test in self._tests))

    __hash__ = object.__hash__


STRING = Family(pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view)
BINARY = Family(pa.types.is_binary, pa.types.is_large_binary, pa.types.is_binary_view, pa.types.is_fixed_size_binary)
NUMBER = Family(pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
DATETIME = Family(pa.types.is_temporal)
ROWID = Family()

Date, Time, Timestamp, Binary = datetime.date, datetime.time, datetime.datetime, bytes
DateFromTicks, TimestampFromTicks = datetime.date.fromtimestamp, datetime.datetime.fromtimestamp


def TimeFromTicks(ticks: float) -> datetime.time:
    return datetime.datetime.fromtimestamp(ticks).time()
