"""Iceberg Java's REST catalog behind a proxy that departs from the specification as the hosted services do."""

import json
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import pyarrow as pa
import pytest
from pyiceberg.catalog.rest import RestCatalog

from engines import Nunatak
from servers import Proxy, Reply

NO_STAGING = "'stage-create' 'false'"
BRIEF_RETRIES = "TBLPROPERTIES ('commit.retry.total-timeout-ms' = '1500')"
DELEGATION = "X-Iceberg-Access-Delegation"


@pytest.fixture
def catalog():
    return "rest"


@pytest.fixture
def db(nunatak, table):
    """A namespace of the test's own, whose table `t` has the row 1."""
    name = "rest." + table.split(".")[-1]
    nunatak.sql(f"CREATE NAMESPACE {name}", f"CREATE TABLE {name}.t {BRIEF_RETRIES} AS SELECT 1 AS n")
    return name


@pytest.fixture
def service(nunatak, tmp_path):
    """Gives a shell for a server with these quirks. Each may answer a request, and the first that does counts."""
    with Proxy(nunatak.rest) as proxy:

        def shell(*quirks, options=None):
            proxy.rule = lambda request: (
                next(filter(None, (quirk(request) for quirk in quirks)), None) or request.forward()
            )
            settings = ", ".join(filter(None, ["TYPE rest", "'rest.client.max-retries' '1'", options]))
            return Nunatak(tmp_path / "warehouse", setup=[f"ATTACH '{proxy.url}' AS rest ({settings})"])

        yield shell
        proxy.shutdown()


def route(request):
    """The method, and then the path's segments after the prefix."""
    path = urlsplit(request.path).path.removeprefix("/v1/").removeprefix("tenant/one/")
    return [request.command, *map(unquote, path.split("/"))]


def query(request):
    return dict(parse_qsl(urlsplit(request.path).query))


def creation(request):
    """The body of a request that creates or stages a table, and None for any other."""
    return json.loads(request.body) if request.command == "POST" and route(request)[3:] == ["tables"] else None


def updates(request, action):
    sent = json.loads(request.body).get("updates", []) if request.is_commit else []
    return [update for update in sent if update["action"] == action]


def refusal(status, message, kind="BadRequestException"):
    return Reply(status, {"error": {"code": status, "type": kind, "message": message}})


def amended(request, change):
    reply = request.forward()
    if reply.status == 200:
        change(reply.body)
    return reply


def listed(shell, db):
    schema = db.removeprefix("rest.")
    return shell.column(f"SELECT table_name FROM information_schema.tables WHERE table_schema = '{schema}' ORDER BY 1")


def assert_everyday_statements_work(shell, db):
    shell.sql(
        f"USE {db}",
        f"CREATE TABLE {db}.u (n BIGINT)",
        f"CREATE TABLE IF NOT EXISTS {db}.u (n BIGINT)",
        f"CREATE OR REPLACE TABLE {db}.v AS FROM t",
        f"ALTER TABLE {db}.v RENAME TO {db}.w",
        f"DROP TABLE {db}.u",
        f"DROP TABLE IF EXISTS {db}.absent",
        f"ALTER TABLE {db}.w CREATE BRANCH b",
        f"INSERT INTO {db}.w.branch_b VALUES (2)",
    )
    assert shell.column(f"FROM {db}.w.branch_b ORDER BY n") == [1, 2]
    assert shell.column(f"SELECT count(*) FROM {db}.t.snapshots") == [1]
    assert [row["tableName"] for row in shell.texts(f"SHOW TABLES IN {db}")] == ["t", "w"]


def no_endpoints(request):
    return route(request) == ["GET", "config"] and amended(request, lambda body: body.pop("endpoints"))


