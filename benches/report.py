"""Turns saved results into Markdown."""

from collections.abc import Iterator, Sequence

import analytics
import cluster
import dialect
import features
import formats
import latency
import loading
import solo
import spilling
import upkeep
from history import EARLY
from layout import Layout
from results import COMPARED_ROWS, ENGINES, Results
from targets import Comparison, comparisons

Cells = Sequence[str]

NOT_MEASURED = "not run"
START, END = "<!-- results -->", "<!-- /results -->"


def markdown(layout: Layout, results: Results) -> str:
    verdict = ["Target", "Met"]
    scales = [f"Seconds at scale {scale:g}" for scale in (layout.scale, layout.scale * 10)]
    sections = [
        _setting(layout, results),
        _table(
            ["Seconds", *ENGINES.values(), "Nunatak / fastest peer", *verdict],
            [_compared(comparison) for comparison in comparisons(layout, results)],
        ),
        _table(
            ["Seconds", "Nunatak", "DuckDB 1.5.5", "Ratio", *verdict, "DuckDB 2.0 on the bare files", "Ratio"],
            [*_analytics(layout, results), *_loading(results)],
        ),
        _table(["Nunatak", "Measured", *verdict], [*_ratios(results), *_alone(results)]),
        _table(
            [
                f"With {latency.DELAY * 1000:g} ms added to each request",
                "Seconds",
                "DuckDB",
                "Requests",
                "DuckDB",
                "Manifests again",
                "Met",
            ],
            list(_latency(results)),
        ),
        _table(
            ["Seconds", "Delta", "Iceberg", "Ratio", *verdict, "delta-rs", "Ratio", *verdict],
            list(_formats(results)),
        ),
        _table(["Delta's features", "Nunatak", "Beside", "Its figure", "Ratio", *verdict], list(_features(results))),
        _table(["Seconds", "In Spark's dialect", "Beside", "Its time", "Ratio", *verdict], list(_dialect(results))),
        _table(
            ["Seconds", "Embedded, two cores", "One executor", "Two executors", "One / two", *verdict],
            list(_cluster(results)),
        ),
        _table(
            ["Files in the table", "Scan tasks", "Largest plan of one", "Largest plan after the shuffle", "Seconds"],
            list(_task_plans(results)),
        ),
        _table(_history_header(results), list(_history(results))),
        _table(
            [f"Under `--memory-limit {solo.MEMORY_LIMIT}`", *scales, "Ratio", "Peak resident memory", *verdict],
            list(_memory(results)),
        ),
        "\n".join(
            f"- {ENGINES[engine]}, `{row}`: {result.status}: `{result.problem.replace('`', '')}`"
            for (engine, row), result in results.items()
            if result.status != "ok"
        ),
    ]
    return "\n\n".join(filter(None, sections))


def spliced(page: str, text: str) -> str:
    """The page with `text` between its markers."""
    before, start, rest = page.partition(START)
    _, end, after = rest.partition(END)
    if not (start and end):
        raise SystemExit(f"performance.md needs {START} and then {END}")
    return f"{before}{START}\n{text}\n{END}{after}"


def number(value: float) -> str:
    """Three significant digits, never with an exponent."""
    exponent = int(f"{value:.2e}".partition("e")[2])
    return f"{value:.{max(0, 2 - exponent)}f}"


def _setting(layout: Layout, results: Results) -> str:
    ordered = [result for engine in ENGINES for result in results.values() if result.engine == engine]
    versions = ", ".join(dict.fromkeys(result.version for result in ordered if result.version))
    hardware = "; ".join(dict.fromkeys(result.hardware for result in ordered))
    text = f"TPC-H scale {layout.scale:g} on {hardware}.\n{versions}."
    runs = {result.run_started for result in ordered if result.row in COMPARED_ROWS}
    return text + (f"\nThe engines' times come from {len(runs)} separate runs." if len(runs) > 1 else "")


