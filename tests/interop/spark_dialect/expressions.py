"""Makes random queries whose expressions mix types, and so lean on Spark's implicit casts."""

import itertools
import random
import re

# The values are small, so that few queries fail, and the doubles are sums of powers of two, so that they add exactly.
COLUMNS = {
    "i": ("INT", [0, 1, -1, 2, 3, 7, -15, 100]),
    "l": ("BIGINT", [0, 1, -2, 3, 10, 3000000000]),
    "m": ("DECIMAL(9,2)", [0, 1, 2.5, -1.55, 0.01, 1234.56]),
    "w": ("DECIMAL(38,10)", [0, 1, -0.5, 3.1415926535, 1000000.0000000001]),
    "f": ("DOUBLE", [0, 1, 0.5, -2.5, 0.125, 1024]),
    "n": ("STRING", ["'0'", "'1'", "'2'", "'-3'", "'10'", "'007'"]),
    "s": ("STRING", ["''", "'a'", "'B'", "'ab c'", "'é本'", "'10'"]),
    "b": ("BOOLEAN", ["true", "false"]),
    "d": ("DATE", ["'1969-12-31'", "'2023-02-28'", "'2024-01-31'", "'2024-02-29'", "'2024-03-10'", "'2024-11-03'"]),
    "t": ("TIMESTAMP", ["'2024-01-31 00:00:00Z'", "'2024-03-10 09:30:00Z'", "'2024-11-03 08:30:00.5Z'"]),
    "c": ("TIMESTAMP_NTZ", ["'2024-02-29 00:00:00'", "'2024-03-10 02:30:00'", "'1969-12-31 23:59:59.999999'"]),
    "a": ("ARRAY<INT>", ["array()", "array(1)", "array(3, 1, 2)", "array(2, NULL, 2)"]),
}
SIZES = {"p": 16, "q": 7}
COMPARISONS = ["=", "<>", "<", "<=", ">", ">=", "<=>"]
DEPTH = 3
HOLE = re.compile(r"@(?P<column>\w)|<(?P<hole>[^<>]+)>")


