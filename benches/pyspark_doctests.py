"""Runs PySpark's own doctests, from the installed package, against a Spark Connect server.

    pyspark_doctests.py SERVER RESULT.json [PATTERN]    SERVER is spark, sail or an address such as sc://localhost:15002
    pyspark_doctests.py compare SPARK.json OTHER.json...

A result has the report of each docstring's first failure. Only those that Spark passes are compared.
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
import time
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


def session_on(server: str) -> Any:
    from pyspark.sql import SparkSession

    if server == "sail":
        from pysail.spark import SparkConnectServer

        sail = SparkConnectServer(ip="127.0.0.1")
        sail.start()
        session = session_on(f"sc://127.0.0.1:{sail.listening_address[1]}")
        # The server stops when nothing refers to it.
        session.own_server = sail
        return session
    builder = SparkSession.builder.remote("local[4]" if server == "spark" else server)
    if server == "spark":
        for key in ["spark.driver.bindAddress", "spark.driver.host", "spark.connect.grpc.binding.address"]:
            builder = builder.config(key, "127.0.0.1")
        builder = builder.config("spark.ui.enabled", "false").config("spark.log.level", "OFF")
    return builder.getOrCreate()


def run(server: str, pattern: str = "") -> dict[str, str]:
    """By the name of each docstring, the report of its first failure, which is empty if it passed."""
    spark, reports = session_on(server), {}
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


def compare(reference: str, *others: str) -> None:
    judged = [name for name, report in json.loads(Path(reference).read_text()).items() if not report]
    for other in others:
        reports = json.loads(Path(other).read_text())
        count = sum(reports.get(name) == "" for name in judged)
        print(f"{other}: {count} of the {len(judged)} that Spark passes, or {count / len(judged):.1%}")


def main(server: str, result: str, *pattern: str) -> None:
    warnings.simplefilter("ignore")
    os.environ["TZ"] = "UTC"
    time.tzset()
    path = Path(result).absolute()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        found = run(server, *pattern)
    path.write_text(json.dumps(found, indent=1))
    print(f"{sum(not report for report in found.values())} of {len(found)} passed")


if __name__ == "__main__":
    if sys.argv[1] == "compare":
        compare(*sys.argv[2:])
    else:
        main(*sys.argv[1:])
