"""Tables and plain files in S3 and Azure, and what goes wrong on the way to a bucket."""

import itertools
import re
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs

import pytest
from azure.storage.blob import BlobServiceClient, generate_container_sas

from engines import Nunatak
from servers import Proxy, Reply, Request
from stores import BUCKET, KEYS, azure_server, free_ports, options

# About 20 MB, which no codec shrinks.
NOISE = "SELECT value AS id, sha512(CAST(value AS STRING)) AS noise FROM range(300000)"


@pytest.fixture
def prefix():
    return uuid.uuid4().hex


@pytest.fixture
def proxy(s3):
    with Proxy(s3.url) as server:
        yield server
        server.shutdown()


@pytest.fixture
def hadoop(s3, proxy, prefix, tmp_path):
    """A shell in a Hadoop catalog in the bucket, through the proxy."""
    properties = options(s3.properties(proxy.url) | {"storage.max-retries": 2, "storage.part-size-bytes": 5 << 20})
    engine = Nunatak(tmp_path, setup=[f"ATTACH 's3a://{BUCKET}/{prefix}' AS h (TYPE hadoop, {properties})"])
    engine.sql("CREATE NAMESPACE h.db", "CREATE TABLE h.db.t AS SELECT 0 AS n")
    proxy.seen.clear()
    return engine


def s3_error(status, code, **headers):
    body = f"<Error><Code>{code}</Code><Message>No.</Message><Token-0>very-secret-token</Token-0></Error>".encode()
    return lambda _: Reply(status, body, {key.replace("_", "-"): value for key, value in headers.items()})


def stall(request):
    reply = request.forward()
    reply.stalls = True
    return reply


def metric(engine, query, name):
    plan = "".join(row["plan"] for row in engine.texts(f"EXPLAIN ANALYZE {query}"))
    return re.search(rf"{name}=([\d.]+ ?\w*)", plan)[1]


def test_a_hadoop_catalog_in_a_bucket_loses_no_writer_and_duckdb_reads_it(hadoop, s3, duck, prefix):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: hadoop.sql(*["UPDATE h.db.t SET n = n + 1"] * 3), range(4)))
    hadoop.sql("CREATE TABLE h.db.p PARTITIONED BY (s) AS FROM (VALUES ('a/b #%20東', 1), ('', 2)) v(s, n)")
    assert [row["tableName"] for row in hadoop.texts("SHOW TABLES IN h.db")] == ["p", "t"]
    assert hadoop.rows("FROM h.db.p ORDER BY n") == [("a/b #%20東", 1), ("", 2)]
    assert hadoop.column("FROM h.db.t") == [12]
    endpoint = f"ENDPOINT '{s3.url.removeprefix('http://')}', URL_STYLE 'path', USE_SSL false"
    duck.execute(f"CREATE OR REPLACE SECRET own (TYPE s3, KEY_ID 'key0', SECRET '{KEYS['key0']}', {endpoint})")
    assert duck.execute(f"FROM iceberg_scan('s3a://{BUCKET}/{prefix}/db/t')").fetchall() == [(12,)]
    duck.execute("DROP SECRET own")
    hadoop.sql("DROP NAMESPACE h.db CASCADE")
    assert s3.keys(prefix) == []


def test_upkeep_takes_both_schemes_for_one(hadoop, s3, prefix):
    hadoop.sql("INSERT INTO h.db.t VALUES (1)", "INSERT OVERWRITE h.db.t VALUES (2)")
    stray = f"{prefix}/db/t/data/stray.parquet"
    s3.client.put_object(Bucket=BUCKET, Key=stray, Body=b"x")
    for scheme in ("s3", "s3a"):
        folder = f"location => '{scheme}://{BUCKET}/{prefix}/db/t'"
        call = f"CALL h.system.remove_orphan_files('db.t', {folder}, older_than => '2999-01-01', dry_run => true)"
        assert [row["orphan_file_location"] for row in hadoop.texts(call)] == [f"s3://{BUCKET}/{stray}"]
    hadoop.sql("CALL h.system.expire_snapshots('db.t', older_than => '2999-01-01')")
    assert (len(s3.keys(f"{prefix}/db/t/data")), hadoop.column("FROM h.db.t")) == (2, [2])


