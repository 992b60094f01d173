"""Saved measurements: a JSON file for each engine and row, so that a rerun replaces only its own."""

import json
from dataclasses import asdict, dataclass, field
from typing import Literal

from layout import Layout

ENGINES = {"nunatak": "Nunatak", "duckdb": "DuckDB", "sail": "Sail", "spark": "Spark"}
COMPARED_ROWS = ("tpch", "scan", "scan_deletes", "plan", "load", "delete", "update", "merge", "commit")
SOLO_ROWS = (
    "startup",
    "history",
    "pruned_merge",
    "feed",
    "memory",
    "writers",
    "compact",
    "latency",
    "formats",
    "features",
    "dialect",
    "analytics",
    "loading",
    "spilling",
    "cluster",
)


@dataclass
class Result:
    engine: str
    row: str
    figures: dict[str, float] = field(default_factory=dict)
    status: Literal["ok", "wrong", "failed"] = "ok"
    problem: str = ""
    version: str = ""
    hardware: str = ""
    run_started: str = ""

    def reject(self, status: Literal["wrong", "failed"], problem: object) -> None:
        self.status, self.problem = status, " ".join(str(problem).split())[:300]


Results = dict[tuple[str, str], Result]


def save(layout: Layout, result: Result) -> None:
    layout.results.mkdir(parents=True, exist_ok=True)
    (layout.results / f"{result.engine}.{result.row}.json").write_text(json.dumps(asdict(result), indent=2))


def load(layout: Layout) -> Results:
    saved = (Result(**json.loads(file.read_text())) for file in sorted(layout.results.glob("*.json")))
    return {(result.engine, result.row): result for result in saved}
