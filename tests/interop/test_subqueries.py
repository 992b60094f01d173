"""Random correlated subqueries give DuckDB's rows when they go through the binder."""

import os
import subprocess

import duckdb

from subqueries import Generator

SEED, COUNT = int(os.environ.get("NUNATAK_SEED", "0")), int(os.environ.get("NUNATAK_QUERIES", "120"))


def records(generator, duck):
    for statement in generator.tables():
        duck.execute(statement)
        yield f"statement ok\n{statement}\n"
    for _ in range(COUNT):
        query = generator.query()
        try:
            rows = duck.sql(query).fetchall()
        except duckdb.NotImplementedException:
            # It refuses some correlated outer joins.
            continue
        lines = sorted(["NULL" if value is None else str(value) for value in row] for row in rows)
        yield "".join(f"{line}\n" for line in ["query III rowsort", query, "----", *map(" ".join, lines)])


def test_random_subqueries(tmp_path):
    with duckdb.connect(config={"threads": 1}) as duck:
        written = list(records(Generator(SEED), duck))
    assert len(written) > COUNT * 0.8
    (tmp_path / "random.slt").write_text("\n".join(written))
    command = [os.environ["NUNATAK"], "test", tmp_path / "random.slt"]
    environment = os.environ | {"NUNATAK_BINDER": "1"}
    result = subprocess.run(command, capture_output=True, text=True, check=False, env=environment)
    assert result.returncode == 0, result.stdout + result.stderr
