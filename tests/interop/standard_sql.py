"""Makes random queries with the less common forms of standard SQL, inside and around correlated subqueries."""

import subqueries

PATTERNS = ("1", "1|2", "[0-2]", "[^1]", "(1|2)+", "[0-9]1?", "1*2")


class Generator(subqueries.Generator):
    """Each form is a method that takes what `rows` takes, and gives a query with the columns x, y and z."""

    def rows(self, outer, depth):
        if self.random.random() < 0.6:
            return super().rows(outer, depth)
        return self.pick(self.forms())(outer, depth)

    def forms(self):
        return [getattr(self, name) for name in dir(self) if name.startswith("with_")]

    def filtered(self, outer, depth):
        """FROM and WHERE, and the aliases."""
        source, own = self.source(outer, depth)
        where = f" WHERE {self.condition(own, outer, depth)}" if outer or self.random.random() < 0.5 else ""
        return f"FROM {source}{where}", own

    def input(self, outer, depth):
        return f"({self.rows(outer, depth - 1)})" if depth > 0 else self.pick("abc")

    def plain_input(self, outer):
        alias = self.alias()
        return f"(SELECT * FROM {self.pick('abc')} {alias} WHERE {self.condition([alias], outer, 0)})"

    def with_merged_keys(self, outer, depth):
        left, right, kind = self.alias(), self.alias(), self.pick(["", "LEFT", "RIGHT", "FULL", "FULL"])
        sides = f"{self.plain_input(outer)} {left} {{}} {self.input([], depth)} {right}"
        return self.pick(
            [
                f"SELECT x, {left}.x AS y, {right}.y AS z FROM {sides.format(f'{kind} JOIN')} USING (x)",
                f"SELECT x, y, {right}.z AS z FROM {sides.format(f'{kind} JOIN')} USING (y, x) WHERE x IS NOT NULL",
                f"SELECT * FROM {sides.format(f'NATURAL {kind} JOIN')}",
            ]
        )

    def with_repeated_columns(self, outer, depth):
        alias, name = self.alias(), self.pick("xyz")
        rows = f"SELECT {alias}.{name}, {name}, {self.column([alias])} FROM {self.plain_input(outer)} {alias}"
        return f"SELECT * FROM ({rows}) {self.alias()}(x, y, z)"

    def with_earlier_aliases(self, outer, depth):
        body, own = self.filtered(outer, depth)
        rows = f"SELECT {self.column(own)} + 1 AS m, m * {self.column(own)} AS n, coalesce(n, m) - m AS o {body}"
        return f"SELECT m AS x, n AS y, o AS z FROM ({rows}) {self.alias()}"

    def with_order_by_all(self, outer, depth):
        body, own = self.filtered(outer, depth)
        columns = ", ".join(f"{self.column(own)} AS {name}" for name in "xyz")
        return f"SELECT {columns} {body} ORDER BY ALL {self.pick(['ASC', 'DESC'])} NULLS LAST LIMIT {self.pick('135')}"

    def with_grouping_sets(self, outer, depth):
        body, own = self.filtered(outer, depth)
        x, y = f"{self.pick(own)}.x", self.pick([f"{own[0]}.y", f"{own[-1]}.z % 2"])
        sets = [
            f"ROLLUP ({x}, {y})",
            f"CUBE ({x}, {y})",
            f"{x}, ROLLUP ({y})",
            f"ROLLUP ({x}), CUBE ({y}, {x})",
            f"ROLLUP (({x}, {y}))",
            f"GROUPING SETS (({x}), ({y}), ({x}), ())",
        ]
        total = self.pick(["count(*)", f"sum({self.column(own)})", f"count(*) * 10 + grouping({x}, {y})"])
        # In a correlated subquery, DuckDB loses the grand total of no rows. `sql-tests/standard.slt` has that case.
        having = " HAVING count(*) > 0" if outer else ""
        return f"SELECT {x} AS x, {y} AS y, {total} AS z {body} GROUP BY {self.pick(sets)}{having}"

    def with_calls_that_print_alike(self, outer, depth):
        body, own = self.filtered(outer, depth)
        value, over = self.column(own), self.pick(["", " OVER ()"])
        pair = self.pick(
            [
                (f"sum(({value} + 1) * 2)", f"sum({value} + 1 * 2)"),
                (f"max({value} - 1 - 1)", f"max({value} - (1 - 1))"),
                (f"sum({value})", f"sum(CAST({value} AS SMALLINT))"),
            ]
        )
        return f"SELECT {pair[0]}{over} AS x, {pair[1]}{over} AS y, count(*){over} AS z {body}"

    def with_aggregates_in_comparisons(self, outer, depth):
        body, own = self.filtered(outer, 0)
        key, alias = self.column(own), self.alias()
        rows = f"(SELECT {self.column([alias])} FROM {self.plain_input(outer)} {alias})"
        comparison = self.pick(["IN", "NOT IN", "< ALL", ">= ANY", "<> ALL"])
        test = f"{self.pick(['min', 'count', 'max'])}({self.column(own)}) {comparison} {rows}"
        if self.random.random() < 0.5:
            return f"SELECT {key} AS x, count(*) AS y, 0 AS z {body} GROUP BY {key} HAVING {test}"
        return f"SELECT {key} AS x, count(*) AS y, CAST({test} AS INT) AS z {body} GROUP BY {key}"

    def with_named_windows(self, outer, depth):
        body, own = self.filtered(outer, depth)
        order = f"ORDER BY {self.column(own)} NULLS LAST"
        calls = f"rank() OVER (w {order}) AS y, sum({self.column(own)}) OVER v AS z"
        windows = f"w AS (PARTITION BY {self.column(own)}), v AS (w {order})"
        return f"SELECT {self.column(own)} AS x, {calls} {body} WINDOW {windows}"

    def with_pivot(self, outer, depth):
        call = self.pick(["sum(z)", "count(z)", "max(z + 1)"])
        pivot = f"PIVOT ({call} FOR y IN ({self.pick('012')} AS p, {self.pick('34')} AS q))"
        return f"SELECT x, p AS y, q AS z FROM (SELECT * FROM {self.input([], depth)} {self.alias()}) {pivot}"

    def with_unpivot(self, outer, depth):
        alias, nulls = self.alias(), self.pick(["", "INCLUDE NULLS", "EXCLUDE NULLS"])
        columns = ", ".join(f"CAST({name} AS BIGINT) AS {name}" for name in "xyz")
        rows = f"(SELECT {columns} FROM {self.input([], depth)} {alias}) UNPIVOT {nulls} (v FOR k IN (y, z))"
        return f"SELECT x, ascii(k) AS y, v AS z FROM {rows}"

    def with_ordinality(self, outer, depth):
        alias, list_ = self.alias(), self.alias()
        one, other = self.column([alias]), self.column([alias, *outer])
        rows = self.pick([f"unnest([{one}, {other}, 2])", f"generate_series(1, {one})"])
        source = f"{self.pick('abc')} {alias}, {rows} WITH ORDINALITY {list_}(v, n)"
        return f"SELECT {one} AS x, {list_}.v AS y, {list_}.n AS z FROM {source}"

    def with_patterns_and_intervals(self, outer, depth):
        body, own = self.filtered(outer, depth)
        text, count = f"CAST({self.column(own)} AS VARCHAR)", self.column(own)
        # DuckDB's patterns are regular expressions, which these are too.
        pattern = self.pick([f"'{self.pick(PATTERNS)}'", f"(CAST({self.column(own)} AS VARCHAR) || '|3')"])
        test = f"CAST({text} {self.pick(['', 'NOT '])}SIMILAR TO {pattern} AS INT)"
        count = f"CAST({count} AS BIGINT)"
        span = self.pick([f"INTERVAL '1 day' * {count}", f"{count} * INTERVAL '40 hours'", f"INTERVAL ({count}) MONTH"])
        day = f"CAST(date_part('doy', TIMESTAMP '2026-01-31 00:00:00' + {span}) AS INT)"
        return f"SELECT {self.column(own)} AS x, {test} AS y, {day} AS z {body}"

    def with_shared_query(self, outer, depth):
        name, left, right = self.alias(), self.alias(), self.alias()
        joined = f"{name} {left} JOIN {name} {right} ON {self.column([left])} = {self.column([right])}"
        columns = f"{self.column([left])} AS x, {self.column([right])} AS y, {self.column([left, right])} AS z"
        return f"WITH {name} AS {self.plain_input(outer)} SELECT {columns} FROM {joined}"

    def with_recursion(self, outer, depth):
        name, first, last, other = self.alias(), self.alias(), self.alias(), self.alias()
        start = f"CAST({first}.x AS BIGINT) AS x, {first}.y, CAST(0 AS BIGINT) AS z"
        step = self.pick(
            [
                f"{last}.x + 1, {last}.y, {last}.z + 1 FROM {name} {last}",
                f"{other}.y, {last}.y, {last}.z + 1 FROM {name} {last} JOIN c {other} ON {other}.x = {last}.x",
                f"(SELECT min(y) FROM b {other} WHERE {other}.y > {last}.x), {last}.y, {last}.z + 1 FROM {name} {last}",
            ]
        )
        rounds = f"SELECT {step} WHERE {last}.z < {self.pick(['2', '3', self.column(outer) if outer else '1'])}"
        rounds += f" AND {last}.z < 4"
        union = f"SELECT {start} FROM {self.plain_input(outer)} {first} {self.pick(['UNION', 'UNION ALL'])} {rounds}"
        return f"WITH RECURSIVE {name} AS ({union}) SELECT * FROM {name}"

    def with_subquery_in_on(self, outer, depth):
        left, right, kind = self.alias(), self.alias(), self.pick(["", "", "LEFT", "RIGHT", "FULL"])
        inner = self.alias()
        rows = f"FROM b {inner} WHERE {self.condition([inner], [left], 0)} AND {self.condition([inner], [right], 0)}"
        test = self.pick([f"EXISTS (SELECT 1 {rows})", f"{self.column([left])} NOT IN (SELECT {inner}.z {rows})"])
        joined = f"a {left} {kind} JOIN c {right} ON {self.column([left])} = {self.column([right])} AND {test}"
        return f"SELECT {left}.x AS x, {right}.y AS y, {self.column([left, right])} AS z FROM {joined}"

    def top_query(self):
        """A third are about correlation, and the others start with one of the forms."""
        if self.random.random() < 0.33:
            return self.query()
        self.aliases = 0
        rows = self.pick(self.forms())([], self.pick([0, 0, 1]))
        return f"SELECT CAST(x AS BIGINT), CAST(y AS BIGINT), CAST(z AS BIGINT) FROM ({rows}) result"

    def write(self, table):
        self.aliases = 0
        columns = "CAST(x AS INT) AS x, CAST(min(y) AS BIGINT) AS y, CAST(max(z) AS INT) AS z"
        changes = f"WITH w AS (SELECT {columns} FROM ({self.rows([], 0)}) u GROUP BY x)"
        return self.pick(
            [
                f"{changes} INSERT INTO {table} SELECT * FROM w",
                f"{changes} MERGE INTO {table} t USING w ON t.x = w.x WHEN MATCHED THEN UPDATE SET y = w.y "
                "WHEN NOT MATCHED THEN INSERT VALUES (w.x, w.y, w.z)",
                f"{changes} DELETE FROM {table} t WHERE t.y < (SELECT max(w.y) FROM w WHERE w.x < t.x)",
                f"{changes} UPDATE {table} t SET z = (SELECT count(*) FROM w WHERE w.x >= t.x) "
                "WHERE y IN (SELECT y FROM w)",
            ]
        )
