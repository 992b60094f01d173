"""Works out integer and decimal expressions with fractions, for the cases where DuckDB overflows or loses digits."""

import math
import operator
import statistics
from decimal import Decimal
from fractions import Fraction

from .compare import is_number
from .values import DECIMALS, INTEGERS

ARITHMETIC = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "remainder": lambda left, right: left - right * math.trunc(left / right),
}
COMPARISONS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
SUMMARIES = {
    "coalesce": operator.itemgetter(0),
    "greatest": max,
    "least": min,
    "sum": sum,
    "avg": statistics.mean,
    "median": statistics.median,
}
UNKNOWN = object()


def percentile(numbers, fraction):
    numbers, position = sorted(numbers), fraction * (len(numbers) - 1)
    below, above = numbers[math.floor(position)], numbers[math.ceil(position)]
    return below + (above - below) * (position % 1)


def compared(sign, left, right):
    if "DISTINCT" in sign:
        return (left == right) == ("NOT" in sign)
    return None if None in (left, right) else COMPARISONS[sign](left, right)


def exact(found):
    name, template = found.form.name, found.form.template
    if name == "case" and found.form.types[0] == "bool":
        chosen = found.arguments[1 if found.arguments[0] == "true" else 2]
        return chosen and Fraction(chosen)
    numbers = [text and Fraction(text) for text in found.arguments]
    present = [number for number in numbers if number is not None]
    if name in ARITHMETIC:
        return None if None in numbers else ARITHMETIC[name](*numbers)
    if name in SUMMARIES:
        return SUMMARIES[name](set(present) if "DISTINCT" in template else present) if present else None
    if name == "percentile_cont":
        return percentile(present, Fraction(found.constants[0])) if present else None
    if name == "nullif":
        return None if numbers[0] == numbers[1] else numbers[0]
    if template == "$0 #0 $1":
        return compared(found.constants[0], *numbers)
    if template == "$0 #0 ($1, 0, 1, 2, 7)":
        is_in = numbers[0] in [numbers[1], 0, 1, 2, 7]
        return None if numbers[0] is None or (None in numbers and not is_in) else is_in == (found.constants[0] == "IN")
    return UNKNOWN


def is_exact(found):
    """Says whether our answer is the exact one, rounded at its last digit."""
    types = set(found.form.types) - {"bool"}
    if not types <= {*INTEGERS, *DECIMALS}:
        return False
    try:
        right = exact(found)
    except ZeroDivisionError:
        return False
    if not (is_number(found.ours) and isinstance(right, Fraction)):
        return found.ours is right
    last_digit = Fraction(10) ** Decimal(found.ours).as_tuple().exponent
    return abs(Fraction(found.ours) - right) <= last_digit / 2
