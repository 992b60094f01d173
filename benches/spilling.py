"""The TPC-H queries at ten times the scale, with a memory limit and without."""

import json

import answers
import data
from layout import Layout
from shell import Shell
from solo import WrongAnswerError
from workload import TPCH_TABLES

MEMORY_LIMIT = "1G"


def measure(shell: Shell, layout: Layout) -> dict[str, float]:
    """Each query runs once in each way, in a process of its own."""
    data.prepare_comparison(layout)
    large = Layout(layout.scale * 10)
    for table in TPCH_TABLES:
        is_borrowed = large.parquet(table).exists()
        data.generate(large, [table])
        shell.run([f"CREATE TABLE {table} AS FROM '{large.parquet(table)}'"])
        if not is_borrowed:
            large.parquet(table).unlink()
    figures = {"scale": large.scale, "free": 0.0, "limited": 0.0, "bytes": 0.0}
    for name, query in json.loads(layout.queries.read_text()).items():
        free, limited = shell.run([query]), shell.run([query], ["--memory-limit", MEMORY_LIMIT])
        expected, found = (answers.normalised(map(dict.values, run.results[0])) for run in (free, limited))
        if problem := answers.difference(found, expected):
            raise WrongAnswerError(f"{name} under the limit: {problem}")
        figures["free"] += free.seconds[0]
        figures["limited"] += limited.seconds[0]
        figures["bytes"] = max(figures["bytes"], limited.peak_bytes)
    return figures