def test_a_store_that_ignores_the_condition_is_not_committed_to(hadoop, proxy, s3, prefix):
    before = s3.keys(prefix)
    proxy.rule = lambda request: (
        Reply(200, b"", {"ETag": '"x"'}) if request.headers["If-None-Match"] else request.forward()
    )
    assert "cannot create a file only if it is absent" in hadoop.error("INSERT INTO h.db.t VALUES (1)")
    assert (s3.keys(prefix), hadoop.column("FROM h.db.t")) == (before, [0])


@pytest.mark.parametrize(
    "rule",
    [
        lambda request: request.forward() and None,
        lambda request: request.forward() and s3_error(500, "InternalError")(request),
        lambda request: request.forward() and Reply(200, b""),
    ],
    ids=["lost", "500", "no ETag"],
)
def test_a_commit_whose_reply_is_lost_knows_its_own_file(hadoop, proxy, rule):
    proxy.answer("is_version", rule)
    hadoop.sql("INSERT INTO h.db.t VALUES (1)")
    assert hadoop.column("FROM h.db.t ORDER BY n") == [0, 1]


def test_a_commit_in_doubt_keeps_its_files_and_may_land_later(hadoop, proxy):
    proxy.rule = lambda request: None if request.is_version else request.forward()
    result = hadoop.run("INSERT INTO h.db.t VALUES (1)")
    assert (result.returncode, hadoop.column("FROM h.db.t")) == (4, [0]), result.stderr
    assert next(request for request in proxy.seen if request.is_version).forward().status == 200
    assert hadoop.column("FROM h.db.t ORDER BY n") == [0, 1]


def overtaken(hadoop, proxy, *statements):
    """Runs an INSERT whose commit is held up until the statements are done."""

    def hold(request):
        proxy.rule = Request.forward
        hadoop.sql(*statements)
        return request.forward()

    proxy.answer("is_version", hold)
    return hadoop.run("INSERT INTO h.db.t VALUES (1)")


def test_a_change_of_codec_gives_a_version_no_second_name(hadoop, proxy):
    codec = "ALTER TABLE h.db.t SET TBLPROPERTIES ('write.metadata.compression-codec' = '{}')"
    hadoop.sql(codec.format("gzip"))
    assert overtaken(hadoop, proxy, codec.format("none")).returncode == 0
    assert hadoop.column("FROM h.db.t ORDER BY n") == [0, 1]


def test_a_version_that_was_made_and_deleted_is_no_commit(hadoop, proxy):
    tidy = "'write.metadata.delete-after-commit.enabled' = 'true', 'write.metadata.previous-versions-max' = '1'"
    hadoop.sql(f"ALTER TABLE h.db.t SET TBLPROPERTIES ({tidy})")
    result = overtaken(hadoop, proxy, *["INSERT INTO h.db.t VALUES (2)"] * 4)
    assert (result.returncode, hadoop.column("FROM h.db.t ORDER BY n")) == (4, [0, 2, 2, 2, 2]), result.stderr


def test_a_refused_commit_leaves_nothing_and_shows_no_secret(hadoop, proxy, s3, prefix):
    before = s3.keys(prefix)
    proxy.answer("is_version", s3_error(403, "AccessDenied"))
    error = hadoop.error("INSERT INTO h.db.t VALUES (1)")
    assert ("403 Forbidden AccessDenied" in error, "very-secret" in error, s3.keys(prefix)) == (True, False, before)


def test_a_read_is_tried_again_within_bounds(hadoop, proxy):
    hadoop.setup.append("SET storage.timeout = 3")
    for rule, pause in [
        (s3_error(503, "SlowDown", Retry_After=2), 2),
        (s3_error(429, "Busy"), 0),
        (stall, 3),
        (lambda _: None, 0),
    ]:
        proxy.answer("is_data_read", rule)
        start = time.monotonic()
        assert hadoop.column("SELECT n + 1 FROM h.db.t") == [1]
        assert time.monotonic() - start >= pause
    for rule, cause in [
        (stall, "sent nothing for 3 s"),
        (s3_error(503, "SlowDown", Retry_After=999), "asks for a pause"),
    ]:
        proxy.answer("is_data_read", *[rule] * 9)
        assert cause in hadoop.error("FROM h.db.t")


