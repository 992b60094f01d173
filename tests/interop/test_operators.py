"""Our joins, sorts, windows and aggregates give DuckDB's rows, in memory and when they spill."""

import os
import re
import subprocess

import duckdb
import pytest

import operators

SEED, COUNT = int(os.environ.get("NUNATAK_SEED", "0")), int(os.environ.get("NUNATAK_QUERIES", "60"))
# Small batches put many of their edges inside partitions and groups.
WAYS = {
    "in-memory": (["--threads", "2"], 1000),
    "one-thread": (["--threads", "1"], 8192),
    "spilling": (["--threads", "3", "--memory-limit", "4M"], 300),
}


def run(warehouse, way, statements):
    options, batch_size = WAYS[way]
    script = warehouse.parent / f"{way}.sql"
    settings = {"batch_size": batch_size, "skip_partial_aggregation_probe_rows_threshold": 2 * batch_size}
    settings = [f"SET datafusion.execution.{key} = {value}" for key, value in settings.items()]
    script.write_text(";\n".join([*settings, *statements]))
    command = [os.environ["NUNATAK"], warehouse, "--format", "csv", *options, "-f", script]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operators") / "warehouse"
    made = run(folder, "one-thread", operators.tables())
    assert made.returncode == 0, made.stderr
    return folder


@pytest.mark.parametrize("way", WAYS)
def test_random_queries(warehouse, way):
    generator = operators.Generator(f"{way} {SEED}")
    queries = [generator.query() for _ in range(COUNT)]
    with duckdb.connect(config={"threads": 1}) as duck:
        for statement in operators.tables():
            duck.execute(statement)
        expected = [",".join(map(str, duck.sql(query).fetchone())) for query in queries]
    result = run(warehouse, way, queries)
    ours = re.findall(r"^\d+,-?\d+,-?\d+$", result.stdout, re.MULTILINE)
    faults = [f"{query}\nDuckDB {a}, we {b}" for query, a, b in zip(queries, expected, ours, strict=False) if a != b]
    assert not faults, "\n\n".join(faults)
    assert result.returncode == 0, f"{queries[len(ours)]}\n{result.stderr}"
    assert len(ours) == COUNT


@pytest.mark.parametrize(
    ("node", "query"),
    [
        ("HashJoinExec", "SELECT max(x.pad), max(y.pad) FROM facts x JOIN facts y ON x.n = y.id"),
        ("AggregateExec: mode=Final", "SELECT count(DISTINCT pad) FROM facts"),
        ("SortExec", "SELECT max(pad), max(r) FROM (SELECT pad, rank() OVER (ORDER BY n) AS r FROM facts)"),
        ("WindowAggExec", "SELECT max(pad), max(r) FROM (SELECT pad, sum(n) OVER () AS r FROM facts)"),
    ],
)
def test_the_limit_makes_these_tables_spill(warehouse, node, query):
    plan = run(warehouse, "spilling", [f"EXPLAIN ANALYZE {query}"])
    assert re.search(rf"{node}.*spill_count=[1-9]", plan.stdout), plan.stdout + plan.stderr


def test_a_window_that_needs_the_size_of_its_partition_holds_none_of_its_values(tmp_path):
    """The results alone would take several times the limit."""
    whole = "OVER (ORDER BY v ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)"
    query = (
        "SELECT sum(a) AS a, sum(round(b * 1999999))::BIGINT AS b, sum(round(c * 2000000))::BIGINT AS c,"
        " min(d) AS d, max(e) AS e FROM (SELECT ntile(7) OVER w AS a, percent_rank() OVER w AS b,"
        f" cume_dist() OVER w AS c, last_value(v) {whole} AS d, nth_value(v, 1500) IGNORE NULLS {whole} AS e"
        " FROM (SELECT value % 2000 AS v FROM range(2000000)) WINDOW w AS (ORDER BY v))"
    )
    with duckdb.connect() as duck:
        theirs = query.replace("value %", "range %").replace("1500) IGNORE NULLS", "1500 IGNORE NULLS)")
        expected = ",".join(map(str, duck.sql(theirs).fetchone()))
    options = ["--threads", "2", "--memory-limit", "16M", "--format", "csv"]
    command = [os.environ["NUNATAK"], tmp_path, *options, "-c", query]
    result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)
    assert result.stdout.split()[1:] == [expected], result.stderr


def test_groups_that_differ_only_in_where_their_nulls_are_can_be_spilled_apart(tmp_path):
    """Each group fits in memory, and the two together do not."""
    keys = "CASE WHEN value % 2 = 0 THEN 1 END, CASE WHEN value % 2 = 1 THEN 1 END"
    lengths = f"SELECT length(string_agg(repeat('x', 100 + value * 0), '')) AS n FROM range(70000) GROUP BY {keys}"
    options = ["--threads", "1", "--memory-limit", "8M", "--format", "csv"]
    command = [os.environ["NUNATAK"], tmp_path, *options, "-c", lengths]
    result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)
    assert result.stdout.split() == ["n", "3500000", "3500000"], result.stderr
