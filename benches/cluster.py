"""One and two single-core executors beside the embedded engine, and the size of their tasks' plans."""

import json
import os
import re
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import data
import workload
from answers import difference, normalised
from formats import TOTALS
from layout import Layout, emptied
from shell import Shell, ShellError, parquet_view
from solo import WrongAnswerError

EXECUTORS = (1, 2)
WORK = {
    "tpch": "The 22 TPC-H queries",
    "scan": "Scan and aggregate",
    "median scan": "Scan and aggregate, median",
    "merge": "MERGE 120,000 rows",
}
# A virtual core's speed changes by the second, and two are less often fast at once than one.
SCAN_TURNS = 40
FILE_COUNTS = (1_000, 10_000, 100_000)


@dataclass(frozen=True)
class Cluster:
    options: Sequence[str] = ()
    logs: Sequence[Path] = ()
    """The executors'."""

    def tasks(self) -> list[dict[str, int]]:
        """What each finished task has logged."""
        lines = (line for log in self.logs for line in log.read_text().splitlines() if " ended: " in line)
        return [{name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", line)} for line in lines]


@contextmanager
def daemon(command: Sequence[str | Path], log: Path) -> Iterator[str]:
    """Gives the scheduler's address, once the daemon is ready."""
    with log.open("w") as stderr, subprocess.Popen(command, stderr=stderr) as process:
        try:
            while not (ready := re.search(r"^The .* (df://\S+)\n", log.read_text(), re.MULTILINE)):
                if process.poll() is not None:
                    raise ShellError(log.read_text())
                time.sleep(0.05)
            yield ready[1]
        finally:
            process.terminate()


@contextmanager
def started(shell: Shell, folder: Path, executors: int, *options: str) -> Iterator[Cluster]:
    """Each executor is pinned to a core of its own, where the system can do that."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    logs = [emptied(folder / f"executor-{number}") / "log" for number in range(executors)]
    with ExitStack() as daemons:
        url = daemons.enter_context(daemon([shell.binary, "scheduler", "--port=0"], folder / "scheduler.log"))
        for number, log in enumerate(logs):
            pin = ["taskset", "--cpu-list", str(cores[number % len(cores)])] if cores else []
            settings = ["--scheduler", url, "--threads=1", "--work-dir", str(log.parent), *options]
            daemons.enter_context(daemon([*pin, shell.binary, "executor", *settings], log))
        yield Cluster(["--cluster", url], logs)


def measure(shell: Shell, layout: Layout) -> dict[str, float]:
    """The setups take turns, so that a slow spell of the machine falls on all."""
    data.prepare_comparison(layout)
    expected = json.loads(layout.expected.read_text())
    views = [parquet_view(view, layout.parquet(file)) for view, file in workload.PARQUET_VIEWS.items()]
    setup = [f"ATTACH '{layout.lake}' AS lake (TYPE hadoop)", *views, "USE lake.db"]
    times = defaultdict[str, list[float]](list)
    with ExitStack() as clusters:
        setups = {0: Cluster()}
        for count in EXECUTORS:
            setups[count] = clusters.enter_context(started(shell, layout.scratch / f"cluster-{count}", count))

        def timed(count: int, name: str, statements: list[str]) -> None:
            transcript = shell.run([*setup, *statements], ["--threads=2", *setups[count].options])
            times[f"{count} {name}"] += transcript.seconds[len(setup) :]
            rows = normalised(row.values() for row in transcript.results[-1])
            if name != "merge" and (problem := difference(rows, expected[name])):
                raise WrongAnswerError(f"{name} on {count} executors: {problem}")

        queries = json.loads(layout.queries.read_text())
        for name, query in queries.items():
            for count in setups:
                timed(count, name, [query] * 3)
        for count in [*setups] * SCAN_TURNS:
            timed(count, "scan", [workload.scan("lineitem")] * 5)
        shell.run([*views, *(f"CREATE TABLE t{count} AS FROM raw" for count in setups)])
        for turn in range(workload.ROUNDS):
            for count in setups:
                timed(count, "merge", [workload.change("merge", f"main.default.t{count}", turn)])
    totals = shell.run([TOTALS.format(f"t{count}") for count in setups]).results
    if any(found != totals[0] for found in totals):
        raise WrongAnswerError(f"the tables differ: {totals}")
    figures = {key: min(seconds) for key, seconds in times.items()}
    figures |= {f"{count} median scan": statistics.median(times[f"{count} scan"]) for count in setups}
    figures |= {f"{count} tpch": sum(figures[f"{count} {name}"] for name in queries) for count in setups}
    return figures | plan_sizes(shell, layout)


def plan_sizes(shell: Shell, layout: Layout) -> dict[str, float]:
    """Each table is of real files, all copies of one."""
    one, figures = layout.scratch / "one.parquet", dict[str, float]()
    shell.run([f"COPY (SELECT value AS k FROM range(10)) TO '{one}'"])
    for size in FILE_COUNTS:
        files, folder, content = layout.shrunk(size, 1), emptied(layout.scratch / f"{size:06}"), one.read_bytes()
        for number in range(files):
            (folder / f"{number:06}.parquet").write_bytes(content)
        shell.run([f"CREATE TABLE f{size} (k BIGINT)", f"CALL system.add_files('f{size}', '`parquet`.`{folder}`')"])
        with started(shell, layout.scratch / f"plans-{size}", max(EXECUTORS), "--verbose") as cluster:
            query = f"SELECT k, count(*) AS n FROM f{size} GROUP BY k"
            transcript, tasks = shell.run([query], ["--threads=2", *cluster.options]), cluster.tasks()
        if [row["n"] for row in transcript.results[0]] != [files] * 10:
            raise WrongAnswerError(f"{files} files gave {transcript.results[0]}")
        scans = [task["plan_bytes"] for task in tasks if task["files_read"]]
        others = [task["plan_bytes"] for task in tasks if not task["files_read"]]
        found = {"files": files, "tasks": len(scans), "scan": max(scans), "shuffle": max(others, default=0)}
        figures |= {f"{size} {name}": value for name, value in (found | {"seconds": transcript.seconds[0]}).items()}
    return figures
