"""A REST catalog behind a proxy that loses, delays and refuses."""

import json
import re
import socket
import time
from hashlib import sha256
from pathlib import Path
from urllib.parse import parse_qs

import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from engines import Nunatak
from servers import Proxy, Reply, Request

FEW_TRIES = "'rest.client.max-retries' '2'"
QUICK = f"'rest.client.socket-timeout-ms' '3000', {FEW_TRIES}"


@pytest.fixture
def catalog():
    return "rest"


@pytest.fixture
def proxy(nunatak, table):
    nunatak.sql(f"CREATE TABLE {table} AS SELECT 0 AS n")
    with Proxy(nunatak.rest) as server:
        yield server
        server.shutdown()


@pytest.fixture
def through(nunatak, proxy):
    """Runs statements with `rest` attached through the proxy."""

    def run(*statements, options=FEW_TRIES):
        return Nunatak(nunatak.warehouse).run(f"ATTACH '{proxy.url}' AS rest (TYPE rest, {options})", *statements)

    return run


def refuse(status, **headers):
    body = {"error": {"message": "not now", "type": "Trouble", "code": status}}
    return lambda _: Reply(status, body, {key.replace("_", "-"): value for key, value in headers.items()})


def applied_then(rule):
    return lambda request: request.forward() and rule(request)


def lose(_):
    return None


def sign_in_page(_):
    return Reply(200, b"<html>Please sign in</html>")


def stall(request):
    reply = request.forward()
    reply.stalls = True
    return reply


def amend(change):
    def rule(request):
        reply = request.forward()
        change(reply.body)
        return reply

    return rule


def data_files(nunatak, table):
    return set(Path(nunatak.column(f"SELECT file_path FROM {table}.files")[0]).parent.glob("*.parquet"))


@pytest.mark.parametrize(
    ("rule", "commits"),
    [
        pytest.param(applied_then(lose), 1, id="lost"),
        pytest.param(stall, 1, id="stalled"),
        pytest.param(applied_then(refuse(500)), 1, id="500"),
        pytest.param(applied_then(refuse(503, Retry_After=0)), 2, id="503 after"),
        pytest.param(refuse(503, Retry_After=0), 2, id="503 before"),
        pytest.param(applied_then(Request.forward), 1, id="sent twice"),
        pytest.param(applied_then(refuse(400)), 1, id="400 after"),
        pytest.param(refuse(429), 2, id="429"),
    ],
)
def test_a_commit_lands_once(nunatak, proxy, through, table, rule, commits):
    proxy.answer("is_commit", rule)
    result = through(f"INSERT INTO {table} VALUES (1)", options=QUICK if rule is stall else FEW_TRIES)
    assert (result.returncode, proxy.commits()) == (0, commits), result.stderr
    assert nunatak.column(f"FROM {table} ORDER BY n") == [0, 1]


@pytest.mark.parametrize(
    "rule",
    [lose, refuse(503), refuse(504), sign_in_page],
    ids=["lost", "503", "504", "a page"],
)
def test_a_commit_in_doubt_keeps_its_files_and_may_land_later(nunatak, proxy, through, table, rule):
    proxy.answer("is_commit", rule)
    result = through(f"INSERT INTO {table} VALUES (1)")
    assert (result.returncode, proxy.commits()) == (4, 1), result.stderr
    assert "may or may not have succeeded" in result.stderr
    assert nunatak.column(f"FROM {table}") == [0]
    assert next(request for request in proxy.seen if request.is_commit).forward().status == 200
    assert nunatak.column(f"FROM {table} ORDER BY n") == [0, 1]


@pytest.mark.parametrize("status", [403, 302, 429])
def test_a_refused_commit_leaves_nothing(nunatak, proxy, through, table, status):
    before = data_files(nunatak, table)
    proxy.answer("is_commit", *[refuse(status, Location=f"{proxy.url}/v1/config")] * 3)
    result = through(f"INSERT INTO {table} VALUES (1)")
    assert result.returncode == 1
    assert f"answered {status}" in result.stderr
    assert data_files(nunatak, table) == before


