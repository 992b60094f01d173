"""In the Spark dialect, random queries give Spark's types and Spark's rows, unless DuckDB or SQLite shows it wrong."""

import os
import re
import sqlite3
from collections import Counter
from contextlib import closing

import duckdb
import pytest

import queries
import standard_sql
from edge_values.shell import Failure
from spark_dialect import expressions
from spark_dialect.differences import as_numbers
from spark_dialect.sessions import Mode, Nunatak, Spark, select_list
from spark_dialect.values import DAYLIGHT_ZONE

SEED, COUNT = int(os.environ.get("NUNATAK_SEED", "0")), int(os.environ.get("NUNATAK_QUERIES", "120"))
QUERIES_PER_TEST = 250


def parsed(statements):
    """The types and the rows of the tables that some CREATE TABLE and INSERT statements make."""
    tables = {}
    for statement in statements:
        name, lists = statement.split()[2], [text.split(", ") for text in re.findall(r"\((.*?)\)", statement)]
        if statement.startswith("CREATE"):
            tables[name] = (dict(column.replace("VARCHAR", "STRING").split() for column in lists[0]), [])
        else:
            tables[name][1].extend(lists)
    return tables


class Joins(queries.Generator):
    width = 4

    def contents(self):
        return parsed(self.tables())

    def direction(self):
        return self.pick("", "DESC", super().direction())

    def case(self):
        query = re.sub(r"unnest\(\[(.*?)\]\)", r"explode(array(\1))", self.query())
        return query, self.pick("", self.order), Mode()


class Standard(standard_sql.Generator):
    width = 3

    def contents(self):
        self.creations = list(self.tables())
        return parsed(self.creations)

    def rows_of(self, peer, query):
        with closing(peer):
            for statement in self.creations:
                peer.execute(statement)
            return peer.execute(query).fetchall()

    def is_standard_answer(self, query, ours):
        """Spark gets some correlated subqueries with a LIMIT wrong, and NOT IN within the condition of a join."""
        try:
            rows = self.rows_of(duckdb.connect(config={"threads": 1}), query)
        except duckdb.NotImplementedException:
            rows = self.rows_of(sqlite3.connect(":memory:"), query)
        # In a select list, Spark's IN is false where the standard's is NULL.
        answers = [rows, [(p, q, r or 0) for p, q, r in rows]] if " IN (SELECT" in query else [rows]
        texts = [[["bigint NULL" if v is None else f"bigint ={v}" for v in row] for row in own] for own in answers]
        return sorted(ours) in map(sorted, texts)

    def forms(self):
        """Spark lacks the syntax of the others."""
        lacking = [self.with_ordinality, self.with_patterns_and_intervals, self.with_named_windows]
        return [form for form in super().forms() if form not in lacking]

    def case(self):
        return self.top_query(), "", Mode()


class Typed(expressions.Generator):
    width = 3

    def contents(self):
        return self.tables()

    def case(self):
        return self.query(), "", Mode(self.random.random() < 0.7, DAYLIGHT_ZONE)


# Each with its share of the queries.
GENERATORS = {"joins": (Joins, 0.2), "standard": (Standard, 0.2), "typed": (Typed, 0.6)}
BATCHES = {
    f"{name}-{start}": (kind, min(QUERIES_PER_TEST, round(COUNT * share) - start))
    for name, (kind, share) in GENERATORS.items()
    for start in range(0, round(COUNT * share), QUERIES_PER_TEST)
}


@pytest.fixture
def judge(tmp_path):
    """One for each batch, since one Spark ran out of memory on a long run of joins."""
    with closing(Spark(tmp_path)) as spark:
        yield spark


def inline_table(types, rows):
    def row(values):
        return ", ".join(f"CAST({value} AS {name})" for value, name in zip(values, types.values(), strict=True))

    listed = "), (".join(map(row, rows or [["NULL"] * len(types)]))
    return f"VALUES ({listed}) AS v({', '.join(types)})" + ("" if rows else " WHERE false")


def printing(query, order, width):
    """Both engines print with a cast, which test_spark_values.py checks."""
    names = [f"r{at + 1}" for at in range(width)]
    # Without `substr`, Spark's optimizer merges a `concat` of arrays into the `||`, and prints the arrays one by one.
    items = [f"typeof({name}) || ' ' || coalesce('=' || substr(CAST({name} AS STRING), 1), 'NULL')" for name in names]
    order = re.sub(r"(\d)", r"r\1", order)
    return f"SELECT {select_list(items)} FROM ({query}) AS printed({', '.join(names)}){order}"


def comparable(rows, is_ordered):
    def value(text):
        name, has_value, printed = text.partition(" =")
        # Of two zeros that are equal, either may stand for both in a group.
        return name + has_value + as_numbers(name, "0.0" if printed == "-0.0" else printed)

    rows = [tuple(map(value, row)) for row in rows]
    return rows if is_ordered else sorted(rows)


def difference(expected, ours, is_ordered):
    if isinstance(ours, Failure):
        return f"we fail: {ours.message[:400]}"
    expected, ours = comparable(expected, is_ordered), comparable(ours, is_ordered)
    if expected == ours:
        return None
    only_spark, only_ours = (
        list((Counter(one) - Counter(other)).elements()) for one, other in [(expected, ours), (ours, expected)]
    )
    if not only_spark and not only_ours:
        return "the rows are in another order"
    return f"of {len(expected)} rows only Spark has {only_spark[:3]}\nof {len(ours)} rows only we have {only_ours[:3]}"


@pytest.mark.parametrize("batch", BATCHES)
def test_random_queries(judge, tmp_path, batch):
    kind, count = BATCHES[batch]
    generator, faults, compared, with_rows, left_out = kind(f"{SEED} {batch}"), [], 0, 0, []
    overruled = []
    sources = {name: inline_table(*table) for name, table in generator.contents().items()}
    creations = [f"CREATE TABLE {name} AS SELECT * FROM {source}" for name, source in sources.items()]
    (tmp_path / "tables.sql").write_text("".join(f"{statement};\n" for statement in creations))
    with closing(Nunatak(tmp_path / "warehouse")) as nunatak:
        for (name, source), creation in zip(sources.items(), creations, strict=True):
            # One partition needs no shuffle, so that a whole query is one task.
            judge.must(f"CREATE OR REPLACE TEMPORARY VIEW {name} AS SELECT /*+ COALESCE(1) */ * FROM {source}")
            nunatak.must(creation)
        while compared < count:
            query, order, mode = generator.case()
            statement = printing(query, order, kind.width)
            expected = judge.ask(statement, mode)
            if isinstance(expected, Failure):
                left_out.append(expected)
                assert len(left_out) < 20 + 2 * count, f"Spark takes too few of the queries: {left_out[-5:]}"
                continue
            compared, with_rows = compared + 1, with_rows + bool(expected)
            nunatak.must(f"SET datafusion.execution.target_partitions = {1 + compared % 3}")
            ours = nunatak.ask(statement, mode)
            if fault := difference(expected, ours, bool(order)):
                can_appeal = kind is Standard and not isinstance(ours, Failure) and len(overruled) <= count // 50
                found = overruled if can_appeal and generator.is_standard_answer(query, ours) else faults
                found.append(f"{query}{order and ', then' + order}{mode}\n{fault}")
    if faults:
        heading = f"With seed {SEED}, {len(faults)} of {count} differ. The tables are in {tmp_path / 'tables.sql'}."
        pytest.fail("\n\n".join([heading, *sorted(faults, key=len)]), pytrace=False)
    assert with_rows >= count // 4
