"""Makes the data of one scale, once."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

import tools
from layout import Layout, emptied
from workload import TPCH_TABLES


def generate(layout: Layout, tables: Sequence[str]) -> None:
    missing = [table for table in tables if not layout.parquet(table).exists()]
    if not missing:
        return
    generator = tools.venv("data") / "bin/tpchgen-cli"
    tools.log(f"Generating TPC-H at scale {layout.scale:g}")
    # An interrupted run must not leave half a file under its final name.
    staging = emptied(layout.root / "generating")
    options = ["--scale-factor", f"{layout.scale:g}", "--tables", ",".join(missing), "--output-dir", str(staging)]
    subprocess.run([generator, "parquet", "--quiet", *options], check=True)
    for table in missing:
        layout.parquet(table).parent.mkdir(exist_ok=True)
        (staging / f"{table}.parquet").rename(layout.parquet(table))
    staging.rmdir()


def prepare_comparison(layout: Layout) -> None:
    generate(layout, TPCH_TABLES)
    tools.install_jars()
    _make(layout, layout.expected, "reference.py", "Working out the right answers")
    _make(layout, layout.lake / "complete", "lake.py", "Writing the Iceberg tables with Spark")


def prepare_analytics(layout: Layout) -> None:
    prepare_comparison(layout)
    _make(layout, layout.tpcds_queries, "analytics_lake.py", "Writing TPC-DS and a web log with Spark")


def events(layout: Layout) -> int:
    """How many rows a table of events has."""
    return layout.shrunk(5_000_000, least=1000)


def _make(layout: Layout, product: Path, script: str, message: str) -> None:
    if not product.exists():
        tools.log(message)
        if tools.run_script("main", script, layout):
            raise SystemExit(f"{script} failed")