@pytest.mark.parametrize("rival", ["{}", "{}.branch_side"])
def test_a_commit_that_loses_a_race_is_built_again(nunatak, proxy, through, table, rival):
    nunatak.sql(f"ALTER TABLE {table} CREATE BRANCH side")
    rival = rival.format(table)

    def let_a_rival_in(request):
        # As from another machine: this one's writers would queue behind the waiting commit.
        held_back.forward()
        return request.forward()

    proxy.answer("is_commit", lose)
    through(f"INSERT INTO {rival} VALUES (1)")
    held_back = next(request for request in proxy.seen if request.is_commit)
    proxy.answer("is_commit", let_a_rival_in)
    result = through(f"INSERT INTO {table} VALUES (2)")
    assert (result.returncode, proxy.commits()) == (0, 3), result.stderr
    assert nunatak.column(f"FROM {table} UNION FROM {rival} ORDER BY n") == [0, 1, 2]


def test_expiry_spares_what_a_branch_made_at_the_last_moment_needs(nunatak, proxy, through, table):
    proxy.answer("is_commit", lose)
    (first,) = nunatak.column(f"SELECT snapshot_id FROM {table}.snapshots")
    nunatak.sql(f"INSERT OVERWRITE {table} VALUES (5)", f"ALTER TABLE {table} CREATE BRANCH late AS OF VERSION {first}")
    through(f"INSERT INTO {table}.branch_late VALUES (1)")
    rival = next(request for request in proxy.seen if request.is_commit)
    rival.body = rival.body.replace(f'"ref":"late","snapshot-id":{first}'.encode(), b'"ref":"late","snapshot-id":null')
    nunatak.sql(f"ALTER TABLE {table} DROP BRANCH late")
    proxy.answer("is_commit", lambda request: rival.forward().status == 200 and request.forward())
    result = through(f"CALL rest.system.expire_snapshots('{table}', TIMESTAMP '2999-01-01')")
    assert result.returncode == 0, result.stderr
    assert first not in nunatak.column(f"SELECT snapshot_id FROM {table}.snapshots")
    assert nunatak.column(f"FROM {table}.branch_late ORDER BY n") == [0, 1]


def test_a_creation_and_a_transaction_that_a_gateway_sends_twice_keep_their_files(nunatak, proxy, through, table):
    proxy.answer("is_commit", *[applied_then(Request.forward)] * 2)
    inserts = [f"INSERT INTO {name} VALUES (1)" for name in (table, f"{table}_2")]
    result = through(f"CREATE TABLE {table}_2 AS FROM {table}", "BEGIN", *inserts, "COMMIT")
    assert result.returncode == 0, result.stderr
    assert nunatak.column(f"FROM {table} UNION ALL FROM {table}_2 ORDER BY n") == [0, 0, 1, 1]


@pytest.mark.parametrize("rule", [refuse(409), refuse(400), lose], ids=["409", "400", "lost"])
def test_a_transaction_that_the_server_applies_in_part_is_no_success(nunatak, proxy, through, table, rule):
    def apply_the_first(request):
        request.body = json.dumps({"table-changes": json.loads(request.body)["table-changes"][:1]}).encode()
        return applied_then(rule)(request)

    nunatak.sql(f"CREATE TABLE {table}_2 (n BIGINT)")
    proxy.answer("is_commit", apply_the_first)
    result = through("BEGIN", f"INSERT INTO {table} VALUES (1)", f"INSERT INTO {table}_2 VALUES (2)", "COMMIT")
    assert (result.returncode, proxy.commits()) == (4, 1), result.stderr
    assert f"{table}_2" in result.stderr
    assert nunatak.column(f"FROM {table} UNION ALL FROM {table}_2 ORDER BY n") == [0, 1]


def test_a_drop_that_is_not_confirmed_purges_nothing(nunatak, proxy, through, table):
    proxy.rule = lambda request: sign_in_page(request) if request.command == "DELETE" else request.forward()
    assert through(f"DROP TABLE {table} PURGE").returncode == 4
    assert proxy.seen[-1].path.endswith("?purgeRequested=false")
    assert nunatak.column(f"FROM {table}") == [0]


def test_a_listing_is_whole_or_an_error(nunatak, proxy, through, table):
    nunatak.sql(*(f"CREATE TABLE {table}_{n} (n INT)" for n in range(5)))
    proxy.rule = lambda request: refuse(404)(request) if "pageToken" in request.path else request.forward()
    assert "answered 404" in through("SHOW TABLES IN rest.db").stderr