def test_mistakes_are_named(s3, tmp_path):
    (closed,) = free_ports(1)
    for bucket, change, cause in [
        (BUCKET, {"s3.endpoint": f"http://127.0.0.1:{closed}"}, f"cannot connect to 127.0.0.1:{closed}"),
        (BUCKET, {"s3.secret-access-key": "very-wrong"}, "SignatureDoesNotMatch"),
        (BUCKET, {"s3.access-key-id": "", "s3.secret-access-key": ""}, "there are no AWS credentials"),
        (BUCKET, {"s3.endpoint": "127.0.0.1:1"}, "must be a plain URL"),
        ("absent", {}, "there is no such bucket"),
    ]:
        given = options(s3.properties() | {"storage.max-retries": 1} | change)
        attach = f"ATTACH 's3://{bucket}/w' AS h (TYPE hadoop, {given})"
        error = Nunatak(tmp_path, setup=[attach]).error("SHOW NAMESPACES IN h")
        assert (cause in error, "very-" in error) == (True, False), error


def test_a_large_file_goes_up_in_parts_and_comes_down_in_few_requests(hadoop, proxy, s3, prefix):
    groups = "TBLPROPERTIES ('write.parquet.row-group-size-bytes' = '8000000')"
    hadoop.sql("SET datafusion.execution.target_partitions = 1", f"CREATE TABLE h.db.big {groups} AS {NOISE}")
    assert sum("partNumber" in request.path for request in proxy.seen) >= 3
    hadoop.sql("DELETE FROM h.db.big WHERE id % 1000 = 7")
    differences = f"SELECT count(*) FROM ({NOISE} WHERE value % 1000 <> 7 EXCEPT FROM h.db.big)"
    assert hadoop.rows(f"SELECT count(noise), ({differences}) FROM h.db.big") == [(299_700, 0)]

    proxy.seen.clear()
    point = "SELECT noise FROM h.db.big WHERE id = 150000"
    assert int(metric(hadoop, point, "storage_requests")) == len(proxy.seen)
    assert sum(request.is_data_read for request in proxy.seen) <= 3
    assert re.fullmatch(r"[1-4]\.\d+ MB?", metric(hadoop, point, "storage_bytes"))

    proxy.seen.clear()
    hadoop.sql("SELECT max(noise) FROM h.db.big", "SELECT min(noise) FROM h.db.big")
    manifests = [request.path for request in proxy.seen if request.path.endswith((".avro", ".puffin"))]
    assert 0 < len(manifests) == len(set(manifests))
    # The footer once, and each row group once for each query.
    assert sum(request.is_data_read for request in proxy.seen) <= 1 + 2 * 3
    limited = Nunatak(hadoop.warehouse, setup=[*hadoop.setup, "SET datafusion.runtime.memory_limit = '4M'"])
    assert limited.rows("SELECT count(*) FROM h.db.big WHERE length(encode(noise, 'hex')) = 128") == [(299_700,)]

    before = s3.keys(prefix)
    failing = f"{NOISE} WHERE assert_true(value < 290000, 'late') IS NULL"
    assert "late" in hadoop.error(f"INSERT INTO h.db.big {failing}")
    assert (s3.keys(prefix), s3.client.list_multipart_uploads(Bucket=BUCKET, Prefix=prefix).get("Uploads")) == (
        before,
        None,
    )


def test_small_files_are_read_whole_and_together(hadoop, proxy):
    hadoop.sql("CREATE TABLE h.db.many PARTITIONED BY (id) AS SELECT value AS id, value * 2 AS twice FROM range(12)")
    waiting = []

    def wait_for_the_others(request):
        waiting.extend([request] if request.is_data_read else [])
        deadline = time.monotonic() + 20
        while request.is_data_read and len(waiting) < 12:
            if time.monotonic() > deadline:
                return Reply(404)
            time.sleep(0.01)
        return request.forward()

    proxy.rule = wait_for_the_others
    assert hadoop.rows("SELECT sum(twice) FROM h.db.many") == [(132,)]
    assert len(waiting) == 12
    proxy.rule = Request.forward
    proxy.seen.clear()
    assert hadoop.column("SELECT twice FROM h.db.many JOIN (VALUES (5)) v(id) USING (id)") == [10]
    assert hadoop.column("SELECT twice FROM h.db.many ORDER BY twice DESC LIMIT 2") == [22, 20]


