"""Starts `nunatak serve` on 127.0.0.1, and makes its clients."""

import http.client
import os
import subprocess
import time
from contextlib import contextmanager

import adbc_driver_flightsql.dbapi
from pyspark.sql.connect.session import SparkSession

from engines import Nunatak

# It stops a pool of threads that all sessions share. If the garbage collector calls it on one of those threads while
# another session is in use, PySpark waits for ever.
del SparkSession.__del__


class Server:
    def __init__(self, folder, options):
        self.shell, self.log = Nunatak(folder / "warehouse"), folder / "server.log"
        self.token = self.new_user("boss")
        command = [os.environ["NUNATAK"], "serve", self.shell.warehouse, "--listen", "127.0.0.1:0", *options]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True)
        line = self.process.stdout.readline()
        assert line.startswith("Listening on 127.0.0.1:"), self.log.read_text()
        self.port = int(line.rpartition(":")[2])

    def new_user(self, name, role="ADMIN", expiry=""):
        self.shell.sql(f"CREATE USER IF NOT EXISTS {name} {role}")
        return self.shell.texts(f"CREATE TOKEN FOR {name} {expiry}")[0]["token"]

    def url(self, token=None, port=None):
        return f"sc://localhost:{port or self.port}/;token={token or self.token}"

    @contextmanager
    def spark(self, token=None, port=None):
        # Not through the builder, which would turn the whole process over to Spark Connect.
        session = SparkSession(self.url(token, port))
        SparkSession._set_default_and_active_session(session)
        try:
            yield session
        finally:
            session.stop()

    def adbc(self, token=None, autocommit=True, cookies=False):
        options = {"adbc.flight.sql.authorization_header": f"Bearer {token or self.token}"}
        options["adbc.flight.sql.rpc.with_cookie_middleware"] = str(cookies).lower()
        return adbc_driver_flightsql.dbapi.connect(f"grpc://127.0.0.1:{self.port}", options, autocommit=autocommit)

    def get(self, path, headers=None):
        """The status and the text."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        connection.request(
            "GET", path, headers={"Authorization": f"Bearer {self.token}"} if headers is None else headers
        )
        reply = connection.getresponse()
        return reply.status, reply.read().decode()

    def metric(self, name):
        lines = self.get("/metrics")[1].splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(f"nunatak_{name}"))

    def wait_for(self, name, value):
        deadline = time.monotonic() + 60
        while self.metric(name) != value:
            assert time.monotonic() < deadline, f"{name} is {self.metric(name)}, and not {value}"
            time.sleep(0.05)


@contextmanager
def serve(folder, *options):
    server = Server(folder, options)
    with server.process:
        try:
            yield server
        finally:
            server.process.terminate()
            server.process.wait(60)
    assert "panicked" not in server.log.read_text()
