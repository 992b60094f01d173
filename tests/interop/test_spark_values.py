"""In the Spark dialect, every function, operator and cast gives Spark's type and Spark's answer for edge values.

NUNATAK_EDGE_SIZE widens the sample of types and values. spark_dialect/differences.py lists what differs on purpose.
The folder spark_dialect/unmended has the other cases of the default sample that differ, and docs/spark.md names their
kinds. A new case fails, and so does a listed one that has been mended. NUNATAK_RECORD=1 rewrites the lists.
"""

import os
from contextlib import closing
from functools import cache
from pathlib import Path

import pytest

from spark_dialect.catalog import CATALOGS, NOT_WALKED
from spark_dialect.differences import DIFFERENCES
from spark_dialect.sessions import Nunatak, Spark
from spark_dialect.walk import FAULTS, LESSER_FAULTS, Walk

SEED, SIZE = int(os.environ.get("NUNATAK_SEED", "0")), int(os.environ.get("NUNATAK_EDGE_SIZE", "1"))
DESCRIPTIONS = Path(__file__).parents[2] / "src/functions/spark/descriptions.txt"
UNMENDED = Path(__file__).parent / "spark_dialect/unmended"
WALKED = {line.name for lines in CATALOGS.values() for line in lines}


@pytest.fixture(scope="module")
def walked(tmp_path_factory):
    """Walks a catalog once, for both of the tests that read its faults."""
    folder = tmp_path_factory.mktemp
    with closing(Spark(folder("judge"))) as spark, closing(Nunatak(folder("warehouse"))) as nunatak:

        @cache
        def walk(catalog):
            listed = UNMENDED / f"{catalog}.txt"
            accepted = set(listed.read_text().splitlines()) if listed.exists() else set()
            done = Walk(spark, nunatak, catalog, SEED, SIZE, accepted).run()
            if os.environ.get("NUNATAK_RECORD") and (done.differing or accepted):
                listed.write_text("".join(f"{line}\n" for line in sorted(done.differing)))
            return done

        yield walk


def expect_none(walk, kinds):
    assert walk.compared >= len(CATALOGS[walk.catalog])
    if report := walk.report(kinds, examples=2 * SIZE):
        pytest.fail(f"With seed {SEED} and size {SIZE}:\n{report}", pytrace=False)


def test_every_function_is_walked():
    usages = [line.split("\t")[0] for line in DESCRIPTIONS.read_text().splitlines() if "\t" in line]
    described = {name for usage in usages for name in usage.split("(")[0].split()}
    assert len(described) > 300
    assert sorted(described - WALKED - set(NOT_WALKED)) == []
    assert sorted(set(NOT_WALKED) - (described - WALKED)) == []


def test_every_difference_is_about_a_line():
    assert [name for known in DIFFERENCES for name in known.names.split() if name not in WALKED] == []


@pytest.mark.parametrize("catalog", CATALOGS)
def test_what_spark_answers(walked, catalog):
    walk = walked(catalog)
    expect_none(walk, FAULTS)
    if (SEED, SIZE) == (0, 1):
        assert sorted(walk.accepted - walk.differing) == []


@pytest.mark.parametrize("catalog", CATALOGS)
def test_what_spark_fails_on(walked, catalog):
    """The lesser fault: a query that works on Spark does not meet it."""
    expect_none(walked(catalog), LESSER_FAULTS)
