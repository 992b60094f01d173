"""The known differences from DuckDB. docs/functions.md names each and its functions, and a rule here recognizes it.

A rule says what our answer must be wherever it can, so that a wrong value doesn't pass as a difference.
"""

import math
import re
from decimal import Decimal
from pathlib import Path

from .compare import agrees, is_number
from .exact import is_exact
from .shell import Failure
from .values import DECIMALS, SKIPPED_AND_REPEATED

PAGE = Path(__file__).parents[3] / "docs" / "functions.md"
NOT_FINITE = ("NaN", "Infinity", "-Infinity")
OVERFLOW = r"(?i)overflow|too (large|small) to store|out of range|does not fit|cannot fit"
NANOSECONDS = r"(?i)Timestamp\(ns|overflow|out of range"


def documented():
    """Maps each case in the page's tables of differences to the functions and operators that it applies to."""
    section = PAGE.read_text().split("\n## ")[1]
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| ")]
    return {case: names.replace("`", "").split(", ") for case, names, *_ in rows if case != "Case"}


def covers(listed, name):
    """`cast` and `regr` stand for all the names that they begin."""
    return listed in (name, "every call") or (listed in ("cast", "regr") and name.startswith(listed))


def fails(answer, pattern=""):
    return isinstance(answer, Failure) and bool(re.search(pattern, answer.message))


def has(found, pattern):
    return any(re.search(pattern, text) for text in found.arguments if text is not None)


def has_decimal(form):
    return bool(set(form.types) & set(DECIMALS))


def is_refused(found):
    """TRY_CAST gives NULL where CAST fails."""
    return fails(found.ours) or (found.ours is None and "TRY_CAST" in found.constants)


def is_cut_off(found):
    if not re.search(r"INT\b", found.form.template):
        return False
    if isinstance(found.ours, list):
        return has(found, r"2\.5") and found.ours == [1, 2]
    return is_number(found.ours) and found.ours == math.trunc(Decimal(found.arguments[0]))


def is_shifted_modulo(found):
    width = {"tiny": 32, "int": 32, "long": 64}[found.form.types[0]]
    if None in found.arguments:
        return False
    value, count = map(int, found.arguments)
    shifted = value << count % width if found.constants[0] == "<<" else value >> count % width
    return found.ours == (shifted + 2 ** (width - 1)) % 2**width - 2 ** (width - 1)


def is_substring_by_position(found):
    if None in found.arguments:
        return False
    text, start, *length = found.arguments[0], *map(int, found.arguments[1:])
    if length and length[0] < 0:
        return fails(found.ours)
    return found.ours == text[max(start - 1, 0) : max(start - 1 + length[0], 0) if length else None]


def is_full_case_mapping(found):
    if found.form.name == "like":
        return "ILIKE" in found.constants[0] and has(found, "[ßİΣ]") and isinstance(found.ours, bool)
    return found.ours == getattr(found.arguments[0], found.form.name)()


def is_in_other_notation(found):
    if "VARCHAR" not in found.form.template or not isinstance(found.ours, str):
        return False
    if found.form.types[0] in ("float", "double", "fraction"):
        return float(found.ours) == float(found.theirs) or found.ours == "NaN"
    return found.form.types[0] in ("clock", "instant", "nanos", "time", "interval", "binary")


def is_split_as_in_postgresql(found):
    text, delimiter = found.arguments
    return (
        text is not None
        and not (text and delimiter)
        and found.ours == ([text] if delimiter == "" and text else [*text])
    )


def holds_null(found):
    return has(found, "NULL") and not fails(found.ours)


