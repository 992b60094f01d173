"""Says whether two answers are the same."""

import re
from datetime import datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction

from .shell import Failure

DAYS = {"years": 360, "mons": 30, "days": 1}
SECONDS = {"hours": 3600, "mins": 60, "secs": 1} | {unit: days * 86400 for unit, days in DAYS.items()}


def is_number(value):
    return isinstance(value, int | Decimal) and not isinstance(value, bool)


def close(left, right, tolerance, scale=0):
    """A `scale` widens the tolerance to that of a larger number, such as the largest term of a sum."""
    left, right = Fraction(left), Fraction(right)
    return abs(left - right) <= Fraction(tolerance) * max(abs(left), abs(right), Fraction(scale))


def tolerance_of(arrow_type):
    return 1e-6 if "Float32" in arrow_type else 1e-12 if "Float64" in arrow_type else 0


def same(left, right, tolerance=0, scale=0):
    """Compares two of Nunatak's answers. Any error is the same as any other."""
    if isinstance(left, Failure) or isinstance(right, Failure):
        return isinstance(left, Failure) and isinstance(right, Failure)
    if is_number(left) and is_number(right):
        return close(left, right, tolerance, scale)
    if isinstance(left, dict) and isinstance(right, dict):
        return list(left) == list(right) and same(list(left.values()), list(right.values()), tolerance, scale)
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(same(*pair, tolerance, scale) for pair in zip(left, right, strict=True))
    return type(left) is type(right) and left == right


def seconds(text):
    """Reads an interval or a duration. A month is 30 days, as it is in what DuckDB hands to Python."""
    if match := re.fullmatch(r"(-?)P(?:(\d+)D)?(?:T([\d.]+)S)?", text):
        return (-1 if match[1] else 1) * (int(match[2] or 0) * 86400 + Fraction(match[3] or 0))
    return sum(Fraction(number) * SECONDS[unit] for number, unit in re.findall(r"(-?[\d.]+) (\w+)", text))


def moment(value):
    """Reads a date as its midnight."""
    if isinstance(value, str):
        # This was New York's offset until 1883, and its seconds are not printed.
        value = value.replace("-04:56", "-04:56:02")
    return datetime.fromisoformat(value if isinstance(value, str) else value.isoformat())


def same_number(ours, theirs, tolerance, scale):
    if isinstance(theirs, float):
        if not Decimal(theirs).is_finite():
            return ours == str(Decimal(theirs))
        tolerance = max(tolerance, 1e-12)
    if not is_number(ours):
        return False
    if close(ours, theirs, tolerance, scale):
        return True
    # DuckDB may keep more digits than our decimal has, and then ours must be its answer rounded.
    last_digit = Fraction(10) ** ours.as_tuple().exponent if isinstance(ours, Decimal) else 0
    return abs(Fraction(ours) - Fraction(theirs)) <= last_digit * Fraction(500001, 1000000)


def agrees(ours, theirs, tolerance=0, scale=0):
    """Compares an answer of ours, which came as JSON, with DuckDB's, which came as Python's own types."""
    if any(answer is None or isinstance(answer, Failure) for answer in (ours, theirs)):
        return same(ours, theirs)
    if is_number(theirs) or isinstance(theirs, float):
        return same_number(ours, theirs, tolerance, scale)
    if isinstance(theirs, dict):
        return isinstance(ours, dict) and agrees(list(ours.values()), list(theirs.values()), tolerance, scale)
    if isinstance(theirs, list | tuple):
        ours = list(ours.values()) if isinstance(ours, dict) else ours
        is_as_long = isinstance(ours, list) and len(ours) == len(theirs)
        return is_as_long and all(agrees(*pair, tolerance, scale) for pair in zip(ours, theirs, strict=True))
    if isinstance(theirs, bytes):
        return ours == theirs.hex()
    if not isinstance(ours, str) or isinstance(theirs, str | bool):
        return type(ours) is type(theirs) and ours == theirs
    if isinstance(theirs, timedelta):
        return seconds(ours) * 10**6 == theirs // timedelta(microseconds=1)
    try:
        return time.fromisoformat(ours) == theirs if isinstance(theirs, time) else moment(ours) == moment(theirs)
    except (ValueError, OverflowError):
        return False


def is_beyond_python(answer):
    """Says whether an answer holds a date outside the years 1 to 9999, which DuckDB can't hand to Python as one."""
    return bool(re.search(r"'([+-]\d{4}|\d{5}|[+-]\d{5,}|0000)-\d\d-\d\d|\(BC\)", repr(answer))) and not isinstance(
        answer, Failure
    )
