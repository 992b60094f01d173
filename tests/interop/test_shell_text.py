"""Secrets stay off command lines and out of the history, and text is never obeyed."""

import os
import pty

import pytest

from shells import Shell


@pytest.fixture
def terminal():
    """The user's end, and the program's."""
    ends = pty.openpty()
    yield ends
    for end in ends:
        os.close(end)


def test_a_variable_comes_from_the_environment(tmp_path):
    shell = Shell(tmp_path, PHRASE="it's; a=b", UNASKED="x")
    assert shell.lines("SELECT $PHRASE", flags=["--var", "PHRASE"]) == ["it's; a=b"]
    assert shell.lines("SELECT $PHRASE", flags=["--var", "PHRASE=given"]) == ["given"]
    assert "UNASKED" in shell.error("SELECT $UNASKED")
    unset = shell.run("SELECT 1", flags=["--var", "NOT_SET_ANYWHERE"])
    assert (unset.returncode, "environment variable" in unset.stderr) == (2, True)


@pytest.mark.parametrize("name", ["table", "csv", "tsv", "json", "markdown"])
def test_a_terminal_gets_no_escape_from_a_value_a_name_or_a_notice(tmp_path, terminal, name):
    shell = Shell(tmp_path)
    shell.path("f.csv").write_text("n\x1b]2\n1\n2\n3\n4\nodd\x1b]2\x9b\n")
    shell.command[-1] = name
    assert shell.run("FROM 'f.csv'", stdout=terminal[1], stderr=terminal[1]).returncode == 0
    os.write(terminal[1], b"END")
    shown = b""
    while not shown.endswith(b"END"):
        shown += os.read(terminal[0], 4096)
    assert (shown.count(b"odd") >= 2, b"\x1b]" in shown, "\x9b".encode() in shown) == (True, False, False), shown


def test_a_pipe_gets_the_bytes_as_they_are(tmp_path):
    assert Shell(tmp_path).lines("SELECT chr(27) || '[0m'") == ["\x1b[0m"]


@pytest.mark.parametrize(
    "statement",
    [
        "SET spark.hadoop.fs.s3a.secret.key = 'hush'",
        "SET spark.sql.catalog.c.token = 'hush'",
        "SET fs.azure.account.key.acme = 'hush'",
        "/*note*/SET spark.sql.catalog.c.credential = 'hush'",
    ],
)
def test_another_engines_secret_stays_out_of_the_history(tmp_path, terminal, statement):
    os.write(terminal[0], f"SELECT 'kept';\n{statement};\n.quit\n".encode())
    shell = Shell(tmp_path, NUNATAK_HISTORY="history", TERM="dumb")
    shell.run(**dict.fromkeys(["stdin", "stdout", "stderr"], terminal[1]))
    history = (tmp_path / "history").read_text()
    assert ("kept" in history, "hush" in history) == (True, False)


def test_a_long_piped_statement_is_split_only_at_its_end(tmp_path):
    rows = ",\n".join(f"('{n}; é' /* ; */) -- ;\n" for n in range(4000))
    script = f"SELECT count(DISTINCT column1) FROM (VALUES\n{rows});\nSELECT ';' AS last"
    assert Shell(tmp_path).lines(input=script) == ["4000", "last", ";"]


def test_an_oversized_statement_is_refused(tmp_path):
    (tmp_path / "big.sql").write_text(f"SELECT '{'x' * (17 << 20)}'")
    assert "16 MiB" in Shell(tmp_path).error(flags=["-f", "big.sql"])[:1000]
