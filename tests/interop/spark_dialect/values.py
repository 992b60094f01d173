"""The edge values of each type, in Spark's SQL."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Value:
    sql: str
    # How a user would write it as a constant. Spark types some calls by their literals, and a bare NULL has no type.
    bare: str


def quoted(text):
    escapes = {"\\": "\\\\", "'": "\\'", "\n": "\\n", "\t": "\\t"}
    return "'" + "".join(escapes.get(character, character) for character in text) + "'"


def written(name, *expressions):
    return [Value(f"CAST(NULL AS {name})", "NULL"), *(Value(str(sql), str(sql)) for sql in expressions)]


def cast(name, *expressions):
    return written(name, *(f"CAST({sql} AS {name})" for sql in expressions))


def texts(*values):
    return written("STRING", *(quoted(str(value)) for value in values))


def suffixed(name, suffix, *numbers):
    def spelled(number):
        return (
            f"CAST('{number}' AS {name})" if number in ("NaN", "Infinity", "-Infinity", "-0.0") else f"{number}{suffix}"
        )

    return written(name, *map(spelled, numbers))


def integers(name, suffix, bits, *others):
    return suffixed(name, suffix, 0, 1, -1, 7, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1, *others)


def decimals(precision, scale, *others):
    name = f"DECIMAL({precision},{scale})"
    largest = ("9" * (precision - scale) or "0") + ("." + "9" * scale if scale else "")
    smallest = "0." + "1".rjust(scale, "0") if scale else "1"
    numbers = [0, largest, "-" + largest, smallest, *others]
    return [*written(name), *(Value(f"CAST({number}BD AS {name})", str(number)) for number in numbers)]


def typed(name, *values):
    return written(name, *(f"{name} '{value}'" for value in values))


def intervals(units, *values):
    return written(f"INTERVAL {units}", *(f"INTERVAL '{value}' {units}" for value in values))


FLOATS = ["0.0", "-0.0", "NaN", "Infinity", "-Infinity", 1, -1, 0.5, 2.5, -1.5]
NAN, MINUS_ZERO = "double('NaN')", "double('-0.0')"
DAYS = ["0001-01-01", "1582-10-10", "1969-12-31", "2021-01-03", "2023-02-28", "2024-01-31", "2024-02-29", "2024-03-10"]
CLOCKS = [
    "0001-01-01 00:00:00",
    "1883-11-18 12:00:00",
    "1969-12-31 23:59:59.999999",
    "2024-01-31 00:00:00",
    "2024-02-29 12:34:56.789",
    "9999-12-31 23:59:59.999999",
]
DAYLIGHT_ZONE = "America/Los_Angeles"
# Its clocks skip the first of these, and repeat the second.
SKIPPED_AND_REPEATED = ["2024-03-10 02:30:00", "2024-11-03 01:30:00"]
ROUND_THE_CHANGES = ["2024-03-09 10:30:00", "2024-03-10 10:00:00", "2024-11-03 08:30:00", "2024-11-03 09:30:00"]

TYPES = {
    "bool": written("BOOLEAN", "true", "false"),
    "tiny": integers("TINYINT", "Y", 8),
    "short": integers("SMALLINT", "S", 16),
    "int": integers("INT", "", 32, -15, 2**24 + 1),
    "long": integers("BIGINT", "L", 64, -15, 2**53 + 1),
    "float": suffixed("FLOAT", "F", *FLOATS, "3.4028234e38", "0.1"),
    "double": suffixed("DOUBLE", "D", *FLOATS, "1.7976931348623157e308", "1e-300", "9223372036854775808", 0.1, 1.005),
    "money": decimals(9, 2, 1, 2.5, -1.55),
    "whole": decimals(38, 0, 7, -15, 10**19),
    "wide": decimals(38, 18, 1, 2.5, -1.55, 3),
    "fraction": decimals(38, 38, 0.5, -0.25),
    "text": texts("", " ", "a", "abc", " a,b,,a ", "ÀßİΣ ǆx", "日本語🙂", "a%_\\", "It's 1 Fine\tday. Or two?\n"),
    "binary": written("BINARY", "X''", "X'00'", "X'61'", "X'616263'", "X'C3A9'", "X'FF00FE'"),
    "date": typed("DATE", *DAYS, "9999-12-31"),
    "clock": typed("TIMESTAMP_NTZ", *CLOCKS, *SKIPPED_AND_REPEATED),
    "instant": typed("TIMESTAMP", *(f"{text}Z" for text in CLOCKS + ROUND_THE_CHANGES)),
    "months": intervals("YEAR TO MONTH", "0-0", "0-1", "-0-1", "1-0", "-2-11", "178956970-7"),
    "span": intervals(
        "DAY TO SECOND", "0 0:0:0", "1 0:0:0", "0 0:0:0.000001", "-0 1:30:0", "-31 2:3:4.5", "106751991 4:0:54.775807"
    ),
    "days": intervals("DAY", 0, 1, -1, 30),
    "hours": intervals("HOUR", 0, 1, 24, -25),
    "calendar": written(
        "INTERVAL", *(f"make_interval({parts})" for parts in ["0", "0, 1", "0, 0, 0, 1", "-1, 2, 0, 3, -4, 5, 6.5"])
    ),
    "ints": cast(
        "ARRAY<INT>", "array(1, 2, 3)", "array()", "array(NULL)", "array(7, NULL, 7, 0)", "array(2147483647, 1, -1)"
    ),
    "doubles": cast(
        "ARRAY<DOUBLE>",
        "array(2.5, 1)",
        "array()",
        "array(NULL, 1)",
        f"array({MINUS_ZERO})",
        f"array(0, {MINUS_ZERO})",
        f"array({NAN}, 1, {NAN})",
    ),
    "texts": cast(
        "ARRAY<STRING>",
        "array('abc', 'a')",
        "array()",
        "array(NULL)",
        "array('', NULL, 'a', '')",
        "array('🙂', '1', 'é')",
    ),
    "nested": cast(
        "ARRAY<ARRAY<INT>>",
        "array(array(1, 2, 3), array(1))",
        "array()",
        "array(array())",
        "array(NULL, array(1))",
        "array(array(NULL), array(), array(1), array(NULL))",
    ),
    "pairs": cast(
        "ARRAY<STRUCT<k: STRING, v: INT>>",
        "array(struct('b', 1), struct('a', NULL))",
        "array()",
        "array(NULL, struct('a', 1))",
        "array(struct('a', 2), struct('a', 1))",
        "array(struct(NULL, 1))",
    ),
    "struct": cast(
        "STRUCT<n: DOUBLE, s: STRING>",
        *(
            f"struct({fields})"
            for fields in ["1, 'a'", "NULL, NULL", "1, NULL", "0, ''", f"{MINUS_ZERO}, ''", f"{NAN}, 'é'"]
        ),
    ),
    "map": cast(
        "MAP<STRING, INT>", "map('a', 1, 'abc', 2)", "map()", "map('', 0)", "map('a', NULL)", "map('é', -1, 'a', 7)"
    ),
    # The rest are for arguments with a meaning of their own, where most values of the type would only be refused.
    "index": suffixed("INT", "", 0, 1, -1, 2, 3, -2, 40, -(2**31), 2**31 - 1),
    "small": suffixed("INT", "", 0, 1, -1, 2, 3, -2, 12, 31, 64),
    "year": suffixed("INT", "", 1, 0, -1, 1969, 2023, 2024, 9999, 2**31 - 1),
    "month": suffixed("INT", "", 1, 2, 3, 11, 12, 13),
    "day": suffixed("INT", "", 1, 3, 10, 29, 31, 0),
    "seconds": cast("DECIMAL(16,6)", 0, 1.5, 59.999999, 60, 60.5, -1),
    "base": suffixed("INT", "", 2, 10, 16, 36, -10, -16, 1, 37),
    "epoch": suffixed("BIGINT", "L", 0, -1, 1710064800, 1730626200, -62135596800, 253402300799, -(2**63), 2**63 - 1),
    "code": suffixed("BIGINT", "L", 0, -1, 65, 233, 256, 321, 0x10FFFF),
    # A sum of these neither overflows nor depends much on the order of its terms.
    "measure": suffixed("DOUBLE", "D", *FLOATS, 7, 3, 100, -8, 0.25, 12),
    "sample": suffixed("INT", "", 0, 1, 1, 2, 3, 7, -15, 100),
    "piece": texts("", "a", ",", " ", "bc", "本", "é", "ab"),
    "like": texts("", "%", "_", "a%", "%a%", "%C", "___🙂", "a\\%%", "à%", "\\a", "%\\", "%?_"),
    "regex": texts(
        *[
            "",
            "a",
            "^a",
            ".*",
            "^$",
            "(a)(b)?",
            "a|本",
            "(?i)A",
            "\\s+",
            "(\\w)\\b",
            "[",
            "(?<=a).",
            "\\p{L}",
            ".$",
            "a*?",
        ]
    ),
    "replacement": texts("", "x", "$0$0", "<$1>", "\\$", "$", "\\", "é"),
    "numeral": texts(
        *[
            "",
            "0",
            "-0",
            " 1 ",
            "+7",
            "1.5",
            "-2.555",
            "1e2",
            "128",
            "NaN",
            "-inf",
            "Infinity",
            "true",
            "n",
            ".5",
            "1.",
        ],
        *["1d", "0x1F", "\t2\n", "1,000", "٣", 2**31, 2**63],
    ),
    "moment": texts(
        *["", "2024", "2024-2", "2024-02-29", "2023-02-29", " 2024-1-5 ", "2024-02-29T", "2024-02-29 junk", "20240229"],
        *["2024-07-01 23:00:00-05:00", "2024-07-01T23:00Z", "2024-07-01 1:2:3.123456789 Asia/Kolkata", "epoch"],
        *["2024-01-01 24:00:00", "-0044-03-15", "+12345-01-01", *CLOCKS[::2], *SKIPPED_AND_REPEATED],
    ),
    "duration": texts(
        "", "1", "1-2", "-1-2", "1-12", "1 2:3:4.5", "-1 02:03:04", "INTERVAL '1' DAY", "1 day", "2 years 3 hours"
    ),
    "formatted": texts(
        "",
        "29/02/2024",
        "30/02/2024",
        "1/2/2024",
        "10/03/2024 02:30",
        "Feb 29 24",
        "20240229",
        "2024-02-29",
        "01:05 PM",
    ),
    "amount": texts("", "0", "454", "-454", "454-", "4.5", "12,454.80", "$78.12", "<45>", " 45", "045", "1234567"),
    "zone": texts(
        "UTC", DAYLIGHT_ZONE, "Asia/Kolkata", "+05:45", "-8", "PST", "GMT+1", "Australia/Lord_Howe", "", "Nowhere"
    ),
    "unit": texts(
        "year", "YYYY", "mm", "MON", "quarter", "week", "day", "DD", "hour", "minute", "second", "millisecond", "", "x"
    ),
    "weekday": texts("Mon", "tu", "SUNDAY", " fri", "", "x"),
    "coded": texts("", "61", "F", "c3a9", "zz", "YQ==", "YQ", "YW Jj", "Y", "%C3%A9+a", "%", "-1", "79927398713"),
    "json": texts(
        *["", "null", "-0.0", "1e2", "9" * 20, '"é"', "[]", "{}", "{", "[1, [2], null]", "{'a': 1}", '{"a": 1.10}'],
        *['{"a": [1, null], "b": "x\\n"}', '{"a": 1, "a": 2}', '{"a": "1", "b": {"c": true}}', '[{"a": 1}, {"a": 2}]'],
        '{"a": null} x',
    ),
    "path": texts("$", "$.a", "$.a[0]", "$['a']", "$[1]", "$.b.c", "$[*].a", "$.a[*]", "$.*", "a", ""),
    "csv": texts("", "1,a", "1", "1,a,b", ",", '1,"a,""b"', " 1 , é ", "x,y", "1.5,2024-02-29", "1;a"),
    "xml": texts(
        *["", "<a/>", "<a><b>1</b><b>2</b></a>", '<a c="é"><b> 2.5 </b></a>', "<a><b>x&amp;</b><c/></a>", "<a>"]
    ),
    "url": texts(
        *[
            "",
            "http://u:p@example.com:80/a/b?k=1&j=%20&k=2#f",
            "example.com/a",
            "file:///a",
            "http://é.example/é?k",
            "a b",
        ]
    ),
    "part": texts("HOST", "PATH", "QUERY", "REF", "PROTOCOL", "FILE", "AUTHORITY", "USERINFO", "host"),
    "key": texts("0123456789abcdef", "0123456789abcdef01234567", "0123456789abcdef" * 2, "short"),
}

INTEGERS = ["tiny", "short", "int", "long"]
DECIMALS = ["money", "whole", "wide", "fraction"]
NUMBERS = [*INTEGERS, "float", "double", *DECIMALS]
TIMES = ["date", "clock", "instant"]
INTERVALS = ["months", "span", "days", "hours", "calendar"]
LISTS = ["ints", "doubles", "texts", "nested", "pairs"]
PLAIN = ["bool", *NUMBERS, "text", "binary", *TIMES, "months", "span"]
FAMILIES = {
    "integer": INTEGERS,
    "decimal": DECIMALS,
    "real": ["float", "double"],
    "number": NUMBERS,
    "operand": [*NUMBERS, "numeral"],
    "summand": ["tiny", "long", "measure", *DECIMALS, "months", "span"],
    "time": TIMES,
    "when": [*TIMES, "moment"],
    "interval": INTERVALS,
    "bytes": ["text", "binary"],
    "list": LISTS,
    "plain": PLAIN,
    "any": [*PLAIN, *LISTS, "struct", "map"],
    "source": ["bool", *NUMBERS, "numeral", *TIMES, "months", "span"],
}
ITEMS = {"ints": "int", "doubles": "double", "texts": "text", "nested": "ints"}
# A call with an argument of one of these types is run in a zone that has daylight saving.
ZONED = {*TIMES, "moment", "epoch", "formatted", "year"}
