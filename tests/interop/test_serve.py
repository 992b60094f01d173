"""The server itself: tokens, TLS, limits, sessions and stopping."""

import http.client
import os
import socket
import sqlite3
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import adbc_driver_flightsql.dbapi
import grpc
import pyarrow as pa
import pytest
from pyspark.errors import PySparkException
from pyspark.sql.connect import proto

from serving import serve

CONNECT = proto.Plan.DESCRIPTOR.file.services_by_name["SparkConnectService"]
FLIGHT = "Handshake ListFlights GetFlightInfo PollFlightInfo GetSchema DoGet DoPut DoExchange DoAction ListActions"
METHODS = [f"/{CONNECT.full_name}/{method.name}" for method in CONNECT.methods]
METHODS += [f"/arrow.flight.protocol.FlightService/{name}" for name in FLIGHT.split()]
ENDLESS = "SELECT count(*) FROM range(1000000000000) t(id) WHERE id % 7 = 8"


def status(server, method, token, message=b""):
    with grpc.insecure_channel(f"127.0.0.1:{server.port}") as channel:
        call = channel.unary_stream(method)(message, metadata=[("authorization", f"Bearer {token}")] if token else [])
        return call.code() if not list(replies(call)) else grpc.StatusCode.OK


def replies(call):
    try:
        yield from call
    except grpc.RpcError:
        return


def test_every_method_refuses_a_missing_wrong_expired_or_dropped_token(server):
    expired = server.new_user("brief", expiry="EXPIRES IN 0 SECONDS")
    dropped, orphaned = server.new_user("boss"), server.new_user("gone")
    assert [server.get("/metrics", {"Authorization": f"Bearer {own}"})[0] for own in (dropped, orphaned)] == [200, 200]
    server.shell.sql(f"DROP TOKEN '{dropped.split('_')[1]}'", "DROP USER gone", "CREATE USER gone ADMIN")
    wrong = server.token[:-1] + ("0" if server.token[-1] != "0" else "1")
    for token in [None, wrong, expired, dropped, orphaned]:
        assert {method: status(server, method, token) for method in METHODS} == dict.fromkeys(
            METHODS, grpc.StatusCode.UNAUTHENTICATED
        )
        for path in ["/metrics", "/", "/health/"]:
            assert server.get(path, {"Authorization": f"Bearer {token}"} if token else {})[0] == 401
    plain = server.new_user("analyst", role="")
    assert {status(server, method, plain) for method in METHODS} == {grpc.StatusCode.PERMISSION_DENIED}
    refusals = {grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED}
    assert not {status(server, method, server.token) for method in METHODS} & refusals
    assert server.get("/health", {}) == (200, "ok\n")


def test_no_token_is_stored_shown_or_logged(server):
    secret = server.token.split("_")[2]
    assert server.get(f"/{server.token}?token={server.token}")[0] == 404
    with server.spark() as spark:
        assert spark.sql("SELECT current_user()").first()[0] == "boss"
        shown = str(spark.sql("SHOW TOKENS FOR Boss").collect())
    assert server.token.split("_")[1] in shown
    with sqlite3.connect(server.shell.warehouse / "catalog.db") as database:
        stored = "\n".join(database.iterdump())
    log = server.log.read_text()
    assert 'connect ExecutePlan user="boss" status=Ok' in log
    assert secret not in shown + stored + log + server.get("/metrics")[1]