@pytest.mark.parametrize("status", [404, 400])
def test_namespaces_of_one_level_as_in_glue(service, db, status):
    """`status` is its answer to a path that has a namespace of two levels."""

    def flat(request):
        if "parent" in query(request):
            return refusal(400, "Multipart namespaces are not supported")
        return "%1F" in request.path and refusal(status, "Multipart namespaces are not supported")

    shell = service(no_endpoints, flat)
    assert_everyday_statements_work(shell, db)
    assert listed(shell, db) == ["t", "w"]
    assert db.removeprefix("rest.") in shell.run(".tables").stdout


def test_glue_is_told_a_location_below_the_namespaces(nunatak, service, db, tmp_path):
    def needs_a_location(request):
        body = creation(request)
        return body and not body.get("location") and refusal(400, "Location information cannot be null")

    shell = service(no_endpoints, needs_a_location, options=NO_STAGING)
    nunatak.sql(f"CREATE NAMESPACE {db}_placed LOCATION '{tmp_path}/placed'")
    shell.sql(f"CREATE TABLE {db}_placed.u (n INT)", f"INSERT INTO {db}_placed.u VALUES (1)")
    (file,) = nunatak.column(f"SELECT file_path FROM {db}_placed.u.files")
    assert Path(file).is_relative_to(tmp_path / "placed")


@pytest.mark.parametrize("second", ["SELECT 1", "DELETE FROM {db}.t"], ids=["one table", "two tables"])
def test_a_transaction_that_glue_only_acknowledges_is_no_success(nunatak, service, db, second):
    def has_no_transactions(request):
        body = {"Output": {"__type": "com.amazon.coral.service#UnknownOperationException"}, "Version": "1.0"}
        return route(request) == ["POST", "transactions", "commit"] and Reply(200, body)

    nunatak.sql(f"CREATE TABLE {db}.u (n BIGINT)")
    shell = service(no_endpoints, has_no_transactions, options=NO_STAGING)
    result = shell.run("BEGIN", f"INSERT INTO {db}.u FROM {db}.t", second.format(db=db), "COMMIT")
    assert nunatak.column(f"FROM {db}.u") == ([1] if result.returncode == 0 else [])
    assert nunatak.column(f"FROM {db}.t") == ([] if result.returncode == 0 and "DELETE" in second else [1])


def test_a_namespace_is_created_though_glue_fails_to_look_for_it(nunatak, service, db):
    def fails_for_a_missing_one(request):
        is_missing = request.command == "GET" and len(route(request)) == 3 and request.forward().status == 404
        return is_missing and refusal(500, "Internal error", "InternalServerError")

    service(fails_for_a_missing_one).sql(f"CREATE NAMESPACE {db}_new", f"CREATE NAMESPACE IF NOT EXISTS {db}_new")
    nunatak.sql(f"DROP NAMESPACE {db}_new")


def test_a_glue_table_of_another_format_is_not_called_missing(nunatak, service, db):
    def is_a_hive_table(request):
        is_hive = route(request)[3:] == ["tables", "hive"]
        return is_hive and refusal(404, "Input table is not an iceberg table", "NoSuchIcebergTableException")

    nunatak.sql(f"CREATE TABLE {db}.hive (h INT)")
    shell = service(is_a_hive_table)
    columns = f"SELECT column_name FROM information_schema.columns WHERE table_schema = '{db.removeprefix('rest.')}'"
    assert shell.column(columns) == ["n"]
    assert "not an iceberg table" in shell.error(f"FROM {db}.hive")


def test_s3_tables_is_told_that_a_table_is_not_staged(service, db):
    def demands_the_field(request):
        body = creation(request)
        return body and body.get("stage-create") is not False and refusal(400, "stage-create must be false")

    shell = service(no_endpoints, demands_the_field, options=NO_STAGING)
    shell.sql(f"CREATE TABLE {db}.u (n BIGINT)", f"INSERT INTO {db}.u FROM {db}.t")
    assert shell.column(f"FROM {db}.u") == [1]


