"""One long-lived shell, which outlives a statement's error because it believes that it is at a prompt."""

import json
import os
import pty
import re
import resource
import select
import subprocess
import tty
from dataclasses import dataclass
from decimal import Decimal

PROMPT = b"main.default> "
PATIENCE_SECONDS = 30
MEMORY_BYTES = 2 << 30
DEFAULTS = {
    "spark.sql.session.timeZone": "UTC",
    "datafusion.optimizer.max_passes": 3,
    "datafusion.execution.batch_size": 8192,
    "datafusion.execution.target_partitions": 1,
}
NOISE = re.compile(
    r"^Error: |thread '.*?' (\(\d+\) )?|\S*/registry/src/[^/]*/|/rustc/\w+/|note: run with .*? a backtrace"
)
CRASH = re.compile(r"panicked|internal error|bug in DataFusion|the shell (died|hung|printed)", re.IGNORECASE)


@dataclass(frozen=True)
class Failure:
    """An error, in the place of an answer."""

    message: str

    @property
    def is_crash(self):
        return bool(CRASH.search(self.message))

    def __repr__(self):
        return f"<{self.message[:200]}>"


def parsed(line):
    try:
        return json.loads(line, parse_float=Decimal)
    except json.JSONDecodeError:
        return Failure(f"the shell printed broken JSON: {line}")


def limit_memory():
    """A function that is asked for an endless list must not take the machine down with it."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


class Shell:
    def __init__(self, warehouse):
        self.command = [os.environ["NUNATAK"], warehouse, "--format", "ndjson", "--threads", "1"]
        self.start()

    def start(self):
        self.keyboard, terminal = pty.openpty()
        # A raw terminal has no limit on the length of a line, and a dumb one turns the line editor off.
        tty.setraw(terminal)
        self.process = subprocess.Popen(
            self.command,
            stdin=terminal,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"TERM": "dumb", "NUNATAK_HISTORY": "", "NO_COLOR": "1", "RUST_BACKTRACE": "0"},
            preexec_fn=limit_memory,
        )
        os.close(terminal)
        self.settings = dict(DEFAULTS)
        greeting, trouble = self.read()
        assert not trouble, f"{trouble} as it started: {greeting}"

    def close(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        os.close(self.keyboard)

    def read(self):
        """Returns what was printed before the next prompt, and the reason if no prompt came."""
        output, pipe = bytearray(), self.process.stdout.fileno()
        while not output.endswith(PROMPT):
            if not select.select([pipe], [], [], PATIENCE_SECONDS)[0]:
                return output.decode(errors="replace"), "the shell hung"
            if not (part := os.read(pipe, 1 << 16)):
                return output.decode(errors="replace"), "the shell died"
            output += part
        return output[: -len(PROMPT)].decode(), None

    def send(self, statement):
        unsent = f"{statement};\n".encode()
        while unsent:
            unsent = unsent[os.write(self.keyboard, unsent) :]
        output, trouble = self.read()
        if trouble:
            self.close()
            self.start()
        lines = [line for line in output.split("\n") if line]
        complaints = [line.strip() for line in lines if not line.startswith('{"')]
        if trouble or complaints:
            return Failure(NOISE.sub("", " ".join([*complaints, trouble or ""])).strip())
        rows = [parsed(line) for line in lines]
        return next((row for row in rows if isinstance(row, Failure)), rows)

    def run(self, statement, settings=None):
        """Returns the rows as dictionaries, or a Failure. Settings that are not given have their defaults."""
        for key, value in (DEFAULTS | (settings or {})).items():
            if self.settings[key] != value:
                outcome = self.send(f"SET {key} = '{value}'")
                assert outcome == [], outcome
                self.settings[key] = value
        return self.send(statement)
