"""Branches, tags, time travel and the procedures that move a branch."""

import pytest

from engines import MODES, properties


@pytest.fixture(params=["spark", "nunatak"])
def engine(request):
    return request.getfixturevalue(request.param)


def head(nunatak, table, ref="main"):
    return nunatak.column(f"SELECT snapshot_id FROM {table}.refs WHERE name = '{ref}'")[0]


def test_refs_and_time_travel(engine, nunatak, agree, table):
    engine.sql(
        f"CREATE TABLE {table} (id INT) {properties(3)}",
        f"ALTER TABLE {table} CREATE BRANCH bare",
        f"INSERT INTO {table} VALUES (1), (2)",
        f"ALTER TABLE {table} CREATE TAG first RETAIN 2 DAYS",
        f"ALTER TABLE {table} CREATE BRANCH audit WITH SNAPSHOT RETENTION 2 SNAPSHOTS 3 HOURS",
        f"ALTER TABLE {table} ADD COLUMN note STRING",
        f"INSERT INTO {table} VALUES (3, 'main')",
        f"UPDATE {table}.branch_audit SET note = 'audit' WHERE id = 2",
        f"INSERT INTO {table}.branch_bare VALUES (4, 'bare')",
    )
    first = head(nunatak, table, "first")
    [time] = nunatak.column(f"SELECT min(made_current_at) FROM {table}.history")
    for version in ["VERSION AS OF 'first'", f"VERSION AS OF {first}", f"TIMESTAMP AS OF '{time.isoformat()}'"]:
        assert agree(f"SELECT * FROM {table} {version} ORDER BY id") == [(1,), (2,)]
    assert agree(f"SELECT *, _row_id FROM {table}.branch_audit ORDER BY id") == [(1, None, 0), (2, "audit", 1)]
    assert agree(f"SELECT * FROM {table} VERSION AS OF 'bare'") == [(4, "bare")]
    engine.sql(
        f"ALTER TABLE {table} REPLACE BRANCH audit AS OF VERSION {first} RETAIN 5 MINUTES",
        f"ALTER TABLE {table} DROP BRANCH bare",
    )
    assert agree(f"SELECT * FROM {table}.refs WHERE name <> 'main' ORDER BY name") == [
        ("audit", "BRANCH", first, 300_000, 2, 10_800_000),
        ("first", "TAG", first, 172_800_000, None, None),
    ]


