"""Spark's dialect beside the default one, and its functions beside Sail's. Usage, for Sail's part: dialect.py SCALE"""

import json
import sys
import time
from pathlib import Path

import answers
import data
import tools
from layout import Layout
from shell import Shell
from solo import WrongAnswerError

DIALECTS = ("datafusion", "spark")
REPEATS = 3
# The time has no zone, since Sail cannot read one that is written as an offset.
EVENTS = """
SELECT to_json(named_struct('id', id, 'user', named_struct('name', concat('user', id % 9973), 'age', id % 90),
                            'tags', array('a', string(id % 7)), 'amount', id % 1000 / 8)) AS body,
       concat('10.0.', id % 251, '.', id % 241, ' GET /items/', id % 100003, '?ref=mail 200') AS line,
       sequence(id % 5, 6) AS steps,
       CAST(timestamp_seconds(1700000000 + id * 7) AS TIMESTAMP_NTZ) AS seen
FROM range({rows})"""
SCHEMA = "id BIGINT, user STRUCT<name: STRING, age: INT>, tags ARRAY<STRING>, amount DOUBLE"
QUERIES = {
    "from_json": (
        "SELECT sum(e.id), max(e.user.name), sum(size(e.tags)), max(e.amount)"
        f" FROM (SELECT from_json(body, '{SCHEMA}') AS e FROM events)"
    ),
    "get_json_object": "SELECT max(get_json_object(body, '$.user.name')) FROM events",
    "regexp_extract": "SELECT max(regexp_extract(line, '/items/([0-9]+)', 1)) FROM events",
    "explode": "SELECT count(*), sum(step) FROM events LATERAL VIEW explode(steps) AS step",
    "date_format": "SELECT max(date_format(seen, 'yyyy-MM-dd HH:mm')) FROM events",
}


def _events_file(layout: Layout) -> Path:
    return layout.scratch / "events.parquet"


def _events_view(layout: Layout) -> str:
    return f"CREATE TEMPORARY VIEW events AS SELECT * FROM parquet.`{_events_file(layout)}`"


def measure(shell: Shell, layout: Layout) -> dict[str, float]:
    return _tpch(shell, layout) | _functions(shell, layout)


def _tpch(shell: Shell, layout: Layout) -> dict[str, float]:
    """The dialects take turns, so that a slow spell of the machine falls on both."""
    data.prepare_comparison(layout)
    queries, expected = json.loads(layout.queries.read_text()), json.loads(layout.expected.read_text())
    setup = [f"ATTACH '{layout.lake}' AS lake (TYPE hadoop)", "USE lake.db"]
    figures = dict.fromkeys((f"{dialect} tpch" for dialect in DIALECTS), 0.0)
    for name, sql in queries.items():
        for dialect in DIALECTS:
            transcript = shell.run([*setup, *[sql] * REPEATS], ["--dialect", dialect])
            rows = answers.normalised(row.values() for row in transcript.results[0])
            if difference := answers.difference(rows, expected[name]):
                raise WrongAnswerError(f"{name} in the dialect {dialect}: {difference}")
            figures[f"{dialect} tpch"] += min(transcript.seconds[len(setup) :])
    return figures


def _functions(shell: Shell, layout: Layout) -> dict[str, float]:
    rows, options = data.events(layout), ["--dialect", "spark"]
    shell.run([f"COPY ({EVENTS.format(rows=rows)}) TO '{_events_file(layout)}'"], options)
    if tools.run_script("sail", "dialect.py", layout):
        raise SystemExit("dialect.py failed")
    figures = {"rows": float(rows)}
    for name, (seconds, sails_rows) in json.loads((layout.scratch / "sail.json").read_text()).items():
        transcript = shell.run([_events_view(layout), *[QUERIES[name]] * REPEATS], options)
        if difference := answers.difference(answers.normalised(map(dict.values, transcript.results[0])), sails_rows):
            raise WrongAnswerError(f"{name} differs from Sail's: {difference}")
        figures |= {f"nunatak {name}": min(transcript.seconds[1:]), f"sail {name}": seconds}
    return figures


def time_sail(layout: Layout) -> None:
    from pysail.spark import SparkConnectServer
    from pyspark.sql import SparkSession

    server = SparkConnectServer(ip="127.0.0.1")
    server.start()
    session = SparkSession.builder.remote(f"sc://127.0.0.1:{server.listening_address[1]}").getOrCreate()
    session.conf.set("spark.sql.session.timeZone", "UTC")
    session.read.parquet(str(_events_file(layout))).createOrReplaceTempView("events")

    def sample(sql: str) -> tuple[float, answers.Rows]:
        start = time.perf_counter()
        rows = session.sql(sql).collect()
        return time.perf_counter() - start, answers.normalised(rows)

    best = {name: min(sample(sql) for _ in range(REPEATS)) for name, sql in QUERIES.items()}
    (layout.scratch / "sail.json").write_text(json.dumps(best))
    session.stop()
    server.stop()


if __name__ == "__main__":
    time_sail(Layout(float(sys.argv[1])))
