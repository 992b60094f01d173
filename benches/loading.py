"""Loads one large CSV file and one JSON file into a table, beside DuckDB. Usage, for its part: loading.py SCALE"""

import json
import os
import sys
from contextlib import closing
from pathlib import Path

import answers
import data
import tools
from layout import Layout, remove
from shell import Shell
from solo import WrongAnswerError

# The rows of lineitem that make about 1 GB in each format, for each unit of the scale.
ROWS = {"csv": 7_900_000, "json": 2_700_000}
REPEATS = 2
# Nunatak drops the spaces round a value that has no quotes.
TOTALS = "SELECT count(*), sum(l_orderkey), sum(l_linenumber), max(l_shipdate), sum(length(trim(l_comment))) FROM {}"


def _file(layout: Layout, kind: str) -> Path:
    return layout.scratch / f"lineitem.{kind}"


def measure(shell: Shell, layout: Layout) -> dict[str, float]:
    data.prepare_comparison(layout)
    if tools.run_script("main", "loading.py", layout):
        raise SystemExit("loading.py failed")
    figures = {}
    for kind, (peers_seconds, expected) in json.loads((layout.scratch / "peer.json").read_text()).items():
        os.sync()
        load = f"CREATE OR REPLACE TABLE loaded AS SELECT * FROM '{_file(layout, kind)}'"
        transcript = shell.run([*[load] * REPEATS, TOTALS.format("loaded")])
        if problem := answers.difference(answers.normalised(map(dict.values, transcript.results[-1])), expected):
            raise WrongAnswerError(f"{kind}: {problem}")
        figures[f"bytes {kind}"] = float(_file(layout, kind).stat().st_size)
        figures |= {f"nunatak {kind}": min(transcript.seconds[:REPEATS]), f"duckdb {kind}": peers_seconds}
    return figures


def time_duckdb(layout: Layout) -> None:
    from engine_duckdb import DuckDb

    runs = {}
    with closing(DuckDb(layout)) as engine:
        for kind, rows in ROWS.items():
            file, tables = _file(layout, kind), [f"{kind}_{turn}" for turn in range(REPEATS)]
            engine.db.execute(f"COPY (FROM raw UNION ALL FROM raw LIMIT {round(rows * layout.scale)}) TO '{file}'")
            os.sync()
            loads = engine.run([f"{engine.create(table)} AS SELECT * FROM '{file}'" for table in tables])
            runs[kind] = min(load.seconds for load in loads), next(engine.run([TOTALS.format(f"'{file}'")])).rows
    remove(engine.warehouse)
    (layout.scratch / "peer.json").write_text(json.dumps(runs))


if __name__ == "__main__":
    time_duckdb(Layout(float(sys.argv[1])))
