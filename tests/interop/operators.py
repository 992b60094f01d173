"""Random queries on tables that are large enough for the choice of a join order, and for spilling."""

import random

SIZES = {"facts": 12_000, "events": 7_000, "items": 900, "shops": 40}
# Keys of each kind that a join's index has: dense, sparse, far apart, text and floats. All have duplicates and NULLs.
KEYS = ["k", "sparse", "far", "word", "half"]
COLUMNS = """
    CAST(i AS BIGINT) AS id, CAST(nullif(k, 3) AS INT) AS k, CAST(nullif(k, 5) * 1009 - 70000 AS BIGINT) AS sparse,
    CAST(nullif(k, 7) - 400 AS BIGINT) * 1000000007000 AS far, 'a word that is long ' || nullif(k, 9) AS word,
    CAST(nullif(k, 11) AS DOUBLE) / 2 AS half, CAST(i * 7 % 40 AS INT) AS shop,
    CAST(nullif(i * 31 % 11, 4) AS INT) AS few, CAST(nullif(i * 7919 % 1013, 8) AS BIGINT) AS n,
    repeat('padding ', 40) || i AS pad
"""


def tables():
    for name, size in SIZES.items():
        # A twentieth of the large tables' rows share one key.
        key = "CASE WHEN i % 20 = 0 THEN 1 ELSE i * 13 % 1500 END" if name == "facts" else f"i * 17 % {size // 2 + 1}"
        key = "i" if name in ("items", "shops") else key
        yield f"CREATE TABLE {name} AS SELECT {COLUMNS} FROM (SELECT i, {key} AS k FROM range({size}) r(i)) s"