def test_creating_needs_no_right_to_read_the_namespace(nunatak, proxy, through, table):
    proxy.rule = lambda request: refuse(403)(request) if request.path.endswith("/db") else request.forward()
    assert through(f"CREATE TABLE {table}_2 AS FROM {table}").returncode == 0
    assert nunatak.column(f"FROM {table}_2") == [0]


def test_a_read_is_tried_again_within_bounds(proxy, through, table):
    proxy.answer("is_load", stall, refuse(429, Retry_After=1))
    started = time.monotonic()
    assert through(f"FROM {table}", options=QUICK).stdout == "n\n0\n"
    assert time.monotonic() - started > 4
    proxy.answer("is_load", lose, refuse(502), refuse(500))
    assert "answered 500 Internal Server Error: not now" in through(f"FROM {table}").stderr
    proxy.answer("is_load", refuse(503, Retry_After=3600))
    assert "answered 503" in through(f"FROM {table}").stderr


def test_a_refused_connection_names_the_server(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        error = Nunatak(tmp_path).error(f"ATTACH '{url}' AS rest (TYPE rest, {QUICK})")
    assert f"cannot attach rest: cannot connect to {url}" in error


@pytest.mark.parametrize("lifetime", [0, 3600])
def test_tokens_are_bought_and_renewed(nunatak, proxy, through, table, lifetime):
    """Each token serves one request, so one that claims a long life has to be renewed after a refusal."""
    tokens, refusals = [], []

    def rule(request):
        if request.path == "/sign-in":
            form = {key: value for key, (value,) in parse_qs(request.body.decode()).items()}
            wanted = {"grant_type": "client_credentials", "client_id": "me", "client_secret": "a:b&c", "scope": "all"}
            tokens.append(f"Bearer t{len(proxy.seen)}")
            assert request.headers["X-Realm"] == "north"
            return Reply(200 if form == wanted else 400, {"access_token": tokens[-1][7:], "expires_in": lifetime})
        if request.headers["Authorization"] in tokens and request.headers["X-Realm"] == "north":
            tokens.clear()
            return request.forward()
        refusals.append(request)
        return refuse(401)(request)

    proxy.rule = rule
    options = f"credential 'me:a:b&c', scope 'all', 'oauth2-server-uri' '{proxy.url}/sign-in', 'header.X-Realm' 'north'"
    result = through(f"INSERT INTO {table} VALUES (1)", options=options)
    assert result.returncode == 0, result.stderr
    assert bool(refusals) == (lifetime > 0)
    assert nunatak.column(f"FROM {table} ORDER BY n") == [0, 1]


@pytest.mark.parametrize("option", ["token 'hunter2'", "credential 'me:hunter2+/='"])
def test_a_secret_that_the_server_repeats_is_not_shown(proxy, through, option):
    proxy.rule = lambda request: Reply(401, {"error": f"who is {request.headers['Authorization']} {request.body}?"})
    error = through(options=option).stderr
    assert "answered 401 Unauthorized: who is" in error
    assert "***" in error
    assert "hunter2" not in error


@pytest.mark.parametrize(
    ("addition", "cause"),
    [
        ({"read-restrictions": {"required-row-filter": False}}, "read restrictions"),
        ({"read-restrictions": {"required-column-projections": [{"field-id": 1}]}}, "read restrictions"),
        ({"config": {"scan-planning-mode": "server"}}, "server-side scan planning"),
        ({"config": {"s3.remote-signing-enabled": "true"}}, "remote signing"),
    ],
    ids=["filter", "mask", "planning", "signing"],
)
def test_a_table_with_demands_is_refused(proxy, through, table, addition, cause):
    proxy.answer("is_load", amend(lambda body: body.update(addition)))
    result = through(f"FROM {table}")
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr


def test_the_servers_configuration_rules(proxy, through, table):
    def rule(request):
        if request.path == "/v1/config?warehouse=a%26b":
            return Reply(200, {"defaults": {}, "overrides": {"prefix": "x%20y/z", "namespace-separator": "%7C"}})
        assert "%1F" not in request.path
        request.path = request.path.replace("/v1/x%20y/z/", "/v1/tenant/one/").replace("%7C", "%1F")
        return request.forward()

    proxy.rule, options = rule, "warehouse 'a&b', prefix 'ours'"
    assert through(options=options).returncode == 0
    assert len(proxy.seen) == 1
    nested = ["CREATE NAMESPACE rest.piped.inner", "CREATE TABLE rest.piped.inner.t AS SELECT 1 AS n"]
    assert through(*nested, "FROM rest.piped.inner.t", options=options).stdout.endswith("n\n1\n")
    assert "separator" in through('CREATE NAMESPACE rest."a|b"', options=options).stderr
    assert "cannot have the name '..'" in through('CREATE TABLE rest.db.".." (n INT)', options=options).stderr
    # With no list of endpoints, it has no views.
    assert "no endpoint POST" in through(f"CREATE VIEW rest.db.unstored AS FROM {table}", options=options).stderr


def test_a_server_without_transactions_refuses_a_second_table(nunatak, proxy, through, table):
    nunatak.sql(f"CREATE TABLE {table}_2 (n INT)")
    proxy.answer("path", amend(lambda body: body["endpoints"].remove("POST /v1/{prefix}/transactions/commit")))
    result = through("BEGIN", f"INSERT INTO {table} VALUES (1)", f"INSERT INTO {table}_2 VALUES (1)", "COMMIT")
    assert "commits one table at a time" in result.stderr
    assert proxy.commits() == 0


def test_requests_are_signed_as_botocore_signs_them(proxy, through, table):
    keys = "'rest.access-key-id' 'id', 'rest.secret-access-key' 'secret', 'rest.session-token' 'session'"
    options = f"'rest.sigv4-enabled' 'true', 'rest.signing-name' 'glue', 'rest.signing-region' 'eu-west-1', {keys}"
    result = through(
        f"INSERT INTO {table} VALUES (1)", 'CREATE NAMESPACE rest."a b".c', options=f"{options}, warehouse '1:a/b'"
    )
    assert result.returncode == 0, result.stderr
    for seen in proxy.seen:
        names, signature = re.fullmatch(
            r".*/eu-west-1/glue/.*Headers=(.*), Signature=(.*)", seen.headers["Authorization"]
        ).groups()
        request = AWSRequest(
            seen.command, proxy.url + seen.path, {name: seen.headers[name] for name in names.split(";")}
        )
        request.context["timestamp"] = seen.headers["X-Amz-Date"]
        signer = SigV4Auth(Credentials("id", "secret"), "glue", "eu-west-1")
        assert signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request) == signature
        assert (seen.headers["X-Amz-Content-SHA256"], seen.headers["X-Amz-Security-Token"]) == (
            sha256(seen.body).hexdigest(),
            "session",
        )