def test_s3_tables_is_asked_to_purge_only_by_purge(nunatak, service, db):
    def only_purges(request):
        is_plain = request.command == "DELETE" and query(request).get("purgeRequested") != "true"
        return is_plain and refusal(400, "S3 Tables only supports dropping tables with purge enabled")

    shell = service(no_endpoints, only_purges, options=NO_STAGING)
    assert "purge enabled" in shell.error(f"DROP TABLE {db}.t")
    assert nunatak.column(f"FROM {db}.t") == [1]
    shell.sql(f"DROP TABLE {db}.t PURGE")
    assert nunatak.texts(f"SHOW TABLES IN {db}") == []


def test_polaris_without_the_right_to_list_the_catalog(service, db):
    def hides_the_top(request):
        is_top = route(request) == ["GET", "namespaces"] and "parent" not in query(request)
        return is_top and refusal(403, "not authorized for op LIST_NAMESPACES", "ForbiddenException")

    shell = service(hides_the_top)
    assert_everyday_statements_work(shell, db)
    assert "LIST_NAMESPACES" in shell.error("SHOW NAMESPACES IN rest")


def test_polaris_without_credentials_to_vend(service, db):
    def cannot_vend(request):
        is_asked = "vended-credentials" in request.headers.get(DELEGATION, "")
        message = "Credential vending was requested for table t, but no credentials are available"
        return is_asked and (request.is_load or creation(request)) and refusal(400, message, "IllegalArgumentException")

    shell = service(cannot_vend)
    shell.sql(f"CREATE TABLE {db}.u AS FROM {db}.t")
    assert shell.column(f"FROM {db}.u") == [1]


@pytest.mark.parametrize("lands", [True, False])
def test_a_commit_in_doubt_that_polaris_calls_a_bad_request_keeps_its_files(nunatak, service, db, lands):
    commits = []

    def goes_down(request):
        if commits:
            return refusal(503, "The metastore is down", "ServiceUnavailableException")
        if request.is_commit:
            commits.append(request)
            if lands:
                request.forward()
            return refusal(400, "Cannot determine whether the commit was successful", "CommitStateUnknownException")

    result = service(goes_down).run(f"INSERT INTO {db}.t VALUES (2)")
    assert result.returncode == 4, result.stderr
    assert lands or commits[0].forward().status == 200
    assert nunatak.column(f"FROM {db}.t ORDER BY n") == [1, 2]


def test_views_that_horizon_lists_and_forbids(service, db):
    def forbids_views(request):
        return "views" in route(request) and refusal(403, "Authorization failed", "ForbiddenException")

    shell = service(forbids_views)
    assert_everyday_statements_work(shell, db)
    assert listed(shell, db) == ["t", "w"]
    assert "Authorization failed" in shell.error(f"CREATE VIEW {db}.seen AS SELECT 1 AS n")


def test_a_conflict_that_is_no_race_shows_the_servers_words(nunatak, service, db):
    def locks_properties(request):
        return updates(request, "remove-properties") and refusal(409, "It is locked", "CommitFailedException")

    nunatak.sql(f"ALTER TABLE {db}.t SET TBLPROPERTIES ('a' = 'b')")
    assert "It is locked" in service(locks_properties).error(f"ALTER TABLE {db}.t UNSET TBLPROPERTIES ('a')")


@pytest.mark.parametrize("options", [None, NO_STAGING], ids=["staged", "at once"])
def test_a_property_that_lakekeeper_calls_a_conflict_is_named(service, db, tmp_path, options):
    def rejects_it(request):
        message = "Properties contain unsupported property: 'write.data.path'"
        return b"write.data.path" in request.body and refusal(409, message, "FailedToSetProperties")

    create = f"CREATE TABLE IF NOT EXISTS {db}.u (n INT) TBLPROPERTIES ('write.data.path' = '{tmp_path}/data')"
    assert "unsupported property" in service(rejects_it, options=options).error(create)