def test_plain_files_are_written_and_read(s3, prefix, tmp_path, monkeypatch):
    folder = f"s3://{BUCKET}/{prefix}"
    engine = Nunatak(tmp_path, setup=[f"SET {key} = '{value}'" for key, value in s3.properties().items()])
    engine.sql(
        f"COPY (SELECT value AS id, value % 2 AS odd FROM range(4)) TO '{folder}/split/'"
        " STORED AS PARQUET PARTITIONED BY (odd)",
        f"COPY (SELECT 'é' AS s) TO '{folder}/one.csv'",
        f"CREATE TABLE kept LOCATION '{folder}/kept' AS FROM '{folder}/split' WHERE odd = 1",
    )
    assert s3.client.get_object(Bucket=BUCKET, Key=f"{prefix}/one.csv")["Body"].read() == "s\né\n".encode()
    assert "half" in engine.error(
        f"COPY (SELECT assert_true(value < 50000, 'half') IS NULL AS s FROM range(60000)) TO '{folder}/one.csv'"
    )
    assert "there is no such file" in engine.error(f"FROM '{folder}/absent.csv'")

    profile = tmp_path / "aws"
    profile.write_text(
        f"[profile lake]\naws_access_key_id=key1\naws_secret_access_key={KEYS['key1']}\nendpoint_url={s3.url}\n"
    )
    keys = {"AWS_ACCESS_KEY_ID": "key2", "AWS_SECRET_ACCESS_KEY": KEYS["key2"], "AWS_ENDPOINT_URL": s3.url}
    for environment in [keys, {"AWS_CONFIG_FILE": str(profile), "AWS_PROFILE": "lake"}]:
        with monkeypatch.context() as patch:
            for name, value in environment.items():
                patch.setenv(name, value)
            assert Nunatak(tmp_path).rows(f"FROM kept, '{folder}/*.csv' ORDER BY id") == [(1, 1, "é"), (3, 1, "é")]

    # A profile that is named wins over the environment's keys.
    for name, value in (keys | {"AWS_SECRET_ACCESS_KEY": "wrong", "AWS_CONFIG_FILE": str(profile)}).items():
        monkeypatch.setenv(name, value)
    assert Nunatak(tmp_path, setup=["SET s3.profile-name = 'lake'"]).column(f"FROM '{folder}/one.csv'") == ["é"]


class Vending:
    """Gives each reply of the catalog the next key, good for that table alone, and has the bucket enforce it."""

    def __init__(self, catalog, bucket):
        self.keys, self.scopes, self.lifetime = itertools.cycle(list(KEYS)[1:]), {}, 3600
        self.catalog, self.bucket, self.refused = catalog, bucket, 0
        catalog.rule, bucket.rule = self.vend, self.guard

    def vend(self, request):
        reply = request.forward()
        for credential in reply.body.get("storage-credentials", []) if isinstance(reply.body, dict) else []:
            key, expiry = next(self.keys), time.time() + self.lifetime
            self.scopes[key] = credential["prefix"].removeprefix("s3:/")
            credential["config"] = {"s3.access-key-id": key, "s3.secret-access-key": KEYS[key]}
            credential["config"]["s3.session-token-expires-at-ms"] = str(int(expiry * 1000))
            if "config" in reply.body:
                reply.body["config"]["s3.endpoint"] = self.bucket.url
        return reply

    def guard(self, request):
        scope = self.scopes.get(re.search(r"Credential=(\w+)", request.headers["Authorization"])[1])
        # A listing names its folder in the query, and a vended policy allows it for the table's own.
        bucket, _, query = request.path.partition("?")
        listed = [f"{bucket.rstrip('/')}/{prefix}" for prefix in parse_qs(query).get("prefix", [])]
        if scope and (any(path.startswith(scope) for path in [request.path, *listed]) or "delete" in request.path):
            return request.forward()
        self.refused += 1
        return s3_error(400, "ExpiredToken")(request)

    def expire_at(self, is_time):
        """All keys expire at the first such request."""

        def rule(request):
            if is_time(request):
                self.scopes.clear()
                self.bucket.rule = self.guard
            return self.guard(request)

        self.bucket.rule = rule


