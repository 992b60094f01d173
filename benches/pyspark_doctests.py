"""Runs PySpark's own doctests against a Spark Connect server.

Usage: pyspark_doctests.py URL RESULT.json [PATTERN]. The result tells, for each docstring, what went wrong in it.
"""

import contextlib
import doctest
import importlib
import io
import json
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

MODULES = ["dataframe", "column", "group", "window", "readwriter", "merge", "catalog", "functions.builtin"]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE | doctest.IGNORE_EXCEPTION_DETAIL
# Python UDFs, RDDs, streaming and ML.
REFUSED = re.compile(
    r"udf|udtf|InPandas|InArrow|foreach|\.rdd\b|sparkContext|\bsc\.|readStream|writeStream|[wW]atermark|pyspark\.ml"
)


def docstrings() -> Iterator[doctest.DocTest]:
    for name in MODULES:
        module = importlib.import_module(f"pyspark.sql.{name}")
        for test in doctest.DocTestFinder().find(module, globs=dict(vars(module))):
            code = "".join(example.source for example in test.examples if not example.options.get(doctest.SKIP))
            if code and not REFUSED.search(code):
                yield test


def clean(spark: Any) -> None:
    """So that a docstring which failed halfway does not fail the next ones too."""
    with contextlib.suppress(Exception):
        spark.catalog.setCurrentDatabase("default")
        for table in spark.catalog.listTables():
            spark.sql(f"DROP {'TABLE' if table.tableType in ('MANAGED', 'EXTERNAL') else 'VIEW'} `{table.name}`")


def run(url: str, pattern: str = "") -> dict[str, str]:
    """By the name of each docstring, the report of its first failure, which is empty if it passed."""
    os.environ["SPARK_CONNECT_MODE_ENABLED"] = "1"
    from pyspark.sql import SparkSession

    spark, reports = SparkSession.builder.remote(url).getOrCreate(), {}
    spark.conf.set("spark.sql.session.timeZone", "UTC")
    for test in docstrings():
        if re.search(pattern, test.name):
            test.globs["spark"], report = spark, io.StringIO()
            doctest.DocTestRunner(optionflags=FLAGS | doctest.REPORT_ONLY_FIRST_FAILURE).run(test, out=report.write)
            reports[test.name.removeprefix("pyspark.sql.")] = report.getvalue()
            code = "".join(example.source for example in test.examples)
            if re.search(r"Table|View|writeTo|mergeInto|CREATE|Database", code):
                clean(spark)
            if "conf.set" in code:
                spark.conf.set("spark.sql.session.timeZone", "UTC")
                spark.conf.set("spark.sql.ansi.enabled", "true")
    spark.stop()
    return reports


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    result = Path(sys.argv[2]).absolute()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        found = run(sys.argv[1], *sys.argv[3:])
    result.write_text(json.dumps(found, indent=1))
    print(f"{sum(not report for report in found.values())} of {len(found)} passed")