def test_a_session_belongs_to_its_user(server):
    with server.spark() as mine, server.spark(server.new_user("other")) as theirs:
        mine.range(1).createTempView("private")
        theirs.client._session_id = mine.client._session_id
        assert not theirs.catalog.tableExists("private")
        assert mine.catalog.tableExists("private")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--listen", "192.0.2.1:0"], "--tls-cert"),
        (["--listen", "192.0.2.1:0", "--no-auth"], "only on a loopback address"),
        (["--listen", "127.0.0.1:0", "--tls-cert", os.devnull, "--tls-key", os.devnull], "has no private key"),
    ],
)
def test_an_unsafe_start_is_refused(tmp_path, options, cause):
    """The address is one that no machine has, and the refusal comes before it would be bound."""
    result = subprocess.run(
        [os.environ["NUNATAK"], "serve", tmp_path, *options], capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 1
    assert cause in result.stderr


def test_without_tokens_no_web_page_gets_an_answer(tmp_path):
    with serve(tmp_path, "--no-auth") as server:
        assert server.get("/metrics", {})[0] == 200
        assert server.get("/metrics", {"Host": f"rebound.example:{server.port}"})[0] == 403
        assert server.get("/metrics", {"Origin": "https://page.example"})[0] == 403


def test_tls(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    with serve(tmp_path, "--tls-cert", certificate, "--tls-key", key) as server:
        https = http.client.HTTPSConnection(
            "127.0.0.1", server.port, context=ssl.create_default_context(cafile=certificate)
        )
        https.request("GET", "/health")
        assert https.getresponse().read() == b"ok\n"
        login = {"username": "anyone", "password": server.token}
        login["adbc.flight.sql.client_option.tls_root_certs"] = certificate.read_text()
        with (
            adbc_driver_flightsql.dbapi.connect(f"grpc+tls://127.0.0.1:{server.port}", login) as link,
            link.cursor() as cursor,
        ):
            cursor.execute("SELECT 41 + 1")
            assert cursor.fetchall() == [(42,)]
        with pytest.raises((http.client.HTTPException, ConnectionError)):
            server.get("/health")


def test_a_request_over_the_limit_is_refused(server):
    for method in ["/spark.connect.SparkConnectService/ExecutePlan", "/arrow.flight.protocol.FlightService/DoGet"]:
        assert status(server, method, server.token, bytes((128 << 20) + 1)) == grpc.StatusCode.OUT_OF_RANGE


def test_an_idle_session_expires_and_its_client_is_told(tmp_path):
    with serve(tmp_path, "--idle-timeout", "2") as server, server.spark() as spark:
        spark.sql("CREATE TABLE t (id INT)")
        spark.sql("BEGIN")
        spark.sql("INSERT INTO t VALUES (1)")
        link = server.adbc()
        assert server.metric("sessions") == 2
        server.wait_for("sessions", 0)
        with pytest.raises(PySparkException, match="SESSION_CHANGED"):
            spark.sql("INSERT INTO t VALUES (2)")
        with pytest.raises(adbc_driver_flightsql.dbapi.Error, match="has expired"), link.cursor() as cursor:
            cursor.execute("INSERT INTO t VALUES (3)")
        link.close()
        assert server.shell.rows("FROM t") == []
        assert not list(server.shell.warehouse.rglob("*.parquet"))


def test_statements_wait_in_a_bounded_queue(tmp_path):
    with (
        serve(tmp_path, "--max-running", "1", "--max-waiting", "1") as server,
        server.spark() as busy,
        server.spark() as other,
        ThreadPoolExecutor() as pool,
    ):
        endless = pool.submit(busy.sql(ENDLESS).collect)
        server.wait_for("statements_running", 1)
        waiting = pool.submit(other.range(3).count)
        server.wait_for("statements_waiting", 1)
        with pytest.raises(PySparkException, match="the server is busy"):
            other.range(1).count()
        assert len(busy.interruptAll()) == 1
        with pytest.raises(PySparkException, match="OPERATION_CANCELED"):
            endless.result(60)
        assert waiting.result(60) == 3


CLIENTS = {
    "connect": "from pyspark.sql import SparkSession as S; "
    "S.builder.remote({url!r}).getOrCreate().sql({sql!r}).collect()",
    "flight": "import adbc_driver_flightsql.dbapi as d; c = d.connect('grpc://127.0.0.1:{port}', "
    "{{'username': '', 'password': {token!r}}}).cursor(); c.execute({sql!r}); c.fetchall()",
}


@pytest.mark.parametrize("protocol", CLIENTS)
def test_a_client_that_is_killed_cancels_its_query(server, protocol):
    code = CLIENTS[protocol].format(url=server.url(), port=server.port, token=server.token, sql=ENDLESS)
    with subprocess.Popen([sys.executable, "-c", code]) as client:
        try:
            server.wait_for("statements_running", 1)
        finally:
            client.kill()
    server.wait_for("statements_running", 0)


def test_a_slow_reader_holds_the_query_back(server):
    with server.spark() as spark:
        rows = spark.range(10**12).toLocalIterator()
        assert next(rows).id == 0
        time.sleep(2)
        assert server.metric("statements_running") == 1
        with open(f"/proc/{server.process.pid}/stat") as stat:
            before = int(stat.read().split()[13])
            time.sleep(2)
            stat.seek(0)
            assert int(stat.read().split()[13]) - before < 20, "it went on computing"
    server.wait_for("statements_running", 0)


def test_sigterm_lets_a_write_finish_and_takes_no_more(tmp_path):
    with serve(tmp_path) as server, server.adbc() as writer, server.adbc() as reader, ThreadPoolExecutor() as pool:
        cursors = [writer.cursor(), reader.cursor()]
        cursors[0].executescript("CREATE TABLE t (id BIGINT)")
        query = pool.submit(lambda: cursors[1].execute(ENDLESS).fetchall())
        server.wait_for("statements_running", 1)

        def batches():
            yield pa.record_batch({"id": [1, 2]})
            server.wait_for("statements_running", 2)
            server.process.terminate()
            assert query.exception(60)
            with pytest.raises(ConnectionError):
                socket.create_connection(("127.0.0.1", server.port))
            yield pa.record_batch({"id": [3]})

        upload = pa.RecordBatchReader.from_batches(pa.schema({"id": pa.int64()}), batches())
        assert cursors[0].adbc_ingest("t", upload, "append") == 3
        assert server.process.wait(60) == 0
        assert server.shell.column("FROM t ORDER BY id") == [1, 2, 3]
        for cursor in cursors:
            with suppress(adbc_driver_flightsql.dbapi.Error):
                cursor.close()
