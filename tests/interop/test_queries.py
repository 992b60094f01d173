"""Random joins, subqueries and changes give DuckDB's rows, in its order."""

import os
import subprocess

import duckdb
import pytest

from queries import Generator

SEED, COUNT = int(os.environ.get("NUNATAK_SEED", "0")), int(os.environ.get("NUNATAK_QUERIES", "120"))
TARGETS = [
    "TBLPROPERTIES ('format-version' = '3')",
    "PARTITIONED BY (s) TBLPROPERTIES ('write.delete.mode' = 'copy-on-write', 'write.update.mode' = 'copy-on-write', "
    "'write.merge.mode' = 'copy-on-write')",
    "USING delta",
]


def records(generator, duck):
    def statement(text, ours=None):
        duck.execute(text)
        return f"statement ok\n{ours or text}\n"

    def query(text, is_ordered=False):
        rows = [["NULL" if value is None else str(value) for value in row] for row in duck.sql(text).fetchall()]
        head, rows = ("query IIIT", rows) if is_ordered else ("query IIIT rowsort", sorted(rows))
        return "".join(f"{line}\n" for line in [head, text, "----", *map(" ".join, rows)])

    yield from map(statement, generator.tables())
    for _ in range(COUNT // 2):
        yield query(generator.query())
        yield query(generator.ordered_query(), is_ordered=True)
    for number in range(COUNT // 4):
        create = f"CREATE TABLE d{number} {{}} AS SELECT * FROM a"
        yield statement(create.format(""), create.format(TARGETS[number % len(TARGETS)]))
        yield statement(generator.change(f"d{number}"))
        yield query(f"SELECT * FROM d{number}")


@pytest.mark.parametrize("way", ["hashing", "sorting", "executors"])
def test_random_statements(request, tmp_path, way):
    options = ["--cluster", request.getfixturevalue("cluster").url] if way == "executors" else []
    setting = f"statement ok\nSET datafusion.optimizer.prefer_hash_join = {way != 'sorting'}\n"
    # On several threads DuckDB now and then loses the rows of a join with a subquery that has a LIMIT.
    with duckdb.connect(config={"threads": 1}) as duck:
        (tmp_path / "random.slt").write_text("\n".join([setting, *records(Generator(f"{way} {SEED}"), duck)]))
    command = [os.environ["NUNATAK"], "test", *options, tmp_path / "random.slt"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
