"""COPY takes its target as it is written, and leaves the whole result or nothing."""

import uuid

import pytest
from azure.storage.blob import BlobServiceClient

from servers import Proxy, Reply
from shells import Shell
from stores import BUCKET, azure_server

FAILS_LATE = "SELECT value % 3 AS p, 1 / (value - 90000) AS n FROM range(100000)"
ODD_NAMES = ["at=09%3A30/a.csv", "v2#draft/b.csv", "what?/c d.csv", "[x]*.csv"]
TARGETS = ["old.csv'", "old/' STORED AS CSV", "new/' STORED AS PARQUET PARTITIONED BY (p)"]


def in_s3(s3, folder):
    return Shell(folder, [f"SET {key} = '{value}'" for key, value in s3.properties().items()])


def contents(folder):

    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


def test_a_name_on_disk_is_no_url_and_no_glob(tmp_path):
    Shell(tmp_path).lines(*(f"COPY (SELECT 1 AS n) TO 'out/{name}'" for name in ODD_NAMES))
    files = {name: text for name, text in contents(tmp_path / "out").items() if text}
    assert files == dict.fromkeys(ODD_NAMES, "n\n1\n")


def test_a_key_is_no_url_and_no_glob(s3, tmp_path):
    shell, prefix = in_s3(s3, tmp_path), uuid.uuid4().hex
    shell.lines(*(f"COPY (SELECT 1 AS n) TO 's3://{BUCKET}/{prefix}/{name}'" for name in ODD_NAMES))
    assert s3.keys(prefix) == sorted(f"{prefix}/{name}" for name in ODD_NAMES)
    assert shell.lines(f"FROM 's3://{BUCKET}/{prefix}/{ODD_NAMES[1]}'") == ["1"]


@pytest.mark.parametrize("target", TARGETS)
def test_a_failure_changes_nothing_on_disk(tmp_path, target):
    shell = Shell(tmp_path)
    for name in ["out/old.csv", "out/old/a.csv"]:
        shell.path(name).write_text("before")
    before = contents(tmp_path / "out")
    assert "zero" in shell.error(f"COPY ({FAILS_LATE}) TO 'out/{target}")
    assert contents(tmp_path / "out") == before


@pytest.mark.parametrize("target", TARGETS)
def test_a_failure_changes_nothing_in_a_bucket(s3, tmp_path, target):
    prefix = uuid.uuid4().hex
    s3.client.put_object(Bucket=BUCKET, Key=f"{prefix}/old.csv", Body=b"before")
    assert "zero" in in_s3(s3, tmp_path).error(f"COPY ({FAILS_LATE}) TO 's3://{BUCKET}/{prefix}/{target}")
    assert s3.keys(prefix) == [f"{prefix}/old.csv"]
    assert s3.client.get_object(Bucket=BUCKET, Key=f"{prefix}/old.csv")["Body"].read() == b"before"


def test_a_replaced_file_keeps_its_permissions_and_its_link(tmp_path):
    (tmp_path / "real.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to("real.csv")
    Shell(tmp_path).lines("COPY (SELECT 1 AS n) TO 'link.csv'", umask=0o022)
    assert ((tmp_path / "real.csv").stat().st_mode & 0o777, (tmp_path / "real.csv").read_text()) == (0o600, "n\n1\n")


@pytest.mark.parametrize("value", ["0", "false", "DATE '1970-01-01'", "''"])
def test_a_null_partition_value_stays_null(tmp_path, value):
    shell = Shell(tmp_path)
    shell.lines(f"COPY (FROM (VALUES (1, {value}), (2, NULL)) t(n, p)) TO 'd/' STORED AS PARQUET PARTITIONED BY (p)")
    assert shell.lines("SELECT n FROM 'd' WHERE p IS NULL") == ["2"]


def test_azure_is_asked_for_no_copy_and_no_batch(tmp_path):
    """A copy may still be pending when Azure answers, and OneLake refuses batches."""

    def refuse(request):
        is_refused = "comp=batch" in request.path or "x-ms-copy-source" in request.headers
        return Reply(400) if is_refused else request.forward()

    with azure_server(tmp_path) as connection:
        service = BlobServiceClient.from_connection_string(connection)
        container, server = service.get_container_client(BUCKET), service.url.split("/acme")[0]
        container.upload_blob("out.csv", b"before")
        with Proxy(server) as proxy:
            proxy.rule = refuse
            shell = Shell(tmp_path, AZURE_STORAGE_CONNECTION_STRING=connection.replace(server, proxy.url))
            shell.lines(f"COPY (SELECT 1 AS n) TO 'az://{BUCKET}/out.csv'")
            shell.lines(f"CREATE TABLE t LOCATION 'az://{BUCKET}/t' AS SELECT 1 AS n", "DROP TABLE t PURGE")
            proxy.shutdown()
        assert list(container.list_blob_names()) == ["out.csv"]
        assert container.download_blob("out.csv").readall() == b"n\n1\n"
