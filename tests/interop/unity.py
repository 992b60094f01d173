"""The real Unity Catalog server. It listens on every interface, so it gets a network that has only loopback."""

import json
import os
import shlex
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from stores import running

PORT = 8080


@contextmanager
def private_network():
    """Yields the words that run a command in it."""
    # The user namespace lets anyone make it. It lasts until the holder's standard input closes.
    command = ["unshare", "--map-root-user", "--net", "sh", "-c", "ip link set lo up && echo up && exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        assert holder.stdout.readline() == "up\n", "cannot make a network namespace"
        yield ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]


@dataclass
class Unity:
    folder: Path
    enter: list
    url = f"http://127.0.0.1:{PORT}"

    def call(self, path, *bodies):
        """A GET, or else a POST for each body. Gives the last reply, and fails unless all succeed."""
        request = ["--silent", "--show-error", "--fail-with-body", "--noproxy", "*", "--max-time", "60"]
        request += ["--write-out", "\n", f"{self.url}/api/2.1/unity-catalog/{path}"]
        posts = [word for body in bodies for word in ["--next", *request, "--json", json.dumps(body)]]
        command = [*self.enter, "curl", "--fail-early", *(posts[1:] or request)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr + done.stdout[-2000:]
        return json.loads(done.stdout.splitlines()[-1])

    def wrap(self, program):
        """A script that runs `program` where it can reach the server."""
        script = self.folder / "inside"
        script.write_text(f'#!/bin/sh\nexec {shlex.join([*self.enter, program])} "$@"\n')
        script.chmod(0o755)
        return str(script)


@contextmanager
def unity_server(folder):
    (folder / "etc" / "conf").mkdir(parents=True)
    (folder / "etc" / "conf" / "server.properties").write_text("server.env=dev\nserver.authorization=disable\n")
    java = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", f"{os.environ['INTEROP_UNITY']}/*"]
    java += ["io.unitycatalog.server.UnityCatalogServer", "--port", str(PORT)]
    # Java takes the encoding of file names from the locale.
    environment = os.environ | {"LC_ALL": "C.UTF-8"}
    with private_network() as enter:
        server = Unity(folder, enter)
        with running([*enter, *java], folder, lambda: server.call("catalogs"), env=environment):
            yield server
