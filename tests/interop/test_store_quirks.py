"""Where real stores, file systems and credentials depart from the simplest case."""

import json
import subprocess
import uuid
from urllib.parse import parse_qs

import pytest

from servers import Proxy, Reply, Request
from shells import Shell
from stores import BUCKET, KEYS, free_ports


@pytest.fixture
def proxy(s3):
    with Proxy(s3.url) as server:
        yield server
        server.shutdown()


@pytest.fixture
def shell(s3, proxy, tmp_path):
    return Shell(tmp_path, [f"SET {key} = '{value}'" for key, value in s3.properties(proxy.url).items()])


@pytest.fixture
def prefix():
    return uuid.uuid4().hex


def also_listing(*keys):
    """A rule that adds empty objects to listings, since SeaweedFS cannot hold such keys."""

    def rule(request):
        reply = request.forward()
        if "list-type=2" in request.path:
            entry = "<Contents><Key>{}</Key><Size>0</Size><LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
            (asked,) = parse_qs(request.path.partition("?")[2])["prefix"]
            entries = "".join(entry.format(key) for key in keys if key.startswith(asked))
            reply.body = reply.body.replace(b"<Contents>", entries.encode() + b"<Contents>", 1)
        return reply

    return rule


def test_a_folders_marker_is_no_file(shell, s3, proxy, prefix):
    s3.client.put_object(Bucket=BUCKET, Key=f"{prefix}/k=7/f.csv", Body=b"n\n5\n")
    proxy.rule = also_listing(f"{prefix}/", f"{prefix}/k=7/", f"{prefix}/k=8/")
    assert shell.lines(f"FROM 's3://{BUCKET}/{prefix}/'") == ["5,7"]


def test_a_key_with_two_slashes_stops_a_read_of_its_folder_but_no_vacuum(shell, s3, proxy, prefix):
    shell.lines(f"CREATE TABLE t LOCATION 's3://{BUCKET}/{prefix}' AS SELECT 5 AS n")
    proxy.rule = also_listing(f"{prefix}/data//odd.parquet")
    shell.lines("VACUUM t")
    assert shell.lines("FROM t") == ["5"]
    assert "has //" in shell.error(f"FROM 's3://{BUCKET}/{prefix}/data/'")


def test_an_upload_that_s3_calls_stalled_is_sent_again(shell, proxy, prefix):
    proxy.answer("body", lambda _: Reply(400, b"<Error><Code>RequestTimeout</Code><Message>Idle.</Message></Error>"))
    shell.lines(f"COPY (SELECT 5 AS n) TO 's3://{BUCKET}/{prefix}.csv'")
    assert [request.command for request in proxy.seen if request.body] == ["PUT", "PUT"]
    assert shell.lines(f"FROM 's3://{BUCKET}/{prefix}.csv'") == ["5"]


def test_files_are_deleted_where_batches_are_refused(shell, s3, proxy, prefix):
    proxy.rule = lambda request: Reply(400) if "?delete" in request.path else Request.forward(request)
    shell.lines(f"CREATE TABLE t LOCATION 's3://{BUCKET}/{prefix}' AS SELECT 5 AS n", "DROP TABLE t PURGE")
    assert [key for key in s3.keys(prefix) if not key.endswith("/")] == []


def test_a_profiles_endpoint_for_s3_goes_before_its_general_one(s3, prefix, tmp_path):
    s3.client.put_object(Bucket=BUCKET, Key=f"{prefix}.csv", Body=b"n\n5\n")
    lines = ["[default]", "aws_access_key_id = key0", f"aws_secret_access_key = {KEYS['key0']}", "services = own"]
    lines += [f"endpoint_url = http://127.0.0.1:{free_ports(1)[0]}", "[services own]", "s3 ="]
    (tmp_path / "aws").write_text("\n".join([*lines, f"  endpoint_url = {s3.url}\n"]))
    assert Shell(tmp_path, AWS_CONFIG_FILE=tmp_path / "aws").lines(f"FROM 's3://{BUCKET}/{prefix}.csv'") == ["5"]


def test_googles_external_account_exchanges_its_token(proxy, tmp_path):
    headers = {"ETag": '"1"', "Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT", "Content-Range": "bytes 0-3/4"}

    def google(request):
        if request.path == "/sts":
            return Reply(200, {"access_token": "for-" + parse_qs(request.body.decode())["subject_token"][0]})
        return Reply(206 if "Range" in request.headers else 200, b"n\n5\n", headers)

    proxy.rule = google
    (tmp_path / "jwt").write_text("ci\n")
    account = {"type": "external_account", "audience": "pool", "subject_token_type": "jwt"}
    account |= {"token_url": f"{proxy.url}/sts", "credential_source": {"file": "jwt"}}
    (tmp_path / "account.json").write_text(json.dumps(account))
    shell = Shell(tmp_path, [f"SET gcs.service.host = '{proxy.url}'"], GOOGLE_APPLICATION_CREDENTIALS="account.json")
    assert shell.lines("FROM 'gs://lake/f.csv'") == ["5"]
    assert {request.headers["Authorization"] for request in proxy.seen[1:]} == {"Bearer for-ci"}


@pytest.mark.parametrize(("errno", "succeeds"), [("EINVAL", True), ("EIO", False)])
def test_only_a_mount_that_cannot_sync_folders_is_excused(tmp_path, errno, succeeds):
    source = "#include <errno.h>\n#include <sys/stat.h>\n"
    source += f"int fsync(int fd) {{ struct stat s; fstat(fd, &s); errno = {errno}; return -S_ISDIR(s.st_mode); }}"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-o", tmp_path / "sync.so", "-"], input=source.encode(), check=True
    )
    result = Shell(tmp_path, LD_PRELOAD=tmp_path / "sync.so").run("CREATE TABLE t AS SELECT 5 AS n")
    assert (result.returncode == 0) == succeeds, result.stderr
