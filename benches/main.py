"""Times Nunatak and its peers on the same work, checks their answers and prints the results.

Exits with 1 if Nunatak fails or answers wrongly. A missed target is reported, but is no error.
"""

import argparse
import os
import platform
import re
import sys
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime
from pathlib import Path

import analytics
import chart
import cluster
import compare
import data
import dialect
import features
import formats
import latency
import loading
import report
import results
import solo
import spilling
import tools
import upkeep
from history import history
from layout import SOURCES, Layout, cores, emptied, remove
from results import COMPARED_ROWS, ENGINES, SOLO_ROWS, Result
from shell import Shell, ShellError
from targets import comparisons

ROW_GROUPS = {"compared": COMPARED_ROWS, "solo": SOLO_ROWS}
SOLO_MEASURES = {
    "startup": solo.startup,
    "history": history,
    "pruned_merge": solo.pruned_merge,
    "feed": solo.feed,
    "memory": solo.memory,
    "writers": upkeep.writers,
    "compact": upkeep.compact,
    "latency": latency.measure,
    "formats": formats.measure,
    "features": features.measure,
    "dialect": dialect.measure,
    "analytics": analytics.measure,
    "loading": loading.measure,
    "spilling": spilling.measure,
    "cluster": cluster.measure,
}


def names_among(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := [name for name in text.split(",") if name not in choices]:
            raise argparse.ArgumentTypeError(f"'{unknown[0]}' is not one of {', '.join(choices)}")
        return text.split(",")

    return parse


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    option = parser.add_argument
    option("--scale", type=float, default=1.0, metavar="N", help="the TPC-H scale factor (default: 1)")
    option("--engines", type=names_among(ENGINES), default=list(ENGINES), help=f"among {','.join(ENGINES)}")
    groups = "; ".join(f"{group}, or any of its rows: {', '.join(rows)}" for group, rows in ROW_GROUPS.items())
    rows = names_among([*ROW_GROUPS, *COMPARED_ROWS, *SOLO_ROWS])
    option("--only", type=rows, default=list(ROW_GROUPS), metavar="ROW,...", help=groups)
    option("--binary", type=Path, metavar="PATH", help="measure this binary instead of building one")
    option("--write-docs", action="store_true", help="update performance.md and performance.svg")
    option("--docs", type=Path, default=SOURCES.parent / "docs", metavar="FOLDER", help="where those files are")
    option("--report-only", action="store_true", help="measure nothing, and report the saved results")
    arguments = parser.parse_args()
    if not arguments.scale >= 0.01:
        parser.error("--scale must be at least 0.01")
    if arguments.binary and not (arguments.binary.is_file() and os.access(arguments.binary, os.X_OK)):
        parser.error(f"{arguments.binary} is not an executable file")
    if arguments.write_docs and not (arguments.docs / "performance.md").is_file():
        parser.error(f"{arguments.docs} has no performance.md")
    return arguments


def hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.+)", cpuinfo.read_text() if cpuinfo.exists() else "", re.MULTILINE)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{cores()} cores ({model[1] if model else platform.machine()}), {memory:.0f} GiB, {platform.system()}"


def measure_alone(layout: Layout, row: str, binary: Path) -> Result:
    shell = Shell(binary, emptied(layout.scratch) / "warehouse")
    result = Result("nunatak", row, version=shell.version())
    try:
        result.figures = SOLO_MEASURES[row](shell, layout)
    except ShellError as error:
        result.reject("failed", error)
    except solo.WrongAnswerError as error:
        result.reject("wrong", error)
    finally:
        remove(layout.scratch)
    return result


def measure(layout: Layout, engines: list[str], only: list[str], binary: Path | None) -> Iterator[Result]:
    wanted = {row for name in only for row in ROW_GROUPS.get(name, [name])}
    if "scan_deletes" in wanted:
        # It is judged against the clean scan of the same run.
        wanted.add("scan")
    binary = (binary or tools.build_nunatak()).resolve() if "nunatak" in engines else None
    if rows := [row for row in COMPARED_ROWS if row in wanted]:
        with tools.stage("Tools and data"):
            data.prepare_comparison(layout)
        for engine in engines:
            with tools.stage(ENGINES[engine]):
                yield from compare.run(layout, engine, rows, binary)
    for row in SOLO_ROWS:
        if binary and row in wanted:
            with tools.stage(row):
                yield measure_alone(layout, row, binary)


def is_sound(result: Result) -> bool:
    unfinished = result.row == "memory" and not solo.finished_every_step(result.figures)
    return result.status == "ok" and not unfinished


def main() -> int:
    arguments = parse_arguments()
    layout = Layout(arguments.scale)
    measured = []
    if not arguments.report_only:
        started = datetime.now(UTC).isoformat(timespec="seconds")
        for result in measure(layout, arguments.engines, arguments.only, arguments.binary):
            result.hardware, result.run_started = hardware(), started
            results.save(layout, result)
            measured.append(result)
    saved = results.load(layout)
    if not saved:
        raise SystemExit(f"There are no results at scale {layout.scale:g}")
    text = report.markdown(layout, saved)
    print(text)
    if arguments.write_docs:
        page = arguments.docs / "performance.md"
        page.write_text(report.spliced(page.read_text(), text))
        (arguments.docs / "performance.svg").write_text(chart.svg(comparisons(layout, saved)))
    judged = saved.values() if arguments.report_only else measured
    return 0 if all(is_sound(result) for result in judged if result.engine == "nunatak") else 1


if __name__ == "__main__":
    sys.exit(main())