def test_a_tables_own_token_is_used_until_it_is_refused(proxy, through, table):
    refusals = [refuse(401)]

    def rule(request):
        if request.is_commit and refusals:
            return refusals.pop()(request)
        return (
            amend(lambda body: body.update(config={"token": "table"}))(request)
            if request.is_load
            else request.forward()
        )

    proxy.rule = rule
    assert through(f"INSERT INTO {table} VALUES (1)", options="token 'catalog'").returncode == 0
    assert [seen.headers["Authorization"] for seen in proxy.seen if seen.is_commit] == [
        "Bearer table",
        "Bearer catalog",
    ]


def test_a_server_that_cannot_stage_creates_at_once(spark, proxy, through, table):
    proxy.rule = lambda request: refuse(400)(request) if b'"stage-create":true' in request.body else request.forward()
    options = "'stage-create' 'false'"
    result = through(
        f"CREATE TABLE {table}_2 (n INT) PARTITIONED BY (bucket(4, n))",
        f"INSERT INTO {table}_2 VALUES (1)",
        options=options,
    )
    assert result.returncode == 0, result.stderr
    assert (spark.rows(f"FROM {table}_2"), spark.load(f"{table}_2").spec().isPartitioned()) == ([(1,)], True)
    assert "CREATE it, and then INSERT" in through(f"CREATE TABLE {table}_3 AS SELECT 1", options=options).stderr


def test_attaching_loads_and_lists_nothing(proxy, through, table):
    assert through(f"SELECT n FROM {table}").returncode == 0
    assert [seen.path.split("/")[-1] for seen in proxy.seen] == ["config", table.split(".")[-1]]
