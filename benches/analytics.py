"""First and repeated runs of suites of queries, beside DuckDB. Usage, for its part: analytics.py SCALE PEER"""

import json
import sys
import time
from dataclasses import dataclass

import answers
import data
import tools
from layout import Layout
from shell import Shell
from solo import WrongAnswerError

REPEATS = 3
# Each peer's Python environment. The first reads the Iceberg tables, and the second only their Parquet files.
PEERS = ("main", "duckdb2")
# Engines differ in the scale of a quotient of decimals, and TPC-DS then rounds or compares those.
TOLERANCE = answers.Tolerance(relative=1e-4, absolute=0.011)

_BY_USER = "PARTITION BY user_id ORDER BY seen, id"
WINDOWS = {
    "deduplication": (
        "SELECT count(*), sum(amount), max(page) FROM (SELECT amount, page,"
        " row_number() OVER (PARTITION BY user_id ORDER BY seen DESC, id) AS n FROM events) WHERE n = 1"
    ),
    "sessions": (
        "SELECT count(*), max(views) FROM (SELECT user_id, visit, count(*) AS views FROM ("
        f" SELECT user_id, sum(is_new) OVER ({_BY_USER} ROWS UNBOUNDED PRECEDING) AS visit FROM ("
        f"  SELECT id, user_id, seen, CASE WHEN lag(seen) OVER ({_BY_USER}) > seen - INTERVAL '30 minutes'"
        "   THEN 0 ELSE 1 END AS is_new FROM events)) GROUP BY user_id, visit)"
    ),
    "running sums": (
        "SELECT max(total), sum(total) FROM (SELECT"
        " sum(amount) OVER (PARTITION BY page ORDER BY seen, id ROWS UNBOUNDED PRECEDING) AS total FROM events)"
    ),
}


@dataclass(frozen=True)
class Suite:
    label: str
    namespace: str
    queries: dict[str, str]
    first_target: float
    again_target: float | None = None


def suites(layout: Layout) -> list[Suite]:
    windows = [
        Suite(f"{name.capitalize()} over {data.events(layout):,} rows", "web", {name: query}, 0.9)
        for name, query in WINDOWS.items()
    ]
    return [
        Suite("The 99 TPC-DS queries", "tpcds", json.loads(layout.tpcds_queries.read_text()), 0.8, 0.5),
        Suite("The 22 TPC-H queries", "db", json.loads(layout.queries.read_text()), 0.7, 0.45),
        *windows,
    ]


def measure(shell: Shell, layout: Layout) -> dict[str, float]:
    """A figure's name is its engine, `first` or `again`, its namespace and its query."""
    data.prepare_analytics(layout)
    runs = {}
    for peer in PEERS:
        if tools.run_script(peer, "analytics.py", layout, peer):
            raise SystemExit("analytics.py failed")
        runs[peer] = json.loads((layout.scratch / "peer.json").read_text())
    runs["nunatak"] = {}
    for suite in suites(layout):
        setup = [f"ATTACH '{layout.lake}' AS lake (TYPE hadoop)", f"USE lake.{suite.namespace}"]
        for name, query in suite.queries.items():
            key, transcript = f"{suite.namespace} {name}", shell.run([*setup, *[query] * REPEATS])
            runs["nunatak"][key] = {"seconds": transcript.seconds[len(setup) :]}
            for rows in (transcript.results[0], transcript.results[-1]):
                found = answers.normalised(row.values() for row in rows)
                if problem := answers.difference(found, runs[PEERS[0]][key]["rows"], TOLERANCE):
                    raise WrongAnswerError(f"{key}: {problem}")
    figures: dict[str, float] = {}
    for engine, queries in runs.items():
        for key, run in queries.items():
            first, *later = run["seconds"]
            figures |= {f"{engine} first {key}": first, f"{engine} again {key}": min(later)}
    return figures


def time_peer(layout: Layout, peer: str) -> None:
    from engine_duckdb import ICEBERG_EXTENSIONS, connect

    reads_tables, runs = peer == PEERS[0], {}
    for suite in suites(layout):
        with connect(*(ICEBERG_EXTENSIONS if reads_tables else ())) as db:
            for table in (layout.lake / suite.namespace).iterdir():
                source = f"iceberg_scan('{table}')" if reads_tables else f"'{table}/data/*.parquet'"
                if any(table.name in query for query in suite.queries.values()):
                    db.execute(f"CREATE VIEW {table.name} AS FROM {source}")
            for name, query in suite.queries.items():
                seconds = []
                for _ in range(REPEATS):
                    start = time.perf_counter()
                    rows = db.execute(query).fetchall()
                    seconds.append(time.perf_counter() - start)
                runs[f"{suite.namespace} {name}"] = {"seconds": seconds, "rows": answers.normalised(rows)}
    (layout.scratch / "peer.json").write_text(json.dumps(runs))


if __name__ == "__main__":
    time_peer(Layout(float(sys.argv[1])), sys.argv[2])