def digest(query):
    """Three numbers that stand for the rows of a query with the integer columns `a` and `b`."""
    a, b = "coalesce(CAST(a AS BIGINT), -1)", "coalesce(CAST(b AS BIGINT), -2)"
    mixed = f"({a} % 9973 + 5) * ({b} % 9967 + 7) % 1000003"
    return f"SELECT count(*), coalesce(sum({a} + 3 * {b}), 0), coalesce(sum({mixed}), 0) FROM ({query}) q(a, b)"


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, *choices):
        return self.random.choice(choices)

    def query(self):
        forms = [self.join, self.join, self.subquery, self.star, self.window, self.window, self.first_rows]
        forms += [self.sorted, self.grouped, self.top_groups, self.top_groups, self.rollup, self.distinct, self.shared]
        return digest(self.pick(*forms, self.unnest, self.nested_loop)())

    def condition(self):
        keys = self.random.sample([*KEYS, "few"][: self.pick(5, 6)], 2)
        keys = keys[: self.pick(1, 1, 2)] if "few" not in keys else keys
        equal = self.pick("=", "=", "IS NOT DISTINCT FROM")
        other = self.pick("", "", " AND x.n < y.n", " AND (x.id + y.id) % 3 = 0")
        return " AND ".join(f"(x.{key} {equal} y.{key})" for key in keys) + other

    def sides(self):
        pair = self.pick(("facts", "events"), ("facts", "items"), ("events", "events"), ("events", "shops"))
        kept = self.pick("true", "true", "id % 2 = 0", "few = 1", "id < 0")
        first, second = self.random.sample(pair, 2)
        return f"{first} x", f"(SELECT * FROM {second} WHERE {kept}) y"

    def join(self):
        x, y = self.sides()
        kind = self.pick("", "LEFT", "RIGHT", "FULL")
        return f"SELECT x.id + length(x.pad), y.id + length(y.pad) FROM {x} {kind} JOIN {y} ON {self.condition()}"

    def nested_loop(self):
        """The smaller side has so much padding that it does not fit either."""
        x, y = (f"(SELECT id, n, repeat(pad, 12) AS pad FROM {name} WHERE id < 900)" for name in ("facts", "items"))
        x, y = f"{x} x", f"(SELECT * FROM {y} WHERE {self.pick('true', 'true', 'id = 5', 'id < 0')}) y"
        test = self.pick("x.n BETWEEN y.id AND y.id + 2", "x.n + y.n < 30", "x.n = y.n OR x.id = y.n")
        if kind := self.pick("INNER", "LEFT", "RIGHT", "FULL", "", ""):
            return f"SELECT x.id + length(x.pad), y.id + length(y.pad) FROM {x} {kind} JOIN {y} ON {test}"
        exists = self.pick("EXISTS", "NOT EXISTS", "x.id = 2 OR EXISTS")
        return f"SELECT x.id, length(x.pad) FROM {x} WHERE {exists} (SELECT 1 FROM {y} WHERE {test})"

    def subquery(self):
        x, y = self.sides()
        test = self.pick("EXISTS", "NOT EXISTS", "x.few = 2 OR EXISTS")
        return f"SELECT x.id, length(x.pad) FROM {x} WHERE {test} (SELECT 1 FROM {y} WHERE {self.condition()})"

    def star(self):
        """The tables that drop most rows come last, where a better order does not leave them."""
        other = self.pick("true", "e.n < f.n", "f.n % s.id > 2", "i.n <> s.n")
        return (
            f"SELECT f.id + i.id, e.id + s.id FROM facts f JOIN events e ON f.{self.pick('k', 'sparse')} = e.k "
            f"JOIN items i ON i.id = {self.pick('e.n', 'f.n', 'f.k')} "
            f"JOIN shops s ON s.id = {self.pick('e', 'f')}.shop "
            f"WHERE s.id {self.pick('= 7', 'BETWEEN 7 AND 9')} AND i.id < {self.pick(30, 500)} AND {other}"
        )

    def order(self, is_total):
        keys = self.random.sample([*KEYS, "few", "n"], self.pick(1, 2)) + ["id"] * is_total
        return ", ".join(f"{key} {self.pick('ASC', 'DESC')} NULLS {self.pick('FIRST', 'LAST')}" for key in keys)

    def partition(self):
        return self.pick("", "PARTITION BY k", "PARTITION BY few", "PARTITION BY word, few", "PARTITION BY id")

    def window(self):
        partition, total, ties = self.partition(), self.order(True), self.order(False)

        def call():
            value = self.pick("n", "few", "half")
            aggregate = f"{self.pick('sum', 'count', 'min', 'max')}({value})" + self.pick(
                "", "", " FILTER (WHERE k > 9)"
            )
            shift = (
                f"{self.pick('lag', 'lead')}(n{self.pick('', ', 3', ', 700, -5')}) OVER ({partition} ORDER BY {total})"
            )
            return self.pick(
                f"row_number() OVER ({partition} ORDER BY {total})",
                f"{self.pick('rank', 'dense_rank')}() OVER ({partition} ORDER BY {ties})",
                shift,
                f"2 * {aggregate} OVER ({partition} ORDER BY {total} ROWS UNBOUNDED PRECEDING)",
                f"2 * {aggregate} OVER ({partition} ORDER BY {ties})",
                f"2 * {aggregate} OVER ({partition})",
                f"floor(avg(half) OVER ({partition} ORDER BY {ties}))",
                f"ntile({self.pick(1, 7, 1000)}) OVER ({partition} ORDER BY {total})",
                f"floor(1e6 * {self.pick('percent_rank', 'cume_dist')}() OVER ({partition} ORDER BY {ties}))",
                f"{self.pick('first_value(few)', 'last_value(n)', 'nth_value(few, 3)')} OVER ({partition} ORDER BY"
                f" {total} ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)",
            )

        return f"SELECT id + length(pad) + coalesce({call()}, 0), {call()} FROM facts"

    def first_rows(self):
        rank = self.pick("row_number", "rank", "dense_rank")
        call = f"{rank}() OVER ({self.partition()} ORDER BY {self.order(rank == 'row_number')})"
        test = self.pick("= 1", "= 3", "<= 4", "< 50")
        return f"SELECT id + length(pad), place FROM (SELECT *, {call} AS place FROM facts) w WHERE place {test}"

    def sorted(self):
        limit = self.pick("LIMIT 10500", "LIMIT 9000 OFFSET 2000")
        return f"SELECT id, length(pad) FROM (SELECT * FROM facts ORDER BY {self.order(True)} {limit}) s"

    def grouped(self):
        keys = self.random.sample([*KEYS, "few", "pad", "CAST(n AS DECIMAL(20, 2))"], self.pick(1, 2, 4))
        shown = " + ".join(f"coalesce(length(CAST({key} AS VARCHAR)), 9)" for key in keys if key != "half") or "0"
        totals = self.pick(
            "sum(id)", "count(n) FILTER (WHERE few > 2)", "length(max(pad))", "floor(median(CAST(id AS DOUBLE)))"
        )
        return f"SELECT {shown} + 50 * count(*), {totals} FROM facts GROUP BY {', '.join(keys)}"

    def top_groups(self):
        keys = self.random.sample(["k", "word", "few", "n", "id", "shop"], self.pick(1, 2, 3))
        total = self.pick("sum(id)", "count(*)", *["max(n)", "min(n)", "max(id)"] * 2, "min(n) FILTER (WHERE few > 2)")
        leading = self.pick([], ["total"], [keys[-1], "total"])
        order = [f"{key} {self.pick('ASC', 'DESC')} NULLS {self.pick('FIRST', 'LAST')}" for key in [*leading, *keys]]
        shown = " + ".join(f"coalesce({'length(word)' if key == 'word' else key}, -9)" for key in keys)
        limit = self.pick("LIMIT 1", "LIMIT 7", "LIMIT 100 OFFSET 30")
        groups = f"SELECT {', '.join(keys)}, {total} AS total FROM facts GROUP BY {', '.join(keys)}"
        return f"SELECT {shown}, total FROM ({groups} ORDER BY {', '.join(order)} {limit}) g"

    def unnest(self):
        """Lists that are NULL, empty, or longer than a batch."""
        lists = self.pick("range(few)", "[n, k]", "CASE WHEN id % 700 = 0 THEN range(2500) WHEN few > 5 THEN [n] END")
        kept = self.pick("length(pad) + id", "0")
        return f"SELECT {kept}, element FROM (SELECT id, pad, unnest({lists}) AS element FROM facts) u"

    def rollup(self):
        a, b, c = self.random.sample(["k", "shop", "few"], 3)
        sets = self.pick(f"ROLLUP ({a}, {b}, {c})", f"CUBE ({a}, {b})", f"{a}, ROLLUP ({b})")
        totals = f"count(*) + coalesce({self.pick('sum(n)', 'max(length(word))', 'floor(avg(n))')}, 0)"
        kept = self.pick("true", "true", "n + id < 0")
        return f"SELECT coalesce({a}, -7) * 4 + grouping({a}, {b}), {totals} FROM facts WHERE {kept} GROUP BY {sets}"

    def distinct(self):
        distinct = ["count(DISTINCT word)", "count(DISTINCT n)", "sum(DISTINCT n)", "count(DISTINCT few)"]
        calls = [self.pick(*distinct), self.pick(*distinct, "count(*)"), self.pick("0", "max(n)", "floor(avg(half))")]
        key, kept = self.pick("", "few", "k"), self.pick("true", "true", "n + id < 0")
        total = " + ".join(f"{weight} * coalesce({call}, -1)" for weight, call in zip((1, 100, 7), calls, strict=True))
        return f"SELECT {key or 0}, {total} FROM facts WHERE {kept} {key and 'GROUP BY ' + key}"

    def shared(self):
        body = self.pick(
            "SELECT shop, few, sum(n) AS total FROM facts GROUP BY shop, few",
            "SELECT shop, few, rank() OVER (PARTITION BY shop ORDER BY id) AS total FROM items",
            "SELECT DISTINCT shop, few, n % 5 AS total FROM events",
        )
        tests = [
            "true",
            "{0}.few = 1",
            "{0}.few > 6",
            "{0}.shop < 9",
            "{0}.total > 3",
            "(SELECT max(id) FROM shops) < 0",
        ]
        kept = " AND ".join(self.pick(*tests).format(side) for side in "xxy")
        return f"WITH w AS ({body}) SELECT x.total, y.total + y.few FROM w x JOIN w y ON x.shop = y.shop WHERE {kept}"
