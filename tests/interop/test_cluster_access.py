"""A cluster serves only those who have its token, keeps its rows private, and outlasts its scheduler."""

import re
import subprocess
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from pyarrow import flight

from clusters import daemon
from shells import Shell

QUERY = "SELECT sum(n) FROM 'f.parquet'"
OTHER_TOKEN = "another-token-of-enough-length"


def scheduler(shell, port=0):
    return daemon(["scheduler", f"--port={port}"], shell.path("scheduler.log"), shell.environment)


def executor(shell, port):
    arguments = ["executor", f"--scheduler=df://127.0.0.1:{port}", "--threads=1", f"--work-dir={shell.folder}"]
    return daemon(arguments, shell.path("executor.log"), shell.environment)


def with_rows(folder):
    shell = Shell(folder)
    shell.parquet("f.parquet", {"n": [1, 2, 3]})
    return shell


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """A cluster in a new home, which has made its own token."""
    shell = with_rows(tmp_path_factory.mktemp("own"))
    with scheduler(shell) as port, executor(shell, port):
        flight_port = re.search(r"The executor at 127.0.0.1:(\d+)", shell.path("executor.log").read_text())[1]
        yield SimpleNamespace(
            shell=shell,
            url=f"df://127.0.0.1:{port}",
            ports={"scheduler": port, "executor": flight_port},
            token=shell.path(".config/nunatak/cluster-token"),
        )


def test_the_token_and_the_executors_folder_are_private(own):
    (folder,) = own.shell.folder.glob("nunatak-executor-*")
    assert (own.token.stat().st_mode & 0o777, folder.stat().st_mode & 0o777) == (0o600, 0o700)


def test_the_token_in_the_file_or_the_variable_admits_a_client_and_is_not_logged(own):
    token = own.token.read_text().strip()
    for shell in [own.shell, Shell(own.shell.folder, NUNATAK_CLUSTER_TOKEN=token, XDG_CONFIG_HOME="/dev/null")]:
        assert shell.lines(QUERY, flags=["--cluster", own.url]) == ["6"]
    assert [log.name for log in own.shell.folder.glob("*.log") if token in log.read_text()] == []


@pytest.mark.parametrize(("token", "cause"), [(OTHER_TOKEN, "missing or wrong"), ("tiny", "16 or more")])
def test_a_client_with_another_token_is_refused_by_name(own, token, cause):
    error = Shell(own.shell.folder, NUNATAK_CLUSTER_TOKEN=token).error(QUERY, flags=["--cluster", own.url])
    assert ("NUNATAK_CLUSTER_TOKEN" in error, cause in error, token in error) == (True, True, False), error


def test_an_executor_with_another_token_is_refused_by_name(own, tmp_path):
    shell = Shell(tmp_path, NUNATAK_CLUSTER_TOKEN=OTHER_TOKEN)
    command = [shell.command[0], "executor", f"--scheduler={own.url}", "--threads=1", f"--work-dir={tmp_path}"]
    result = subprocess.run(command, env=shell.environment, capture_output=True, text=True, timeout=60)
    assert (result.returncode, "NUNATAK_CLUSTER_TOKEN" in result.stderr) == (1, True), result.stderr


def test_the_executor_refuses_a_flight_call_without_a_token(own):
    with (
        flight.connect(f"grpc://127.0.0.1:{own.ports['executor']}") as client,
        pytest.raises(flight.FlightUnauthenticatedError, match="NUNATAK_CLUSTER_TOKEN"),
    ):
        client.do_get(flight.Ticket(b""))


def test_the_scheduler_refuses_a_call_without_a_token(own):
    url = f"http://127.0.0.1:{own.ports['scheduler']}/ballista.protobuf.SchedulerGrpc/GetJobStatus"
    command = ["curl", "-si", "--noproxy", "*", "--http2-prior-knowledge", "-H", "content-type: application/grpc"]
    reply = subprocess.run([*command, "-XPOST", url], capture_output=True, text=True, timeout=60).stdout
    assert ("grpc-status: 16" in reply, "NUNATAK_CLUSTER_TOKEN" in reply) == (True, True), reply


def test_an_executor_waits_for_its_scheduler_to_come_back(tmp_path):
    shell = with_rows(tmp_path)

    def await_log(text, count):
        deadline = time.monotonic() + 60
        while (log := shell.path("executor.log").read_text()).count(text) < count:
            assert time.monotonic() < deadline, log
            time.sleep(0.1)

    with ExitStack() as first:
        port = first.enter_context(scheduler(shell))
        with executor(shell, port):
            first.close()
            await_log("trying again", 1)
            with scheduler(shell, port):
                await_log("works for", 2)
                assert shell.lines(QUERY, flags=["--cluster", f"df://127.0.0.1:{port}"]) == ["6"]
