"""The same DataFrame calls on Spark and, through Spark Connect, on Nunatak. Names, types and rows must agree."""

from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import reduce
from pathlib import Path

import pyspark.sql
import pyspark.sql.connect.functions
import pyspark.sql.connect.window
import pytest
from pyspark.errors import AnalysisException

PEOPLE = [
    (1, "Ann", 30, 1.5, None, ["a", "b"], (1, "x")),
    (2, "Bo", None, float("nan"), 1, [], (2, None)),
    (3, None, 30, None, 1, None, None),
    (4, "Cy", 41, -2.0, 2, ["b"], (4, "y")),
    (4, "Cy", 41, -2.0, 2, ["b"], (4, "y")),
]
SCHEMA = "id long, name string, age int, score double, boss long, tags array<string>, s struct<n: int, t: string>"

CASES = (Path(__file__).parent / "dataframes.txt").read_text().splitlines()[1:]
LITERALS = [None, True, 2**40, 1e300, float("inf"), Decimal("-1.50"), "it's \\ `", b"\x00\xff", date(1969, 1, 2)]
LITERALS += [datetime(2026, 3, 4, 5, 6, 7, 8), timedelta(days=-1, microseconds=5), [1, 2]]

WRONG = """
p.select("absent")
p.select("id").select("name")
p.join(q, p.id == q.id).select("id")
p.select(q.name)
p.unionByName(q)
p.union(q)
p.groupBy("age").agg(F.col("name"))
p.where(p.id)
p.withColumnRenamed("id", "key").select(p.id)
"""


@pytest.fixture(scope="module")
def engines(spark, server):
    """For Spark and then for Nunatak, the names that a case can use."""

    def names(session, functions, window):
        p = session.createDataFrame(PEOPLE, SCHEMA)
        q = session.createDataFrame([(1, "Ann"), (4, "Di"), (9, None)], "id long, name string")
        return {"spark": session, "F": functions, "W": window, "p": p, "q": q, "LITERALS": LITERALS, "reduce": reduce}

    with server.spark() as ours:
        yield (
            names(spark.session, pyspark.sql.functions, pyspark.sql.Window),
            names(ours, pyspark.sql.connect.functions, pyspark.sql.connect.window.Window),
        )


@pytest.mark.parametrize("case", CASES)
def test_a_dataframe_is_sparks(engines, case):
    def outcome(names):
        frame = eval(case.removeprefix("ordered "), names)
        rows = [repr(tuple(row)) for row in frame.collect()]
        return frame.dtypes, rows if case.startswith("ordered") else sorted(rows)

    theirs, ours = map(outcome, engines)
    assert ours == theirs


@pytest.mark.parametrize("case", WRONG.strip().splitlines())
def test_what_spark_refuses_is_refused(engines, case):
    for names in engines:
        with pytest.raises(AnalysisException):
            eval(case, names).collect()


@pytest.mark.parametrize("options", [{}, {"n": 2, "truncate": 3}, {"truncate": False}, {"n": 1, "vertical": True}])
def test_show_prints_what_spark_prints(engines, capsys, options):
    def shown(names):
        eval("p.withColumn('b', F.lit(b'a')).withColumn('wide', F.lit('日本\\n')).orderBy('id')", names).show(**options)
        return capsys.readouterr().out

    theirs, ours = map(shown, engines)
    assert ours == theirs
