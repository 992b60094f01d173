"""Makes random queries whose subqueries refer to the rows of the queries around them."""

import random

TABLES = {"a": 9, "b": 14, "c": 5, "blank": 0}
COLUMNS = ("x", "y", "z")
COMPARISONS = ("=", "=", "=", "<>", "<", "<=", ">", ">=")


class Generator:
    """Every column is an integer. `outer` lists the aliases that a part of a query can refer to."""

    def __init__(self, seed):
        self.random, self.aliases = random.Random(seed), 0
        self.pick = self.random.choice

    def tables(self):
        for name, count in TABLES.items():
            yield f"CREATE TABLE {name} (x INT, y BIGINT, z INT)"
            rows = [", ".join(self.pick(["NULL", *"0112234"]) for _ in COLUMNS) for _ in range(count)]
            if rows:
                yield f"INSERT INTO {name} VALUES ({'), ('.join(rows)})"

    def alias(self):
        self.aliases += 1
        return f"t{self.aliases}"

    def column(self, aliases):
        return f"{self.pick(aliases)}.{self.pick(COLUMNS)}"

    def value(self, own, outer, depth):
        if depth > 0 and self.random.random() < 0.25:
            return self.scalar(own + outer, depth - 1)
        one, other = self.column(own), self.column(own + outer)
        return self.pick([one, one, one, other, f"{one} + {other}", f"coalesce({one}, 0)"])

    def condition(self, own, outer, depth):
        one = self.column(own)
        if depth > 0 and self.random.random() < 0.6:
            return self.test(own, outer, depth - 1)
        other = self.column(outer) if outer and self.random.random() < 0.8 else self.pick("0123")
        plain = f"{one} {self.pick(COMPARISONS)} {other}"
        if self.random.random() < 0.25:
            return f"({plain} {self.pick(['AND', 'AND', 'OR'])} {self.condition(own, outer, depth)})"
        return self.pick([plain] * 5 + [f"{one} IS NOT DISTINCT FROM ({other})", f"{one} + 1 = {other}"]).join("()")

    def test(self, own, outer, depth):
        visible, alias, operand = own + outer, self.alias(), self.column(own)
        negation, comparison = self.pick(["", "NOT "]), self.pick(COMPARISONS)
        if self.random.random() < 0.2:
            return f"({operand} {comparison} {self.scalar(visible, depth)})"
        rows = f"(SELECT {self.column([alias])} FROM ({self.rows(visible, depth)}) {alias})"
        forms = [f"{negation}EXISTS {rows}", f"{operand} {negation}IN {rows}"]
        return self.pick([*forms, *forms, f"{operand} {comparison} {self.pick(['ANY', 'ALL'])} {rows}"]).join("()")

    def scalar(self, outer, depth):
        alias = self.alias()
        column, rows = self.column([alias]), f"FROM ({self.rows(outer, depth)}) {alias}"
        total = self.pick(["count(*)", f"count(DISTINCT {column})", f"max({column})", f"coalesce(sum({column}), 7)"])
        forms = [
            f"{total} {rows}",
            f"{total} + {self.column(outer)} {rows}",
            f"{total} {rows} HAVING count(*) {self.pick(['< 2', '> 1'])}",
            f"{column} {rows} ORDER BY 1 NULLS LAST LIMIT 1",
        ]
        return f"(SELECT {self.pick(forms)})"

    def source(self, outer, depth):
        """A FROM clause and its aliases."""
        left, right = self.alias(), self.alias()
        first = f"{self.pick(['a', 'a', 'b', 'b', 'c', 'blank'])} {left}"
        chance = self.random.random()
        if chance < 0.65:
            return first, [left]
        if chance < 0.8 and depth > 0:
            kind = self.pick(["JOIN", "LEFT JOIN"])
            return f"{first} {kind} LATERAL ({self.rows([left, *outer], depth - 1)}) {right} ON true", [left, right]
        kind = self.pick(["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"])
        second = f"({self.rows(outer, 0)})" if self.random.random() < 0.5 else self.pick("abc")
        return f"{first} {kind} {second} {right} ON {self.column([left])} = {self.column([right])}", [left, right]

    def rows(self, outer, depth):
        """A query with the columns x, y and z."""
        source, own = self.source(outer, depth)
        body = f"FROM {source} WHERE {self.condition(own, outer, depth)}"
        x, y = self.column(own), self.column(own)
        plain = f"SELECT {x} AS x, {y} AS y, {self.value(own, outer, depth)} AS z {body}"
        form = self.random.randrange(14)
        if form == 0:
            return f"{plain} ORDER BY 1 NULLS LAST, 2 NULLS LAST, 3 NULLS LAST LIMIT 2 OFFSET {self.pick('01')}"
        if form == 1:
            operator = self.pick(["UNION", "UNION ALL", "INTERSECT", "EXCEPT", "INTERSECT ALL", "EXCEPT ALL"])
            if self.random.random() < 0.2:
                return f"({plain}) {operator} ({self.rows(outer, 0)})"
            # SQLite takes no brackets here.
            return f"{plain} {operator} SELECT * FROM ({self.rows(outer, 0)}) {self.alias()}"
        others = {
            2: plain.replace("SELECT", "SELECT DISTINCT", 1),
            3: f"SELECT {x} AS x, count(*) AS y, min({y}) AS z {body} GROUP BY {self.pick([x, f'ROLLUP ({x})'])}",
            4: f"SELECT count({x}) AS x, count(*) AS y, max({y}) AS z {body}",
            5: f"SELECT {x} AS x, rank() OVER (ORDER BY {y} NULLS LAST) AS y, count(*) OVER () AS z {body}",
        }
        return others.get(form, plain)

    def query(self):
        self.aliases = 0
        depth = self.pick([1, 1, 2])
        source, own = self.source([], depth)
        test = self.test(own, [], depth - 1)
        first = f"SELECT {self.column(own)} AS p, {self.column(own)} AS q"
        rows = self.pick(
            [
                f"{first}, 0 AS r FROM {source} WHERE {test}",
                f"{first}, 0 AS r FROM {source} WHERE {self.column(own)} = 1 OR {self.pick(['', 'NOT '])}{test}",
                f"{first}, CAST({test} AS INT) AS r FROM {source}",
                f"{first}, {self.scalar(own, depth - 1)} AS r FROM {source}",
            ]
        )
        # The engines give a sum or a rank different types.
        return f"SELECT CAST(p AS BIGINT), CAST(q AS BIGINT), CAST(r AS BIGINT) FROM ({rows}) result"
