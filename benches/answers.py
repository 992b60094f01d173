"""Compares result rows across engines, whose types and decimal scales differ."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal

Value = float | str | None
Rows = list[list[Value]]


@dataclass(frozen=True)
class Tolerance:
    relative: float
    absolute: float

    def agree(self, left: Value, right: Value) -> bool:
        if isinstance(left, float) and isinstance(right, float):
            return math.isclose(left, right, rel_tol=self.relative, abs_tol=self.absolute)
        return left == right


# Some engines keep only six decimal places of an average or a quotient.
USUAL = Tolerance(relative=1e-11, absolute=2e-6)


def normalised(rows: Iterable[Iterable[object]]) -> Rows:
    """Plain values in a fixed order, since rows that tie in an ORDER BY may come in any."""
    plain = ([_plain(value) for value in row] for row in rows)
    return sorted(plain, key=lambda row: [(type(value).__name__, value) for value in row])


def difference(found: Rows, expected: Rows, tolerance: Tolerance = USUAL) -> str | None:
    if len(found) != len(expected):
        return f"{len(found)} rows instead of {len(expected)}"
    for row, right in zip(found, expected, strict=True):
        if len(row) != len(right) or not all(map(tolerance.agree, row, right)):
            return f"{row} instead of {right}"
    return None


def _plain(value: object) -> Value:
    if value is None:
        return None
    return float(value) if isinstance(value, int | float | Decimal) else str(value)
