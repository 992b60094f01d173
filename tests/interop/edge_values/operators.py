"""The operators and casts that are walked, in the notation of forms.py."""

from .forms import catalog

COMPARISON = "{=|<>|<|<=|>|>=|IS DISTINCT FROM|IS NOT DISTINCT FROM}"
OPERATORS = f"""
add: $number + $number2
subtract: $number - $number2
multiply: $number * $number2
multiply: $decimal * $decimal2
multiply: $interval * $small
divide: $interval / $small => none
divide: $integer / $integer2 => $0 // $1
divide: $decimal / $number
divide: $number / $real
remainder: $number % $number2
negate: -($number)
negate: -($interval)
add: $when + $interval
add: $date + $interval
add: $instant + $interval
add: $date + $small
add: $time + $interval
add: $date + $time
add: $interval + $interval
subtract: $when - $interval
subtract: $when - $when2
subtract: $time - $time
subtract: $interval - $interval
compare: $any {COMPARISON} $any
compare: $number {COMPARISON} $number2
compare: $when {COMPARISON} $when2
compare: $instant {COMPARISON} $clock
compare: $real {COMPARISON} $real
compare: $interval {COMPARISON} $interval
compare: $number {COMPARISON} $numeral => none
compare: CAST($number AS {{INT|DOUBLE|DECIMAL(20,1)}}) {COMPARISON} $number2 => none
compare: CAST($when AS {{DATE|TIMESTAMP|TIMESTAMPTZ}}) {COMPARISON} $when2 => none
compare: floor($number) {COMPARISON} $number
between: $plain {{BETWEEN|NOT BETWEEN}} $plain AND $plain
in: $any {{IN|NOT IN}} ($any, $any)
in: $plain {{IN|NOT IN}} ($plain, $plain, $plain, $plain)
in: $number {{IN|NOT IN}} ($number2, 0, 1, 2, 7)
quantified: $item {{=|<>|<|>=}} {{ANY|ALL}} ($list)
is: $any IS {{NULL|NOT NULL}}
is: $bool IS {{TRUE|FALSE|UNKNOWN|NOT TRUE|NOT FALSE|NOT UNKNOWN}}
logic: $bool {{AND|OR}} {{NOT|}} $bool
logic: NOT ($double {COMPARISON} $double)
guard: $small <> 0 AND 12 % $0 = 0
guard: $small = 0 OR 12 % $0 = 0
case: CASE WHEN $bool THEN $any ELSE $any END
case: CASE WHEN $bool THEN $number ELSE $number2 END
case: CASE $plain WHEN $plain THEN 1 WHEN $plain THEN 2 ELSE 3 END
bitwise: $integer & $integer
bitwise: $integer | $integer
bitwise: $integer ^ $integer => xor($0, $1)
shift: $integer {{<<|>>}} $small
concatenate: $bytes || $bytes
concatenate: $text || $integer
concatenate: $list || $list
concatenate: $list || $item => none
contain: $list {{@>|<@}} $list
like: $text {{LIKE|NOT LIKE|ILIKE|NOT ILIKE}} $like
like: $text {{LIKE|ILIKE}} $like ESCAPE '\\'
like: $text {{SIMILAR TO|NOT SIMILAR TO}} $like => none
match: $text ~ $regex => regexp_matches($0, $1)
match: $text !~ $regex => NOT regexp_matches($0, $1)
match: $text ~* $regex => regexp_matches($0, $1, 'i')
match: $text !~* $regex => NOT regexp_matches($0, $1, 'i')
subscript: ($list)[$index]
subscript: ($list)[($small):($small)]
at time zone: $when AT TIME ZONE {{'UTC'|'Asia/Kolkata'|'America/New_York'}} => none
at time zone: $clock AT TIME ZONE {{'UTC'|'Asia/Kolkata'|'America/New_York'}}
"""

NUMBER_TYPES = ["TINYINT", "SMALLINT", "INT", "BIGINT", "FLOAT", "DOUBLE", "BOOLEAN"]
NUMBER_TYPES += [f"DECIMAL({shape})" for shape in ["4,1", "38,0", "38,2", "38,18", "38,38"]]
TIME_TYPES = ["DATE", "TIME", "TIMESTAMP", "TIMESTAMPTZ"]
# Each of these has a source, its targets, and whether DuckDB's cast means the same.
CASTS = [
    *((source, NUMBER_TYPES, True) for source in ["$number", "$numeral"]),
    ("$bool", ["INT", "DOUBLE"], True),
    *((source, TIME_TYPES, True) for source in ["$when", "$moment"]),
    ("$plain", ["VARCHAR"], True),
    ("$bytes", ["BYTEA", "VARCHAR"], False),
    ("$list", ["INT[]", "DOUBLE[]"], True),
    ("$when", ["TIMESTAMP(9)", "TIMESTAMP(3)", "BIGINT"], False),
    ("$number", TIME_TYPES, False),
    ("$any", ["VARCHAR", "VARIANT", "INTERVAL"], False),
]


def casts():
    for source, targets, is_shared in CASTS:
        duck = "" if is_shared else " => none"
        for target in targets:
            label = "cast to " + target.lower().split("(")[0].replace("[]", " list")
            yield f"{label}: {{CAST|TRY_CAST}}({source} AS {target}){duck}"


OPERATOR_CATALOGS = {"operators": list(catalog(OPERATORS)), "casts": list(catalog("\n".join(casts())))}
