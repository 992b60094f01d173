"""The edge values of each type, spelled for Nunatak and for DuckDB."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Value:
    # `text` is the value without its type, or None for NULL.
    text: str | None
    sql: str
    duck: str
    # `bare` is how a user would write the value as a constant, which may have another Arrow type than `sql` has.
    bare: str


def quoted(text):
    return "NULL" if text is None else "'" + text.replace("'", "''") + "'"


def scalars(name, texts, duck_name=None):
    """Makes NULL and each of `texts` into values of the SQL type `name`."""

    def value(text):
        sql = f"CAST({quoted(text)} AS {name})"
        bare = quoted(text) if name == "VARCHAR" and text is not None else sql
        return Value(text, sql, f"CAST({quoted(text)} AS {duck_name or name})", bare)

    return [value(None), *(value(str(text)) for text in texts)]


def written(*expressions):
    """Makes values of expressions that both engines read. The NULL gets its type from the first."""
    null = f"(CASE WHEN false THEN {expressions[0]} END)"
    return [Value(None, null, null, null), *(Value(sql, sql, sql, sql) for sql in expressions)]


def lists(name, texts):
    return written(*(f"CAST({text} AS {name}[])" for text in texts))


def integers(name, bits, *others):
    return scalars(name, [0, 1, -1, 2, 7, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1, *others])


def decimals(precision, scale, *others):
    largest = ("9" * (precision - scale) or "0") + ("." + "9" * scale if scale else "")
    smallest = "0." + "1".rjust(scale, "0") if scale else "1"
    return scalars(f"DECIMAL({precision},{scale})", [0, largest, "-" + largest, smallest, "-" + smallest, *others])


def binaries(*digits):
    def value(text):
        sql = f"CAST(X'{text}' AS BYTEA)"
        return Value(text, sql, f"unhex('{text}')", sql)

    return [*scalars("BYTEA", []), *map(value, digits)]


FLOATS = ["0.0", "-0.0", "NaN", "Infinity", "-Infinity", "1", "-1", "0.5", "2.5", "-1.5"]
CLOCKS = [
    "0001-01-01 00:00:00",
    "1969-12-31 23:59:59.999999",
    "1970-01-01 00:00:00",
    "2024-02-29 12:34:56.789",
    "2021-01-03 00:00:00",
    "9999-12-31 23:59:59.999999",
]
# New York's clocks skip 02:30 on the first of these days, and repeat 01:30 on the second.
SKIPPED_AND_REPEATED = ["2024-03-10 02:30:00", "2024-11-03 01:30:00"]
ROUND_THE_CHANGES = ["2024-03-09 17:00:00", "2024-03-10 07:00:00", "2024-11-03 05:30:00", "2024-11-03 06:30:00"]
NAN, INFINITY, MINUS_ZERO = (f"CAST('{text}' AS DOUBLE)" for text in ["NaN", "Infinity", "-0.0"])

TYPES = {
    "bool": scalars("BOOLEAN", ["true", "false"]),
    "tiny": integers("TINYINT", 8),
    "int": integers("INT", 32),
    "long": integers("BIGINT", 64, 2**53 + 1, -15),
    "float": scalars("FLOAT", [*FLOATS, "3.4028235e38", "1e-45"]),
    "double": scalars("DOUBLE", [*FLOATS, "1.7976931348623157e308", "5e-324", "9223372036854775808", "0.1"]),
    "money": decimals(9, 2, "1", "2.5", "-1.55", "3"),
    "whole": decimals(38, 0, "7", "-15", "10000000000000000000"),
    "cents": decimals(38, 2, "1", "2.5", "-1.55"),
    "wide": decimals(38, 18, "1", "2.5", "-1.55", "3"),
    "fraction": decimals(38, 38, "0.5", "-0.25"),
    "text": scalars("VARCHAR", ["", " ", "a", "abc", " a,b,,a ", "ÀßİΣ", "日本語🙂", "a%_\\", "more than twelve é"]),
    "binary": binaries("", "00", "61", "ff00fe", "c3a9"),
    "date": scalars("DATE", ["0001-01-01", "1969-12-31", "1970-01-01", "2024-01-31", "2024-03-10", "9999-12-31"]),
    "time": scalars("TIME", ["00:00:00", "12:34:56.789", "23:59:59.999999"]),
    "clock": scalars("TIMESTAMP", CLOCKS + SKIPPED_AND_REPEATED),
    "instant": scalars("TIMESTAMPTZ", [f"{text}+00:00" for text in CLOCKS + ROUND_THE_CHANGES]),
    "nanos": scalars("TIMESTAMP(9)", ["1677-09-22 00:00:00", *CLOCKS[1:4], "2262-04-11 00:00:00"], "TIMESTAMP_NS"),
    "interval": scalars(
        "INTERVAL",
        ["0 days", "1 day", "-1 month", "30 days", "1 month", "24 hours", "1 microsecond", "-90 minutes", "9999 years"],
    ),
    "longs": lists("BIGINT", ["[1, 2, 3]", "[]", "[NULL]", "[2, NULL, 2, 0]", "[7]", f"[{2**63 - 1}, 1, -1]"]),
    "doubles": lists(
        "DOUBLE",
        ["[1, 2.5]", "[]", "[NULL, 1]", "[0, 0]", f"[{MINUS_ZERO}]", f"[0e0, {MINUS_ZERO}]", f"[{NAN}, {INFINITY}]"],
    ),
    "texts": lists("VARCHAR", ["['a', 'abc']", "[]", "[NULL]", "['', NULL, 'a', '']", "['日本語🙂', 'a']"]),
    "nested": lists("BIGINT[]", ["[[1, 2], [3]]", "[]", "[[]]", "[NULL, [1]]", "[[NULL], [], [1]]"]),
    "struct": written(
        *(
            f"{{'n': CAST({number} AS DOUBLE), 's': CAST({text} AS VARCHAR)}}"
            for number, text in [(1, "'a'"), ("NULL", "NULL"), (1, "NULL"), (0, "''"), ("'-0.0'", "''"), (NAN, "'é'")]
        )
    ),
    "map": written(
        "MAP {'a': 1, 'abc': 2}", "MAP {'': 0}", "MAP {'a': CAST(NULL AS BIGINT)}", "MAP {'abc': 2, 'a': 1}"
    ),
    # The rest are for arguments with a meaning of their own, where most values of the type would only be refused.
    "index": scalars("BIGINT", [0, 1, -1, 2, 3, -2, 40, -(2**63), 2**63 - 1]),
    "small": scalars("INT", [0, 1, -1, 2, 3, -2, 12, 40]),
    "year": scalars("INT", [1, 0, 1969, 1970, 2024, 9999, -(2**31), 2**31 - 1]),
    "epoch": scalars("BIGINT", [0, -1, 1710054000, -62135596800, 253402300799, -(2**63), 2**63 - 1]),
    "code": scalars("INT", [0, -1, 65, 233, 0xD800, 0x10FFFF, 0x110000]),
    # A sum of these neither overflows nor depends much on the order of its terms.
    "measure": scalars("DOUBLE", [*FLOATS, "1e20", "0.1", "7", "3"]),
    "piece": scalars("VARCHAR", ["", "a", ",", " ", "bc", "本", "é"]),
    "like": scalars("VARCHAR", ["", "%", "_", "a%", "%a%", "%C", "abc", "___🙂", "a\\%%", "%%", "à%"]),
    "regex": scalars("VARCHAR", ["", "a", "^a", "^abc$", ".*", "^$", "(a)(b)?", "a|本", "^(a|abc)$", "A", "a%"]),
    "numeral": scalars("VARCHAR", ["", "0", "-0", " 1 ", "1.5", "-2.555", "1e2", "128", "NaN", "-inf", "true", 2**63]),
    "moment": scalars(
        "VARCHAR",
        ["", "2024-02-29", "2023-02-29", "12:34:56", "2024-07-01 23:00:00-05:00", *CLOCKS, *SKIPPED_AND_REPEATED],
    ),
    "json": scalars("VARCHAR", ["", "null", "-0.0", "1e400", "9" * 38, '"é"', "[]", '{"a": [1, null]}', '{"a": 1.10}']),
    "wkt": scalars("VARCHAR", ["", "POINT (0 -0)", "POINT EMPTY", "POINT Z (1 2 3)", "LINESTRING (-1 -1, 1 1)"]),
}

INTEGERS = ["tiny", "int", "long"]
DECIMALS = ["money", "whole", "cents", "wide", "fraction"]
NUMBERS = [*INTEGERS, "float", "double", *DECIMALS]
TIMES = ["date", "clock", "instant", "nanos"]
LISTS = ["longs", "doubles", "texts", "nested"]
PLAIN = ["bool", *NUMBERS, "text", "binary", *TIMES, "time", "interval"]
FAMILIES = {
    "integer": INTEGERS,
    "decimal": DECIMALS,
    "real": ["float", "double"],
    "number": NUMBERS,
    "summand": ["tiny", "long", "measure", *DECIMALS],
    "when": TIMES,
    "bytes": ["text", "binary"],
    "list": LISTS,
    "vector": ["longs", "doubles"],
    "plain": PLAIN,
    "any": [*PLAIN, *LISTS, "struct", "map"],
}
ITEMS = {"longs": "long", "doubles": "double", "texts": "text", "nested": "longs"}
# A call with an argument of one of these types is also run in a session whose zone has daylight saving.
ZONED = {*TIMES, "moment", "epoch"}
