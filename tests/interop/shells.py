"""The shell in a scratch folder, for tests that need no catalog's server."""

import os
import struct
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq


class Shell:
    """Runs in `folder`, which is also its home, so paths can be relative. `setup` goes before each call."""

    def __init__(self, folder, setup=(), warehouse="warehouse", **variables):
        self.folder, self.setup = folder, setup
        self.command = [os.environ["NUNATAK"], warehouse, "--format", "csv"]
        home = {"HOME": str(folder), "XDG_CONFIG_HOME": str(folder / ".config"), "NUNATAK_CLUSTER_TOKEN": ""}
        self.environment = os.environ | home | {name: str(value) for name, value in variables.items()}

    def run(self, *statements, flags=(), **options):
        command = [*self.command, *flags, *(part for each in [*self.setup, *statements] for part in ("-c", each))]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.run(command, cwd=self.folder, env=self.environment, text=True, timeout=120, **options)

    def noting(self, *statements, **options):
        """The lines after the first header, and what went to stderr."""
        result = self.run(*statements, **options)
        assert result.returncode == 0, f"{result.stderr}in {statements}"
        return result.stdout.splitlines()[1:], result.stderr

    def lines(self, *statements, **options):
        return self.noting(*statements, **options)[0]

    def error(self, *statements, **options):
        result = self.run(*statements, **options)
        assert result.returncode == 1, f"exit {result.returncode}: {result.stdout}{result.stderr}in {statements}"
        return result.stderr

    def path(self, name):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self.folder / name

    def parquet(self, name, columns, **options):
        pq.write_table(pa.table(columns), self.path(name), **options)
        return self.folder / name


def edit_footer(file, *edits):
    """Each edit is bytes that the footer has once, and what replaces them."""
    content = file.read_bytes()
    (length,) = struct.unpack_from("<I", content, len(content) - 8)
    pages, footer = content[: -8 - length], content[-8 - length : -8]
    for old, new in edits:
        assert footer.count(old) == 1, footer
        footer = footer.replace(old, new)
    file.write_bytes(pages + footer + struct.pack("<I4s", len(footer), b"PAR1"))
