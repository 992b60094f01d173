"""The deliberate differences from Spark. A wrong answer that could be mended has no place here."""

import math
import re
from array import array
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Context, Decimal

from edge_values.shell import Failure

NUMBER = re.compile(r"-?\d+(\.\d+)?(E[-+]?\d+)?")
SCIENTIFIC = re.compile(r"\d\.\d{6,}E\d+")
READERS = {
    "double": float,
    "float": lambda text: array("f", [float(text)])[0],
    "decimal": lambda text: format(Decimal(text).normalize(Context(prec=100)), "f"),
}


def as_numbers(type_name, text):
    """Answers are read through a cast to STRING. How that spells a number is a matter for the cast's own lines."""
    read = next((read for name, read in READERS.items() if name in type_name), None)
    return NUMBER.sub(lambda found: str(read(found[0])), text) if text and read else text


@dataclass(frozen=True)
class Difference:
    # The names of the lines that it is about.
    names: str
    # Takes Spark's answer and ours.
    holds: Callable
    reason: str


def within(tolerance, floor=0.0):
    def is_close(one, other):
        return one == other or (
            None not in (one, other) and math.isclose(float(one), float(other), rel_tol=tolerance, abs_tol=floor)
        )

    def holds(spark, ours):
        if isinstance(spark, Failure) or isinstance(ours, Failure) or not spark.type == ours.type == "double":
            return False
        return len(spark.texts) == len(ours.texts) and all(map(is_close, spark.texts, ours.texts))

    return holds


def has_fewer_digits(spark, ours):
    def same_number(one, other):
        read = READERS["double" if len(one.partition("E")[0]) > 10 else "float"]
        return one == other or (len(other) < len(one) and read(one) == read(other))

    def same(one, other):
        if None in (one, other) or SCIENTIFIC.sub("#", one) != SCIENTIFIC.sub("#", other):
            return one == other
        return all(map(same_number, SCIENTIFIC.findall(one), SCIENTIFIC.findall(other)))

    if isinstance(spark, Failure) or isinstance(ours, Failure) or not spark.type == ours.type == "string":
        return False
    return len(spark.texts) == len(ours.texts) and all(map(same, spark.texts, ours.texts))


def refused(words):
    return lambda _, ours: isinstance(ours, Failure) and words in ours.message


DIFFERENCES = [
    Difference(
        "cast when",
        has_fewer_digits,
        "Java 17 prints some large floats with a digit too many. We print the fewest, as Spark does on Java 21.",
    ),
    Difference(
        "date_format",
        refused("z in a pattern is not supported"),
        "The names of time zones come from Java's locale data, so the pattern letter z is refused by name.",
    ),
    Difference(
        "listagg string_agg",
        refused("of binaries is not supported"),
        "Only strings are joined, and binaries are refused by name.",
    ),
    Difference(
        "format_string printf",
        refused("format_string takes strings, numbers and booleans"),
        "For other values Spark prints a Java object, such as an array's address, so they are refused by name.",
    ),
    Difference(
        "format_string",
        refused("%g in a format is not supported"),
        "The conversion %g is refused by name.",
    ),
    Difference(
        "to_csv to_xml",
        refused("binaries"),
        "Spark writes a binary as a list of its bytes that is meant for display, so it is refused by name.",
    ),
    Difference(
        "cbrt exp expm1 sin cos tan cot sec csc asin acos atan atan2 sinh cosh tanh asinh acosh atanh "
        "ln log log2 log10 log1p pow power hypot randn",
        within(1e-15),
        "Java and the C library may round the last digit of a transcendental function differently.",
    ),
    Difference(
        "stddev std stddev_samp stddev_pop variance var_samp var_pop skewness kurtosis corr covar_pop covar_samp "
        "regr_avgx regr_avgy regr_intercept regr_slope regr_r2 regr_sxx regr_sxy regr_syy",
        within(1e-12, 1e-12),
        "The last digits of a statistic depend on the order of its steps, which Spark does not fix either.",
    ),
]


def is_known(name, spark, ours):
    return any(name in known.names.split() and known.holds(spark, ours) for known in DIFFERENCES)
