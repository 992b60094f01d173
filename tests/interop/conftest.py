import importlib
import os
import re
from pathlib import Path
from urllib.parse import quote

import duckdb
import pytest

pytest.register_assert_rewrite("engines")

import clusters  # noqa: E402
from engines import Nunatak, Spark  # noqa: E402
from servers import rest_server  # noqa: E402
from serving import serve  # noqa: E402
from stores import BUCKET, KEYS, PASSWORD, postgres_server, s3_server  # noqa: E402

# No client may find the user's own credentials, or look for a cloud's metadata service.
for variable in [name for name in os.environ if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "PYICEBERG_", "PG"))]:
    del os.environ[variable]
os.environ |= dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "NUNATAK_CONFIG"], os.devnull)
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_REGION": "us-east-1"}


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def nunatak(tmp_path_factory, s3, postgres):
    """`rest` keeps its tables on the disk, and `cloud` in S3."""
    folder = tmp_path_factory.mktemp
    bucket = s3.properties() | {"warehouse": f"s3://{BUCKET}/cloud", "io-impl": "org.apache.iceberg.aws.s3.S3FileIO"}
    database = f"jdbc:postgresql://127.0.0.1:{postgres.port}/postgres?user=lake&password={quote(PASSWORD, safe='')}"
    with (
        rest_server(folder("rest"), folder("classes")) as rest,
        rest_server(folder("cloud"), folder("classes"), bucket) as cloud,
    ):
        engine = Nunatak(folder("warehouse"), folder("lake"), {"rest": rest, "cloud": cloud, "pg": database})
        # Nunatak goes first, so that the catalogs that Spark opens are of our making.
        engine.sql(*(f"CREATE NAMESPACE {name}.db" for name in ["main", "lake", *engine.urls]))
        yield engine


@pytest.fixture(scope="session")
def spark(nunatak, tmp_path_factory):
    engine = Spark(nunatak, tmp_path_factory.mktemp("spark"))
    yield engine
    engine.session.stop()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Its executors have the bucket's second key."""
    keys = {"AWS_ACCESS_KEY_ID": "key1", "AWS_SECRET_ACCESS_KEY": KEYS["key1"]}
    with clusters.started(tmp_path_factory.mktemp("cluster"), keys) as running:
        yield running


@pytest.fixture(scope="session")
def duck():
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as connection:
        for name in ("avro", "httpfs", "iceberg", "delta"):
            package = Path(importlib.import_module(f"duckdb_extension_{name}").__file__).parent
            connection.load_extension(str(next(package.rglob(f"{name}.duckdb_extension"))))
        yield connection


@pytest.fixture
def catalog():
    """Parametrize `catalog` to put `table` in another."""
    return "lake"


@pytest.fixture
def table(request, catalog):
    """A table name that no other test uses."""
    return f"{catalog}.db." + re.sub(r"\W+", "_", request.node.name).strip("_").lower()


@pytest.fixture
def root(tmp_path):
    """The folder of `delta`."""
    return tmp_path / "t"


@pytest.fixture
def delta(root):
    """A Delta table's name in both engines."""
    return f"delta.`{root}`"


@pytest.fixture
def agree(spark, nunatak):
    """Runs a query in both engines, checks that they give the same rows, and returns these."""

    def run(query):
        ours = nunatak.rows(query)
        assert ours == spark.rows(query), f"Nunatak (left) and Spark (right) differ on {query}"
        return ours

    return run


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("served")) as running:
        yield running
