"""Random standard SQL gives DuckDB's rows. Where the two differ, SQLite decides."""

import contextlib
import itertools
import os
import re
import sqlite3
import subprocess

import duckdb
import pytest

from standard_sql import Generator

SEED, COUNT = int(os.environ.get("NUNATAK_SEED", "0")), int(os.environ.get("NUNATAK_QUERIES", "120"))
QUERIES_PER_FILE = 200


def printed(rows):
    return sorted(" ".join("NULL" if value is None else str(value) for value in row) for row in rows)


class Batch:
    """Some tables, and queries on them with DuckDB's answers."""

    def __init__(self, seed, count):
        generator = Generator(seed)
        self.tables, self.answers = list(generator.tables()), []
        self.records = [f"statement ok\n{statement}" for statement in self.tables]
        with self.duck() as duck:
            for attempt in itertools.takewhile(lambda _: len(self.answers) < count, itertools.count(1)):
                if attempt % 25 == 0:
                    table = f"d{attempt}"
                    self.add(
                        duck,
                        f"SELECT * FROM {table}",
                        f"CREATE TABLE {table} AS SELECT * FROM b",
                        generator.write(table),
                    )
                else:
                    self.add(duck, generator.top_query())

    def duck(self):
        # On several threads DuckDB now and then loses the rows of a join with a subquery that has a LIMIT.
        duck = duckdb.connect(config={"threads": 1})
        for statement in self.tables:
            duck.execute(statement)
        return duck

    def add(self, duck, query, *before):
        try:
            for statement in before:
                duck.execute(statement)
            rows = printed(duck.sql(query).fetchall())
        except (duckdb.ParserException, duckdb.CatalogException):
            raise
        except duckdb.Error:
            # It refuses some correlated outer joins, and fails inside on a few other queries.
            rows = self.sqlite(before, query)
        if rows is None:
            return
        self.records += [*(f"statement ok\n{statement}" for statement in before), f"query III rowsort\n{query}\n----"]
        self.answers.append((before, query, rows))

    def sqlite(self, before, query):
        """None if SQLite lacks the syntax."""
        with contextlib.closing(sqlite3.connect(":memory:")) as lite, contextlib.suppress(sqlite3.OperationalError):
            lite.executescript(";".join([*self.tables, *before]))
            return printed(lite.execute(query).fetchall())
        return None

    def second_opinion(self, before, query):
        """SQLite's answer. For the syntax that SQLite lacks, it is that of DuckDB without its optimizer."""
        if (rows := self.sqlite(before, query)) is not None:
            return rows
        with self.duck() as duck:
            duck.execute(";".join(["PRAGMA disable_optimizer", *before]))
            return printed(duck.sql(query).fetchall())

    def faults(self, completed):
        records = [record.strip().split("\n") for record in re.split("\n\n+", completed)]
        yield from ("\n".join(lines) for lines in records if lines[0].startswith("statement error"))
        queries = [lines for lines in records if lines[0].startswith("query")]
        assert len(queries) == len(self.answers)
        for (before, query, expected), lines in zip(self.answers, queries, strict=True):
            ours = sorted(lines[3:])
            if lines[0].startswith("query error"):
                yield "\n".join(lines)
            elif ours != expected and ours != self.second_opinion(before, query):
                yield "\n".join([*self.tables, *before, query, f"gave {ours}", f"and DuckDB {expected}"])


@pytest.mark.parametrize("start", range(0, COUNT, 10 * QUERIES_PER_FILE))
def test_random_standard_sql(tmp_path, start):
    end = min(COUNT, start + 10 * QUERIES_PER_FILE)
    batches = {}
    for first in range(start, end, QUERIES_PER_FILE):
        batch = batches[tmp_path / f"{first}.slt"] = Batch(f"{SEED} {first}", min(QUERIES_PER_FILE, end - first))
        (tmp_path / f"{first}.slt").write_text("\n\n".join(batch.records) + "\n")
    command = [os.environ["NUNATAK"], "test", "--complete", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=1200)
    assert result.returncode == 0, result.stdout + result.stderr
    faults = [fault for path, batch in batches.items() for fault in batch.faults(path.read_text())]
    assert not faults, "\n\n".join(faults)


def test_a_peer_answers_each_form():
    """Otherwise a form would be left out of the comparison in silence."""
    for form in Generator(0).forms():
        batch = Batch(0, 0)
        with batch.duck() as duck:
            for _ in range(10):
                batch.add(duck, form([], 0))
        assert len(batch.answers) > 6, form