@pytest.fixture
def vending(nunatak, proxy):
    with Proxy(nunatak.urls["cloud"]) as catalog:
        vending = Vending(catalog, proxy)
        attach = f"ATTACH '{catalog.url}' AS cloud (TYPE rest, 'storage.part-size-bytes' '5242880')"
        vending.engine = Nunatak(nunatak.warehouse, setup=[attach])
        yield vending
        catalog.shutdown()


@pytest.mark.parametrize("catalog", ["cloud"])
def test_each_table_has_its_own_credentials(vending, agree, table):
    vending.engine.sql(f"CREATE TABLE {table}_a AS SELECT 1 AS n", f"CREATE TABLE {table}_b AS FROM {table}_a")
    vending.engine.sql("BEGIN", f"INSERT INTO {table}_a VALUES (2)", f"UPDATE {table}_b SET n = 3", "COMMIT")
    assert agree(f"SELECT a.n AS a, b.n AS b FROM {table}_a a, {table}_b b ORDER BY 1") == [(1, 3), (2, 3)]
    assert vending.refused == 0
    assert all(
        request.headers["X-Iceberg-Access-Delegation"] == "vended-credentials" for request in vending.catalog.seen
    )


@pytest.mark.parametrize("catalog", ["cloud"])
def test_credentials_that_expire_in_an_upload_and_in_a_scan_are_renewed(vending, table):
    vending.expire_at(lambda request: "partNumber=2" in request.path)
    vending.engine.sql("SET datafusion.execution.target_partitions = 1", f"CREATE TABLE {table} AS {NOISE}")
    in_upload, vending.refused = vending.refused, 0
    vending.expire_at(lambda request: request.is_data_read)
    assert vending.engine.rows(f"SELECT count(DISTINCT noise) FROM {table}") == [(300_000,)]
    assert (in_upload > 0, vending.refused > 0) == (True, True)
    assert sum(request.path.endswith("/credentials") for request in vending.catalog.seen) == 2

    vending.bucket.rule = s3_error(400, "ExpiredToken")
    error = vending.engine.error(f"FROM {table}")
    assert ("ExpiredToken" in error, "very-secret" in error) == (True, False)


@pytest.mark.parametrize("catalog", ["cloud"])
def test_credentials_are_renewed_before_they_expire(vending, table):
    vending.engine.sql(f"CREATE TABLE {table} AS FROM range(3)")
    vending.lifetime = 1
    vending.bucket.rule = lambda request: time.sleep(1.1 * request.path.endswith(".avro")) or vending.guard(request)
    assert vending.engine.rows(f"SELECT sum(value) FROM {table}") == [(3,)]
    assert any(request.path.endswith("/credentials") for request in vending.catalog.seen)
    assert vending.refused == 0


def test_executors_use_their_own_keys_and_get_none_of_the_clients(hadoop, cluster, proxy, s3, prefix):
    shell = hadoop.on(cluster)
    shell.sql("INSERT INTO h.db.t FROM range(1, 10)", "DELETE FROM h.db.t WHERE n % 2 = 1")
    assert shell.rows("SELECT count(*), sum(n) FROM h.db.t") == [(5, 20)]
    of_data = [request for request in proxy.seen if request.path.split("?")[0].endswith(".parquet")]
    keys = {(re.search(r"Credential=(\w+)", one.headers["Authorization"])[1], one.command) for one in of_data}
    # The client only looks whether the new files are there.
    assert keys == {("key1", "GET"), ("key1", "PUT"), ("key0", "HEAD")}

    settings = [f"SET {key} = '{value}'" for key, value in s3.properties(proxy.url).items()]
    shell, file = Nunatak(shell.warehouse, setup=settings).on(cluster), f"s3://{BUCKET}/{prefix}/f.parquet"
    shell.sql(f"COPY (FROM range(5)) TO '{file}'")
    read = cluster.total("bytes_scanned")
    assert shell.rows(f"SELECT sum(value % 2) FROM '{file}'") == [(2,)]
    assert cluster.total("bytes_scanned") > read
    assert proxy.url.encode() in cluster.sent, "the relay sees plans"
    assert KEYS["key0"].encode() not in cluster.sent
    assert not any(secret in cluster.logs() for secret in KEYS.values())