def test_lakekeeper_builds_a_new_table_on_the_staged_one(nunatak, service, db):
    staged = {}

    def keeps_what_it_staged(request):
        if creation(request):
            return amended(request, lambda body: staged.update(body["metadata"]))
        if b"assert-create" in request.body:
            commit = json.loads(request.body)
            commit["updates"][:0] = [
                {"action": "add-schema", "schema": staged["schemas"][0]},
                {"action": "set-current-schema", "schema-id": -1},
                {"action": "add-spec", "spec": staged["partition-specs"][0]},
                {"action": "add-sort-order", "sort-order": staged["sort-orders"][0]},
            ]
            request.body = json.dumps(commit).encode()

    shell = service(keeps_what_it_staged)
    shell.sql(f"CREATE TABLE {db}.u PARTITIONED BY (p) AS FROM (VALUES (1, 'a'), (2, 'b')) v(n, p)")
    shell.sql(f"INSERT INTO {db}.u VALUES (3, 'c')")
    assert nunatak.column(f"SELECT count(DISTINCT spec_id) FROM {db}.u.files") == [1]
    shell.sql("SET spark.sql.sources.partitionOverwriteMode = dynamic", f"INSERT OVERWRITE {db}.u VALUES (4, 'a')")
    assert nunatak.rows(f"FROM {db}.u ORDER BY n") == [(2, "b"), (3, "c"), (4, "a")]


def test_lakekeeper_offers_signing_to_a_client_that_has_its_own_keys(service, db):
    def falls_back_to_signing(request):
        is_offered = (request.is_load or creation(request)) and request.headers[DELEGATION] != "client-managed"
        return is_offered and amended(request, lambda body: body.update(config={"s3.remote-signing-enabled": "true"}))

    shell = service(falls_back_to_signing, options="'s3.access-key-id' 'own', 's3.secret-access-key' 'own-secret'")
    shell.sql(f"CREATE TABLE {db}.u AS FROM {db}.t")
    assert shell.column(f"FROM {db}.u") == [1]


def refuses_v3(request):
    is_asked = (creation(request) or {}).get("properties", {}).get("format-version") == "3"
    return is_asked and refusal(400, "Invalid format version specified in table_properties: 3")


def stages_v2(request):
    if body := creation(request):
        body["properties"]["format-version"] = "2"
        request.body = json.dumps(body).encode()
    is_v3 = any(update["format-version"] == 3 for update in updates(request, "upgrade-format-version"))
    return is_v3 and refusal(400, "Unknown Iceberg spec version 3", "IllegalArgumentException")


@pytest.mark.parametrize("quirk", [refuses_v3, stages_v2], ids=["Lakekeeper", "Nessie"])
def test_a_server_without_v3_gets_v2_unless_v3_was_asked_for(nunatak, service, db, quirk):
    shell = service(quirk)
    assert "version" in shell.error(f"CREATE TABLE {db}.v (n INT) TBLPROPERTIES ('format-version' = '3')")
    shell.sql(f"CREATE TABLE {db}.u AS SELECT value AS n FROM range(3)", f"DELETE FROM {db}.u WHERE n = 1")
    assert nunatak.column(f"FROM {db}.u ORDER BY n") == [0, 2]


def test_a_location_that_nessie_ignores_is_kept_or_refused(nunatak, service, db, tmp_path):
    def chooses_its_own(request):
        if body := creation(request):
            request.body = json.dumps(body | {"location": None}).encode()

    result = service(chooses_its_own).run(f"CREATE TABLE {db}.u LOCATION '{tmp_path}/u' AS FROM {db}.t")
    if result.returncode == 0:
        assert Path(*nunatak.column(f"SELECT file_path FROM {db}.u.files")).is_relative_to(tmp_path / "u")
    else:
        assert "location" in result.stderr.lower()
        assert listed(service(chooses_its_own), db) == ["t"]


