"""PostgreSQL's variables and files are honoured as by psql, and its doubt about a commit is believed."""

import pytest

from shells import Shell
from stores import PASSWORD, free_ports

ESCAPED = PASSWORD.replace(":", r"\:")
SHOW = "SHOW NAMESPACES IN pg"


@pytest.fixture(scope="module")
def variables(postgres, tmp_path_factory):
    postgres.psql("CREATE DATABASE ambient")
    login = {"PGHOST": "127.0.0.1", "PGPORT": postgres.port, "PGUSER": "lake", "PGPASSWORD": PASSWORD}
    login["PGDATABASE"] = "ambient"
    attached(tmp_path_factory.mktemp("ambient"), login).lines("CREATE NAMESPACE pg.db")
    return login


def attached(folder, variables, address=""):
    return Shell(folder, [f"ATTACH 'postgresql://{address}' AS pg (TYPE sql, warehouse '{folder}/pg')"], **variables)


def test_variables_give_what_the_url_leaves_out(variables, postgres, tmp_path):
    assert attached(tmp_path, variables).lines(SHOW) == ["db"]
    wrong = variables | {"PGPORT": free_ports(1)[0], "PGUSER": "nobody", "PGDATABASE": "none"}
    assert attached(tmp_path, wrong, f"lake@127.0.0.1:{postgres.port}/ambient").lines(SHOW) == ["db"]


def test_demands_on_the_connection_are_met_or_refused(variables, postgres, tmp_path):
    strict = variables | {"PGSSLMODE": "verify-full"}
    assert "certificate" in attached(tmp_path, strict).error(SHOW)
    assert attached(tmp_path, strict | {"PGSSLROOTCERT": postgres.certificate}).lines(SHOW) == ["db"]
    assert attached(tmp_path, strict, "?sslmode=disable").lines(SHOW) == ["db"]
    assert "gssencmode" in attached(tmp_path, variables | {"PGGSSENCMODE": "require"}).error(SHOW)


@pytest.mark.parametrize(("name", "named"), [(".pgpass", {}), ("other", {"PGPASSFILE": "other"})])
def test_a_private_password_file_gives_its_first_line_that_fits(variables, postgres, tmp_path, name, named):
    lines = ["*:*:postgres:lake:wrong", f"127.0.0.1:{postgres.port}:*:lake:{ESCAPED}", "*:*:*:*:wrong"]
    (tmp_path / name).write_text("\n".join(lines))
    shell = attached(tmp_path, variables | {"PGPASSWORD": ""} | named)
    (tmp_path / name).chmod(0o600)
    assert shell.lines(SHOW) == ["db"]
    (tmp_path / name).chmod(0o644)
    assert "others can read it" in shell.error(SHOW)


def test_a_service_goes_before_the_variables(variables, tmp_path):
    (tmp_path / ".pg_service.conf").write_text("[first]\ndbname=none\n[second]\ndbname=ambient\n[third]\nuser=none\n")
    assert attached(tmp_path, variables | {"PGSERVICE": "second", "PGDATABASE": "none"}).lines(SHOW) == ["db"]
    assert "no service fourth" in attached(tmp_path, variables | {"PGSERVICE": "fourth"}).error(SHOW)


@pytest.mark.parametrize(("state", "code", "files"), [("40003", 4, 2), ("23505", 1, 1)])
def test_only_a_commit_that_surely_failed_loses_its_files(variables, postgres, tmp_path, state, code, files):
    database = f"state_{state}"
    postgres.psql(f"CREATE DATABASE {database}")
    shell = attached(tmp_path, variables | {"PGDATABASE": database})
    shell.lines("CREATE NAMESPACE pg.db", "CREATE TABLE pg.db.t AS SELECT 1 AS n")
    postgres.psql(
        f"CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN RAISE SQLSTATE '{state}'; END$$;"
        "CREATE CONSTRAINT TRIGGER at_commit AFTER UPDATE ON iceberg_tables INITIALLY DEFERRED"
        " FOR EACH ROW EXECUTE FUNCTION fail()",
        database,
    )
    result = shell.run("INSERT INTO pg.db.t VALUES (2)")
    assert (result.returncode, len(list(tmp_path.rglob("*.parquet")))) == (code, files), result.stderr