@pytest.mark.parametrize("catalog", ["cloud"])
def test_executors_use_vended_keys_and_never_get_the_catalogs_token(vending, cluster, agree, table):
    attach = f"ATTACH '{vending.catalog.url}' AS cloud (TYPE rest, token 'catalog-token')"
    shell, written = Nunatak(vending.engine.warehouse, setup=[attach]).on(cluster), cluster.total("rows_written")
    shell.sql(f"CREATE TABLE {table}_a AS FROM range(3)", f"CREATE TABLE {table}_b AS FROM {table}_a WHERE value > 0")
    assert agree(f"SELECT * FROM {table}_b ORDER BY 1") == [(1,), (2,)]
    assert (vending.refused, cluster.total("rows_written") - written) == (0, 5)

    vending.expire_at(lambda request: request.is_data_read)
    assert "vended when the statement began" in shell.error(f"FROM {table}_b")
    assert b"catalog-token" not in cluster.sent
    assert not any(secret in cluster.logs() for secret in ["catalog-token", "very-secret", *KEYS.values()])


def test_azure_holds_tables_and_files(tmp_path, monkeypatch):
    with azure_server(tmp_path) as connection:
        service = BlobServiceClient.from_connection_string(connection)
        expiry = datetime.now(UTC) + timedelta(hours=1)
        sas = generate_container_sas("acme", BUCKET, service.credential.account_key, permission="rl", expiry=expiry)
        folder = f"abfss://{BUCKET}@acme.dfs.core.windows.net/w"

        def engine(properties):
            return Nunatak(tmp_path, setup=[f"ATTACH '{folder}' AS h (TYPE hadoop, {options(properties)})"])

        writer = engine({"adls.connection-string": connection})
        writer.sql("CREATE NAMESPACE h.db", f"CREATE TABLE h.db.t AS {NOISE}", "CREATE TABLE h.db.c AS SELECT 0 AS n")
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda _: writer.sql(*["UPDATE h.db.c SET n = n + 1"] * 2), range(3)))
        writer.sql("DELETE FROM h.db.t WHERE id % 3 = 0")
        reader = engine({"adls.endpoint": service.url, "adls.sas-token.acme.dfs.core.windows.net": sas})
        assert reader.rows("SELECT count(DISTINCT noise), max(n) FROM h.db.t, h.db.c") == [(200_000, 6)]
        error = reader.error("DELETE FROM h.db.c")
        assert ("403" in error, "sig=" in error) == (True, False), error

        writer.sql("DROP NAMESPACE h.db CASCADE")
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", connection)
        Nunatak(tmp_path).sql(f"COPY (SELECT 1 AS n) TO '{folder}/one.json'")
        assert Nunatak(tmp_path).rows(f"FROM 'az://{BUCKET}/w/*.json'") == [(1,)]
        other = f"FROM 'abfss://{BUCKET}@other.invalid/w/one.json'"
        assert "not one of Azure's hosts" in Nunatak(tmp_path).error(other), "the string is for acme alone"
        assert list(service.get_container_client(BUCKET).list_blob_names()) == ["w/one.json"]


def test_gcs_gets_its_token_and_its_host(proxy, tmp_path):
    content = b"n\n7\n"
    headers = {"ETag": '"1"', "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
    proxy.rule = lambda _: Reply(200, content, headers)
    engine = Nunatak(tmp_path, setup=[f"SET gcs.service.host = '{proxy.url}'", "SET gcs.oauth2.token = 'abc'"])
    assert engine.rows("FROM 'gs://b/a.csv'") == [(7,)]
    assert {(request.path, request.headers["Authorization"]) for request in proxy.seen} == {
        ("/b/a%2Ecsv", "Bearer abc")
    }
