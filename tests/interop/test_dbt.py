"""Stock dbt-spark on Spark Connect. It has an environment of its own, with `pyspark-client` and no JVM."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.parametrize("using", ["iceberg", "delta"])


def run(server, folder, program, *arguments, **variables):
    variables |= {"SPARK_REMOTE": server.url(), "DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}
    command = [Path(os.environ["INTEROP_DBT"]) / "bin" / program, *arguments]
    result = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0, result.stdout[-20_000:] + result.stderr[-5_000:]
    return result.stdout


def test_dbts_basic_suite(server, tmp_path, using):
    suite = [
        "-q",
        "-p",
        "dbt.tests.fixtures.project",
        "--rootdir",
        tmp_path,
        "--basetemp",
        tmp_path / "projects",
        ROOT / "tests/dbt/basic_suite.py",
    ]
    assert "10 passed" in run(server, tmp_path, "pytest", *suite, TABLE_FORMAT=using)


def test_the_example_project_builds_and_follows_changes(server, tmp_path, using):
    project, schema = shutil.copytree(ROOT / "examples/dbt", tmp_path / "shop"), f"shop_{using}"

    def dbt(*arguments):
        run(server, project, "dbt", *arguments, "--vars", f"format: {using}", SHOP_SCHEMA=schema)

    def rows(name, columns="*"):
        return server.shell.rows(f"SELECT {columns} FROM {schema}.{name} ORDER BY ALL")

    dbt("build")
    seed = project / "seeds/orders.csv"
    seed.write_text(seed.read_text().replace("open", "paid") + "4,Lima,5,2026-01-02,open\n")
    dbt("build")
    assert rows("city_revenue") == [("Lima", 80), ("Oslo", 165)]
    assert rows("order_status") == [(1, "paid"), (2, "paid"), (3, "paid"), (4, "open")]
    assert rows("order_log") == [(1,), (2,), (3,), (4,)]
    assert rows("daily_orders", "day::string, orders") == [("2026-01-01", 2), ("2026-01-02", 2)]
    assert rows("order_history WHERE id = 2", "status, dbt_valid_to IS NULL") == [("open", False), ("paid", True)]
    assert server.shell.texts(f"DESCRIBE DETAIL {schema}.order_status")[0]["format"] == using
    dbt("docs", "generate")
    catalog = json.loads((project / "target/catalog.json").read_text())["nodes"]
    assert list(catalog["model.shop.city_revenue"]["columns"]) == ["city", "revenue"]
    assert catalog["model.shop.paid_orders"]["metadata"]["type"] == "view"