class Generator:
    """Each kind of expression is a method, which takes how much deeper it may go."""

    def __init__(self, seed):
        self.random, self.names = random.Random(seed), itertools.count()
        # The aliases of the tables, and the integers that lambdas and LATERAL VIEW have named.
        self.aliases, self.variables = [], []

    def tables(self):
        def value(choices):
            return "NULL" if self.random.random() < 0.15 else str(self.random.choice(choices))

        types = {name: type_name for name, (type_name, _) in COLUMNS.items()}
        return {
            name: (types, [[value(choices) for _, choices in COLUMNS.values()] for _ in range(size)])
            for name, size in SIZES.items()
        }

    def expand(self, depth, leaves, branches):
        """Chooses a pattern, and fills in each `<kind>` in it. `<a;b>` is a choice, and `@i` is a column."""
        pattern = self.random.choice(leaves if depth <= 0 or self.random.random() < 0.2 else branches)
        return self.fill(pattern, depth - 1)

    def fill(self, pattern, depth):
        def part(found):
            if found["column"]:
                return f"{self.random.choice(self.aliases)}.{found['column']}"
            return (
                self.random.choice(found["hole"].split(";"))
                if ";" in found["hole"]
                else getattr(self, found["hole"])(depth)
            )

        return HOLE.sub(part, pattern)

    def compare(self, _):
        return self.random.choice(COMPARISONS)

    def direction(self, _):
        return self.random.choice(["", "", " ASC", " DESC", " DESC", " NULLS LAST", " DESC NULLS FIRST"])

    def small(self, depth):
        """An INT that is fit to be an index or a count."""
        return self.expand(
            depth,
            ["@i", "@i", "<0;1;2;-1;3>", *self.variables * 3],
            [
                "(<small> <+;-> <small>)",
                "(<small> % 3)",
                "length(<text>)",
                "<month;day;dayofweek;hour>(<time>)",
                "size(<array>)",
                "get(<array>, <small>)",
                "if(<test>, <small>, <small>)",
            ],
        )

    def exact(self, depth):
        return self.expand(
            depth,
            ["<small>", "@l", "@m", "@m", "@w", "<2;10;3L;2Y;1.5;0.10;100.0>"],
            [
                "(<exact> <+;-;*> <exact>)",
                "(<exact> <+;-;*> <exact>)",
                "(<small> <+;*> @n)",
                "(<exact> <%;div> nullif(<exact>, 0))",
                "(CAST(<exact> AS DECIMAL(<20,2;30,8>)) / nullif(<exact>, 0))",
                "<abs;ceil;floor;-;round>(<exact>)",
                "<round;bround>(<exact>, <1;-1;3>)",
                "<coalesce;greatest;least;nullif>(<exact>, <exact>)",
                "CASE WHEN <test> THEN <exact> ELSE <exact> END",
                "try_cast(<number> AS <INT;BIGINT;DECIMAL(12,3)>)",
                "datediff(<time>, <time>)",
                "<folded>",
                "<small>",
            ],
        )

    def number(self, depth):
        return self.expand(
            depth,
            ["<exact>", "<exact>", "@f", "<0.5D;2F;1e1>"],
            [
                "<exact>",
                "(<number> <+;-;*> <number>)",
                "(<number> <+;-;*> <number>)",
                "(<number> / nullif(<number>, 0))",
                "(<number> / <2;3;0.7;4L>)",
                "try_divide(<number>, <number>)",
                "(<number> <+;-;*> @n)",
                "<coalesce;greatest;nvl>(<number>, <number>)",
                "CASE WHEN <test> THEN <number> WHEN <test> THEN <number> END",
                "CASE <small> WHEN <exact> THEN <number> ELSE <NULL;0;1.0> END",
                "<round;floor;abs>(<number>)",
                "months_between(<time>, <time>)",
            ],
        )

    def text(self, depth):
        return self.expand(
            depth,
            ["@s", "@s", "@n", "<'a';'';'1'>"],
            [
                "(<text> || <plain>)",
                "concat_ws('-', <text>, <text>)",
                "<upper;lower;trim;reverse>(<text>)",
                "substr(<text>, <small>, <1;2>)",
                "CAST(<plain> AS STRING)",
                "<coalesce;greatest;nullif>(<text>, <text>)",
                "CASE WHEN <test> THEN <text> ELSE <text> END",
                "date_format(<time>, 'yyyy-MM-dd HH')",
                "array_join(<array>, ',')",
            ],
        )

    def time(self, depth):
        return self.expand(
            depth,
            ["@d", "@d", "@t", "@c", "<DATE '2024-02-29';TIMESTAMP '2024-03-10 01:00:00'>"],
            [
                "(<time> <+;-> INTERVAL <1 DAY;1 MONTH;-2 YEARS;90 MINUTES;24 HOURS>)",
                "(@d <+;-> <small>)",
                "(<time> + (<time> - <time>))",
                "<date_add;add_months>(<time>, <small>)",
                "<last_day;to_date>(<time>)",
                "date_trunc(<'month';'day';'hour';'week'>, <time>)",
                "CAST(<time> AS <DATE;TIMESTAMP;TIMESTAMP_NTZ>)",
                "<coalesce;greatest;least>(<time>, <time>)",
                "CASE WHEN <test> THEN <time> ELSE <time> END",
            ],
        )

    def test(self, depth):
        return self.expand(
            depth,
            ["@b", "(<exact> <compare> <exact>)", "(<small> <compare> <small>)"],
            [
                "(<number> <compare> <number>)",
                "(<number> <compare> @n)",
                "(<text> <compare> <text>)",
                "(<time> <compare> <time>)",
                "(<time> <compare> '2024-<02-29;03-10;11-03 01:30:00>')",
                "(<number> BETWEEN <number> AND <number>)",
                "(<exact> <IN;NOT IN> (1, <2.5;'2';NULL;3L>, <exact>))",
                "(<plain> IS <NULL;NOT NULL>)",
                "(<test> <AND;OR> <test>)",
                "(NOT <test>)",
                "(<text> LIKE <'a%';'%1%';'_'>)",
                "array_contains(<array>, <small>)",
                "<exists;forall>(<array>, <predicate>)",
            ],
        )

    def array(self, depth):
        return self.expand(
            depth,
            ["@a", "@a", "array(<small>, <small>)"],
            [
                "transform(<array>, <mapping>)",
                "filter(<array>, <predicate>)",
                "<concat;array_union;array_except>(<array>, <array>)",
                "<sort_array;array_distinct;reverse>(<array>)",
                "sequence(1, <small> % 4)",
                "if(<test>, <array>, <array>)",
            ],
        )

    def with_variable(self, pattern, depth):
        name = f"v{next(self.names)}"
        self.variables.append(name)
        text = self.fill(pattern.replace("?", name), depth)
        self.variables.pop()
        return text

    def mapping(self, depth):
        return self.with_variable("? -> ? <+;-> <small>", depth)

    def predicate(self, depth):
        return self.with_variable("? -> (? <compare> <exact>) <AND;OR> <test>", depth)

    def folded(self, depth):
        step = self.with_variable("(sum_?, ?) -> sum_? + nvl(<small>, 1)", depth)
        return f"aggregate({self.array(depth)}, 0L, {step})"

    def kind(self):
        return self.random.choice(["exact", "exact", "number", "number", "text", "time", "test"])

    def plain(self, depth):
        return getattr(self, self.kind())(depth)

    def anything(self, depth):
        patterns = [*["<plain>"] * 8, "<array>", "(<time> - <time>)", "struct(<plain> AS x, <small> AS y)"]
        return self.fill(self.random.choice(patterns), depth)

    def total(self, depth):
        """A sum of doubles that are not exact would depend on the order of the rows."""
        patterns = [
            "<sum;avg>(<exact>)",
            "<sum;avg>(<exact>)",
            "<sum;avg>(<DISTINCT ;>@m)",
            "<sum;avg>(@f)",
            "sum(@n)",
            "<min;max;count>(<plain>)",
            "count(DISTINCT <plain>)",
            "(sum(<exact>) / count(*))",
            "max(<number>) FILTER (WHERE <test>)",
            "sort_array(collect_list(<exact>))",
        ]
        return self.fill(self.random.choice(patterns), depth)

    def rows(self):
        self.aliases, self.variables, text = ["p"], [], "FROM p"
        if self.random.random() < 0.25:
            kind = self.random.choice(["exact", "number", "time", "text"])
            left, self.aliases = getattr(self, kind)(1), ["q"]
            text += self.fill(f" <;LEFT ;RIGHT ;FULL >JOIN q ON {{}} = <{kind}>", 1).format(left)
            self.aliases = ["p", "q"]
        for _ in range(self.random.choice([0, 0, 0, 1, 1, 2])):
            name = f"v{next(self.names)}"
            is_numbered = self.random.random() < 0.3
            call, names = ("posexplode", [f"{name}_at", name]) if is_numbered else ("explode", [name])
            text += self.fill(f" LATERAL VIEW <;OUTER >{call}(<array>) of_{name} AS {', '.join(names)}", 1)
            self.variables += names
        return text + (f" WHERE {self.test(2)}" if self.random.random() < 0.4 else "")

    def query(self):
        """A query with three columns."""
        rows = self.rows()
        order = "ORDER BY " + ", ".join(f"{at}{self.direction(0)}" for at in self.random.sample("123", 3))
        patterns = [
            (DEPTH, "SELECT <anything>, <anything>, <anything> {rows}"),
            (DEPTH, "SELECT <anything>, <anything>, <anything> {rows}"),
            (2, "SELECT <plain>, <plain>, <plain> {rows} {order} LIMIT <1;3;6>"),
            (1, "SELECT DISTINCT <plain>, <plain>, <test> {rows}"),
            (2, "SELECT <plain> AS k, <total>, <total> {rows} GROUP BY <1;k;ALL>"),
            (1, "SELECT <total>, <total>, <total> {rows}"),
            (1, "SELECT @i AS k, <total>, count(*) {rows} GROUP BY k HAVING sum(<exact>) <compare> <1;'2';2.5>"),
            (1, "SELECT p.b, grouping_id() + grouping(p.b), <total> {rows} GROUP BY <CUBE;ROLLUP>(p.b, p.n)"),
            (
                1,
                "SELECT <plain>, <rank;dense_rank>() OVER (ORDER BY <plain><direction>), "
                "<sum;avg;max>(<exact>) OVER (PARTITION BY <test> ORDER BY <plain><direction>) {rows}",
            ),
            (
                1,
                "SELECT <exact>, <time>, <number> {rows} <UNION;UNION ALL;EXCEPT;INTERSECT;EXCEPT ALL> "
                "SELECT <exact>, <time>, <number> {rows}",
            ),
        ]
        depth, pattern = self.random.choice(patterns)
        return self.fill(pattern, depth).format(rows=rows, order=order)