def test_procedures(engine, spark, nunatak, agree, table):
    def call(procedure, arguments):
        return engine.texts(f"CALL lake.system.{procedure}('{table}', {arguments})")

    def ids():
        return [n for n, _ in agree(f"SELECT id, _row_id FROM {table} ORDER BY id")]

    other = spark if engine is nunatak else nunatak
    other.sql(
        f"CREATE TABLE {table} (id INT) {properties(3, extra={'write.wap.enabled': 'true'})}",
        f"INSERT INTO {table} VALUES (1)",
        f"CREATE TABLE {table}_log (n BIGINT)",
        "SET spark.wap.branch = audit",
        f"INSERT INTO {table} VALUES (2)",
        f"INSERT INTO {table} VALUES (3)",
        f"INSERT INTO {table}_log SELECT count(*) FROM {table}",
        "RESET spark.wap.branch",
    )
    assert agree(f"SELECT n FROM {table}_log") == [(3,)]
    first, staged = str(head(nunatak, table)), str(head(nunatak, table, "audit"))
    assert ids() == [1]
    moved = call("fast_forward", "'main', 'audit'")
    assert (moved, ids()) == ([{"branch_updated": "main", "previous_ref": first, "updated_ref": staged}], [1, 2, 3])
    ancestors = f"CALL lake.system.ancestors_of('{table}')"
    assert nunatak.texts(ancestors) == spark.texts(ancestors)
    moved = call("rollback_to_snapshot", first)
    assert (moved, ids()) == ([{"previous_snapshot_id": staged, "current_snapshot_id": first}], [1])
    moved = call("cherrypick_snapshot", staged)
    assert moved == [{"source_snapshot_id": staged, "current_snapshot_id": str(head(nunatak, table))}]
    assert ids() == [1, 3]
    call("set_current_snapshot", staged)
    [time] = nunatak.column(f"SELECT committed_at FROM {table}.snapshots WHERE snapshot_id = {staged}")
    call("rollback_to_timestamp", f"TIMESTAMP '{time:%Y-%m-%d %H:%M:%S.%f}'")
    assert ids() == [1, 2]
    assert len(agree(f"SELECT * FROM {table}.history ORDER BY made_current_at")) == 6


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("version", [2, 3])
def test_the_feed_of_sparks_changes(spark, nunatak, table, version, mode):
    spark.sql(
        f"CREATE TABLE {table} (id INT, n INT) {properties(version, mode)}",
        f"INSERT INTO {table} SELECT id, 0 FROM range(0, 6, 1, 1)",
        f"ALTER TABLE {table} CREATE TAG start",
        f"DELETE FROM {table} WHERE id = 1",
        f"UPDATE {table} SET n = 5 WHERE id = 2",
        f"CALL lake.system.rewrite_data_files(table => '{table}', options => map('rewrite-all', 'true'))",
        f"UPDATE {table} SET n = 6 WHERE id = 2",
    )
    key = ", identifier_columns => 'id'" if version == 2 else ""
    feed = f"SELECT id, n, _change_type FROM table_changes('{table}', 'start'{key}%s) ORDER BY 1, 2, 3"
    images = [(2, 0, "update_preimage"), (2, 5, "update_postimage"), (2, 5, "update_preimage")]
    assert nunatak.rows(feed % "") == [(1, 0, "delete"), *images, (2, 6, "update_postimage")]
    assert nunatak.rows(feed % ", net => true") == [(1, 0, "delete"), images[0], (2, 6, "update_postimage")]


@pytest.mark.parametrize("catalog", ["main"])
def test_views(engine, spark, nunatak, agree, table):
    view = f"{table}_view"
    engine.sql(
        f"CREATE TABLE {table} (id INT, name STRING)",
        f"INSERT INTO {table} VALUES (1, 'a'), (2, NULL), (3, 'c')",
        f"CREATE VIEW {view} AS SELECT id FROM {table}",
        f"""CREATE OR REPLACE VIEW {view} (key COMMENT 'k', label) COMMENT 'some' AS
            SELECT id, upper(name) AS name FROM {table} WHERE id < 3""",
    )
    assert agree(f"SELECT * FROM {view} ORDER BY key") == [(1, "A"), (2, None)]
    name = view.split(".")[-1]
    assert nunatak.column(f"SELECT comment FROM information_schema.views WHERE table_name = '{name}'") == ["some"]
    nunatak.sql(f"COMMENT ON COLUMN {view}.label IS 'shown'")
    assert [row["comment"] for row in spark.texts(f"DESCRIBE {view}")] == ["k", "shown"]
    (spark if engine is nunatak else nunatak).sql(f"DROP VIEW {view}")
    assert name not in [row["viewName"] for row in engine.texts("SHOW VIEWS IN main.db")]


@pytest.mark.parametrize("catalog", ["main"])
def test_sparks_views_keep_their_meaning(spark, agree, table):
    spark.sql(f"CREATE TABLE {table} (id INT)", f"INSERT INTO {table} VALUES (1), (NULL)")
    view = f"CREATE OR REPLACE VIEW {table}_view AS SELECT %s AS x FROM {table} ORDER BY id LIMIT 1"
    spark.sql(view % "coalesce(id, -1)")
    assert agree(f"SELECT * FROM {table}_view") == [(-1,)]
    for expression in [
        "7 / 2",
        '"id"',
        "concat('a', id)",
        "'a\\n'",
        "CAST(TIMESTAMP '2026-01-02 03:04:05Z' AS BIGINT)",
    ]:
        spark.sql(view % expression)
        assert len(agree(f"SELECT * FROM {table}_view")) == 1