RULES = {
    "Outside a function's domain": lambda found: fails(found.theirs) and not fails(found.ours),
    "The pole at -1": lambda found: found.arguments == ("-1",) and found.ours == "-Infinity",
    "Zero to a negative power": lambda found: fails(found.ours, "zero raised to a negative"),
    "The sign of NaN": lambda found: found.arguments[0] == found.ours == "NaN",
    "Rounding what is not finite": lambda found: found.ours in NOT_FINITE and found.ours == found.arguments[0],
    "A divisor of zero": lambda found: fails(found.ours, "(?i)by zero") and Decimal(found.arguments[1]) == 0,
    "A result that outgrows its type": lambda found: (
        fails(found.ours, OVERFLOW) and (has_decimal(found.form) or has(found, r"^-?(12[78]|\d{10,})$"))
    ),
    "Decimals with no common type": lambda found: fails(found.ours, OVERFLOW) and has_decimal(found.form),
    "Exact answers": is_exact,
    "A shift out of range": is_shifted_modulo,
    "Statistics of what is not finite": lambda found: (
        has(found, "NaN|Infinity")
        and not found.form.name.startswith("regr_avg")
        and (found.ours in NOT_FINITE or fails(found.theirs) or (found.ours is None and len(found.arguments) == 2))
    ),
    "A line through one point": lambda found: found.ours is None and agrees("NaN", found.theirs),
    "Counting floats roughly": lambda found: fails(found.ours, "Float.* is not implemented"),
    "A negative offset": lambda found: fails(found.ours) and "'-1 day'" in found.constants,
    "A frame that passes the end of its type": lambda found: fails(found.theirs, OVERFLOW + "|Could not convert"),
    "Letters with special cases": is_full_case_mapping,
    "Distance between texts": lambda found: has(found, "[^ -~]") and found.ours <= max(map(len, found.arguments)),
    "A position beyond 32 bits": lambda found: fails(found.theirs) and has(found, r"\d{19}"),
    "A negative start or length": is_substring_by_position,
    "Field zero": lambda found: fails(found.ours) and found.arguments[2] == "0",
    "Empty padding": lambda found: fails(found.theirs, "Insufficient padding") and found.ours == found.arguments[0],
    "An empty match at the end": lambda found: found.arguments[1] == ".*" and found.ours in (1, *found.arguments[2:]),
    "A backslash in a pattern": lambda found: "ESCAPE" not in found.sql and "\\" in (found.arguments[1] or ""),
    "Splitting at nothing": is_split_as_in_postgresql,
    "A time that clocks repeat": lambda found: (
        not fails(found.ours) and has(found, SKIPPED_AND_REPEATED[1]) and "New_York" in found.form.zone + found.sql
    ),
    "A day whose clocks skip or repeat the result": lambda found: (
        fails(found.ours, "(?i)out of range|timezone|time zone")
        and has(found, "2024-(03-(09|10)|11-0[23])")
        and "New_York" in found.form.zone
    ),
    "Daylight saving after 2099": lambda found: (
        has(found, "^2262") and "New_York" in found.form.zone + found.sql and not fails(found.ours)
    ),
    "Beyond the range of nanoseconds": lambda found: (
        "nanos" in found.form.types and fails(found.ours, NANOSECONDS) and has(found, "^(0001|1677|2262|9999)")
    ),
    "The hour 24": lambda found: fails(found.ours) and "24" in found.constants,
    "NULL as an element of a set": holds_null,
    "NULL inside a value that is ordered": lambda found: (
        holds_null(found) and (found.form.name != "quantified" or found.form.types[1] == "nested")
    ),
    "A NULL list or size": lambda found: None in found.arguments and None in (found.ours, found.theirs),
    "Joining only NULLs": lambda found: found.ours == "" and found.theirs is None and holds_null(found),
    "Joining with NULL": lambda found: found.ours is None and found.arguments[1] is None,
    "Vectors without a distance": lambda found: (
        has(found, "NaN") if found.ours == "NaN" else found.ours is None and has(found, r"NULL|\[\]|\[0|'-0\.0'")
    ),
    "A step of zero": lambda found: fails(found.ours, "step can't be 0"),
    "A fraction cast to an integer": lambda found: found.form.types != ("numeral",) and is_cut_off(found),
    "Loosely written text": lambda found: (
        is_refused(found)
        and (
            (found.form.types == ("numeral",) and has(found, "e" if "DECIMAL" in found.sql else "[.e]"))
            or (found.form.types == ("moment",) and found.form.name == "cast to time")
        )
    ),
    "Text with an offset, cast to a type without a zone": lambda found: (
        found.arguments == ("2024-07-01 23:00:00-05:00",)
        and "2024-07-02T04:00:00".startswith(str(found.ours)) == (found.form.zone == "UTC")
        and str(found.ours).startswith("2024-07-02")
    ),
    "Spaces round a boolean": lambda found: found.arguments == (" 1 ",) and found.ours is True,
    "A double too large for FLOAT": lambda found: found.ours == "Infinity" and has(found, "e308"),
    "Values as text": is_in_other_notation,
    "Bytes that are not UTF-8": lambda found: is_refused(found) and found.arguments == ("ff00fe",),
    "Casts that don't exist": lambda found: fails(
        found.ours, r"Unsupported \w+ from (Decimal.* to Boolean|Date32 to Time|List\(List)"
    ),
}
DOCUMENTED = documented()


def explanation(found):
    """Returns the documented case that a disagreement with DuckDB belongs to, if there is one."""
    cases = (case for case, names in DOCUMENTED.items() if any(covers(name, found.form.name) for name in names))
    return next((case for case in cases if RULES[case](found)), None)


def is_date_of(form, answer, of_columns):
    """A date plus a constant of whole days is a date. A column of intervals may hold hours, so it gives a timestamp."""
    return form.name in ("add", "subtract") and "date" in form.types and f"{answer}T00:00:00" == of_columns


def is_undefined_either_way(form, texts, *answers):
    """Values that are not finite have no covariance, and the order of the rows decides how that is said."""
    is_statistic = form.name == "corr" or form.name.startswith("covar")
    return (
        is_statistic and bool(set(texts) & set(NOT_FINITE)) and all(answer in (None, *NOT_FINITE) for answer in answers)
    )


def may_be_spared(form, answer):
    """Says whether this is the error of an implicit cast, which the optimizer may drop or bring forward."""
    return (
        (has_decimal(form) and len(set(form.types)) > 1 and fails(answer, OVERFLOW))
        or ("nanos" in form.types and len(set(form.types)) > 1 and fails(answer, NANOSECONDS))
        or (form.name == "compare" and fails(answer, "(?i)cannot cast string|overflow while applying floor"))
    )