def test_a_commit_that_nessie_no_longer_shows_is_not_made_again(nunatak, service, db):
    """A gateway sends it twice, and a rival commits in between."""
    nunatak.sql(f"CREATE TABLE {db}.u TBLPROPERTIES ('format-version' = '2') AS FROM {db}.t")
    commits = []

    def forget_history(body):
        table = body["metadata"]
        (current,) = [each for each in table["snapshots"] if each["snapshot-id"] == table["current-snapshot-id"]]
        current.pop("parent-snapshot-id", None)
        table |= {"snapshots": [current], "snapshot-log": table["snapshot-log"][-1:], "metadata-log": []}

    def shows_one_snapshot(request):
        if request.is_commit and not commits:
            commits.append(request.forward())
            rival = RestCatalog("rival", uri=nunatak.rest).load_table(f"{db.removeprefix('rest.')}.u")
            rival.append(pa.table({"n": [3]}))
        return request.is_load and amended(request, forget_history)

    result = service(shows_one_snapshot).run(f"INSERT INTO {db}.u VALUES (2)")
    assert result.returncode in (0, 4), result.stderr
    assert nunatak.column(f"FROM {db}.u ORDER BY n") == [1, 2, 3]


def test_databricks_is_sent_no_write_mode_that_nobody_asked_for(service, db):
    def rejects_modes(request):
        named = [kind for kind in ("delete", "update", "merge") if f"write.{kind}.mode".encode() in request.body]
        return named and refusal(400, f"MANAGED_ICEBERG_OPERATION_NOT_SUPPORTED: write.{named[0]}.mode")

    shell = service(rejects_modes)
    shell.sql(f"CREATE TABLE {db}.u (n INT)", f"INSERT INTO {db}.u VALUES (1), (2)", f"DELETE FROM {db}.u WHERE n = 1")
    assert shell.column(f"FROM {db}.u") == [2]
    asking = f"CREATE TABLE {db}.v (n INT) TBLPROPERTIES ('write.delete.mode' = 'merge-on-read')"
    assert "NOT_SUPPORTED" in shell.error(asking)


def test_databricks_takes_one_snapshot_in_a_commit(nunatak, service, db):
    def takes_one(request):
        message = "Adding multiple snapshots in a single update is not supported."
        return len(updates(request, "add-snapshot")) > 1 and refusal(409, message, "CommitFailedException")

    result = service(takes_one).run("BEGIN", *(f"INSERT INTO {db}.t VALUES ({n})" for n in (2, 3)), "COMMIT")
    assert result.returncode == 0 or "multiple snapshots" in result.stderr, result.stderr
    assert nunatak.column(f"FROM {db}.t ORDER BY n") == ([1, 2, 3] if result.returncode == 0 else [1])


def test_a_metadata_file_in_another_folder_moves_no_other_file(nunatak, service, db, tmp_path):
    saved = {"metadata-location": f"{tmp_path}/saved/metadata/00001-copy.metadata.json"}
    shell = service(lambda request: request.is_load and amended(request, lambda body: body.update(saved)))
    assert shell.column(f"FROM {db}.t") == [1]
    shell.sql(f"INSERT INTO {db}.t VALUES (2)")
    assert nunatak.column(f"FROM {db}.t ORDER BY n") == [1, 2]


@pytest.mark.parametrize(
    ("section", "options", "sent"),
    [
        pytest.param("defaults", None, "theirs", id="defaults alone"),
        pytest.param("defaults", "token 'ours', 'header.X-Tenant' 'ours'", "ours", id="options over defaults"),
        pytest.param("overrides", "token 'ours', 'header.X-Tenant' 'ours'", "theirs", id="overrides over options"),
    ],
)
def test_headers_and_a_token_in_the_servers_configuration_are_sent(service, db, section, options, sent):
    seen = set()

    def configures(request):
        if route(request) == ["GET", "config"]:
            return amended(request, lambda body: body[section].update({"header.X-Tenant": "theirs", "token": "theirs"}))
        seen.add((*request.headers.get_all("X-Tenant", []), *request.headers.get_all("Authorization", [])))

    service(configures, options=options).sql(f"INSERT INTO {db}.t VALUES (2)")
    assert seen == {(sent, f"Bearer {sent}")}