def _table(header: Cells, rows: Sequence[Cells]) -> str:
    alignment = ["---", *["---:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, alignment, *rows]) if rows else ""


def _met(is_met: bool) -> str:
    return "yes" if is_met else "**no**"


def _against(value: float, target: float) -> Cells:
    return [number(value), f"≤ {target:g}", _met(value <= target)]


def _figures(results: Results, row: str, engine: str = "nunatak") -> dict[str, float]:
    result = results.get((engine, row))
    return result.figures if result and result.status == "ok" else {}


def _compared(comparison: Comparison) -> Cells:
    times = {engine: seconds for engine in ENGINES if (seconds := comparison.seconds(engine)) is not None}
    cells = [comparison.label]
    for engine in ENGINES:
        if engine in times:
            text = number(times[engine])
            cells.append(f"**{text}**" if times[engine] == min(times.values()) else text)
        else:
            cells.append(comparison.results[engine].status if engine in comparison.results else NOT_MEASURED)
    if comparison.ratio is not None:
        return [*cells, *_against(comparison.ratio, comparison.target)]
    has_failed = "nunatak" in comparison.results and "nunatak" not in times
    return [*cells, "", f"≤ {comparison.target:g}", _met(False) if has_failed else ""]


def _analytics(layout: Layout, results: Results) -> Iterator[Cells]:
    if not (figures := _figures(results, "analytics")):
        return

    def cells(label: str, keys: Sequence[str], target: float | None) -> Cells:
        ours, peer, bare = (sum(figures[f"{engine} {key}"] for key in keys) for engine in ("nunatak", *analytics.PEERS))
        verdict = _against(ours / peer, target) if target else [number(ours / peer), "", ""]
        return [label, number(ours), number(peer), *verdict, number(bare), number(ours / bare)]

    for suite in analytics.suites(layout):
        first, again = ([f"{run} {suite.namespace} {name}" for name in suite.queries] for run in ("first", "again"))
        yield cells(f"{suite.label}, first run", first, suite.first_target)
        yield cells(f"{suite.label}, again", again, suite.again_target)
        if len(first) > 1:
            worst = max(first, key=lambda key: figures[f"nunatak {key}"] / figures[f"{analytics.PEERS[0]} {key}"])
            yield cells(f"The worst of them, {worst.split()[-1]}, first run", [worst], 2)


def _loading(results: Results) -> Iterator[Cells]:
    if figures := _figures(results, "loading"):
        for kind in loading.ROWS:
            ours, peer, size = (figures[f"{name} {kind}"] for name in ("nunatak", "duckdb", "bytes"))
            label = f"Loading {number(size / 1e9)} GB of {kind.upper()}"
            yield [label, number(ours), number(peer), *_against(ours / peer, 0.8), "", ""]


def _ratios(results: Results) -> Iterator[Cells]:
    if (clean := _figures(results, "scan")) and (deleted := _figures(results, "scan_deletes")):
        for percent in (1, 10):
            ratio = deleted[f"scan_{percent}"] / clean["scan"]
            yield [f"Scan with {percent}% deleted / clean scan", *_against(ratio, 1.2)]
    if (ours := _figures(results, "load")) and (spark := _figures(results, "load", "spark")):
        label = f"Loaded files' size / Spark's ({number(ours['bytes'] / 1e6)} / {number(spark['bytes'] / 1e6)} MB)"
        yield [label, *_against(ours["bytes"] / spark["bytes"], 1.1)]


def _alone(results: Results) -> Iterator[Cells]:
    if startup := _figures(results, "startup"):
        milliseconds = startup["seconds"] * 1000
        yield ["`nunatak -c 'SELECT 1'`", f"{number(milliseconds)} ms", "< 30 ms", _met(milliseconds < 30)]
    if opened := _figures(results, "pruned_merge"):
        for name, work in {"merge": "MERGE of one day's keys", "star_join": "star join on one day"}.items():
            label = f"Files opened by a {work}, of {solo.DAYS:,} daily files"
            yield [label, f"{opened[name]:,.0f}", "1", _met(opened[name] <= 1)]
    if feed := _figures(results, "feed"):
        times = f"{number(feed['feed'])} / {number(feed['scan'])} s"
        label = f"Change feed of {feed['rows']:,.0f} updates / full scan ({times})"
        yield [label, *_against(feed["feed"] / feed["scan"], 0.1)]
    if writers := _figures(results, "writers"):
        label = f"{upkeep.APPENDERS} processes append {upkeep.APPENDS_EACH} times each, and all land"
        yield [label, f"{number(writers['appends'])} s", "< 60 s", _met(writers["appends"] < 60)]
        label = f"{upkeep.UPDATERS} processes update one row {upkeep.UPDATES} times, and all land"
        yield [label, f"{number(writers['updates'])} s", "", ""]
    if spilled := _figures(results, "spilling"):
        times = f"{number(spilled['limited'])} / {number(spilled['free'])} s, {number(spilled['bytes'] / 1e9)} GB"
        label = f"TPC-H at scale {spilled['scale']:g} under {spilling.MEMORY_LIMIT} / with no limit ({times})"
        yield [label, *_against(spilled["limited"] / spilled["free"], 2.5)]
    if compact := _figures(results, "compact"):
        times = f"{number(compact['seconds'])} / {number(compact['spark'])} s, {number(compact['bytes'] / 1e9)} GB"
        label = f"Compaction at scale {compact['scale']:g}, 10% deleted, under {solo.MEMORY_LIMIT} / Spark's ({times})"
        yield [label, *_against(compact["seconds"] / compact["spark"], 0.4)]


def _latency(results: Results) -> Iterator[Cells]:
    if not (figures := _figures(results, "latency")):
        return
    for label in latency.QUERIES:
        seconds, requests = (
            [figures[f"{label}, {engine} {name}"] for engine in ("nunatak", "duckdb")]
            for name in ("seconds", "requests")
        )
        again = figures[f"{label}, again"]
        is_met = seconds[0] <= seconds[1] and requests[0] <= requests[1] and not again
        yield [label, *map(number, seconds), *(f"{count:.0f}" for count in (*requests, again)), _met(is_met)]


def _formats(results: Results) -> Iterator[Cells]:
    if not (figures := _figures(results, "formats")):
        return
    for name, label in formats.WORK.items():
        delta, iceberg, peer = figures[f"delta {name}"], figures[f"iceberg {name}"], figures.get(f"delta-rs {name}")
        beside_peer = [number(peer), *_against(delta / peer, 0.3)] if peer else [""] * 4
        yield [label, number(delta), number(iceberg), *_against(delta / iceberg, 1.15), *beside_peer]


def _features(results: Results) -> Iterator[Cells]:
    if not (figures := _figures(results, "features")):
        return
    for label, ours, peer, theirs, target in [
        ("MERGE with the change data feed, seconds", "feed", "Without the feed", "plain", 1.5),
        ("The same", "feed", "Delta Spark", "spark feed", 0.1),
        (
            f"Open a table of {features.FILES:,} files and count its rows, seconds",
            "open",
            "delta-rs",
            "delta-rs open",
            1,
        ),
    ]:
        yield [
            label,
            number(figures[ours]),
            peer,
            number(figures[theirs]),
            *_against(figures[ours] / figures[theirs], target),
        ]
    label = "Share of a clustered table that OPTIMIZE rewrites after 1% more rows"
    yield [label, "", "", "", *_against(figures["rewritten"], 0.1)]


def _dialect(results: Results) -> Iterator[Cells]:
    if not (figures := _figures(results, "dialect")):
        return
    ours, default = figures["spark tpch"], figures["datafusion tpch"]
    yield ["The 22 TPC-H queries", number(ours), "The default dialect", number(default), *_against(ours / default, 1.1)]
    for name in dialect.QUERIES:
        ours, sail = figures[f"nunatak {name}"], figures[f"sail {name}"]
        yield [
            f"`{name}` of {figures['rows']:,.0f} rows",
            number(ours),
            "Sail",
            number(sail),
            *_against(ours / sail, 1),
        ]


def _cluster(results: Results) -> Iterator[Cells]:
    if figures := _figures(results, "cluster"):
        for name, label in cluster.WORK.items():
            embedded, one, two = (figures[f"{count} {name}"] for count in (0, *cluster.EXECUTORS))
            verdict = ["≥ 1.5", _met(one / two >= 1.5)] if "scan" in name else ["", ""]
            yield [label, *map(number, (embedded, one, two, one / two)), *verdict]


def _task_plans(results: Results) -> Iterator[Cells]:
    if figures := _figures(results, "cluster"):
        for size in cluster.FILE_COUNTS:
            counts = (f"{figures[f'{size} {name}']:,.0f}" for name in ("files", "tasks"))
            plans = (f"{number(figures[f'{size} {name}'] / 1000)} kB" for name in ("scan", "shuffle"))
            yield [*counts, *plans, number(figures[f"{size} seconds"])]


def _history_header(results: Results) -> Cells:
    late = f"At commit {_figures(results, 'history').get('commits', 0):,.0f}"
    early = f"At commit {EARLY}"
    return ["Milliseconds", early, late, "Whole ratio", "JSON's growth", "Ratio without it", "Target", "Met"]


def _history(results: Results) -> Iterator[Cells]:
    if figures := _figures(results, "history"):
        for name, label in {"commit": "One-row INSERT", "plan": "Point query after it"}.items():
            early, late = figures[f"early_{name}"], figures[f"late_{name}"]
            growth = max(0.0, figures[f"late_control_{name}"] - figures[f"early_control_{name}"])
            measured = [early * 1000, late * 1000, late / early, growth * 1000]
            yield [label, *map(number, measured), *_against((late - growth) / early, 3)]


def _memory(results: Results) -> Iterator[Cells]:
    if not (figures := _figures(results, "memory")):
        return
    labels = ["Load", "DELETE 1%", "UPDATE 1%", "MERGE 2%", f"Load into {figures['partitions']:,.0f} partitions"]
    target = "≤ 12, < 3 GB"
    for step, label in zip(solo.MEMORY_STEPS, labels, strict=True):
        small, large = (figures.get(f"{size}_{step}_seconds") for size in ("small", "large"))
        times = ["failed" if seconds is None else number(seconds) for seconds in (small, large)]
        if small is None or large is None:
            yield [label, *times, "", "", target, _met(False)]
        else:
            ratio, peak = large / small, max(figures[f"{size}_{step}_bytes"] for size in ("small", "large")) / 1e9
            yield [label, *times, number(ratio), f"{number(peak)} GB", target, _met(ratio <= 12 and peak < 3)]
