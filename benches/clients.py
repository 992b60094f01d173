"""Times the Python package and the server as their clients see them. It runs on Linux.

    clients.py [SECONDS]    SECONDS is how long the 64 clients work, by default 60

Run it in an environment that has the package, `pyspark-client`, `pandas` and `duckdb`. It exits with 1 if a statement
fails or a row is lost.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
from pyspark.sql import SparkSession

import nunatak

CLIENTS = 64
ROWS = """SELECT value AS id, value % 1000 AS shop, CAST(value AS DOUBLE) / 7 AS price,
          'item ' || (value % 5000) AS item FROM range(1000000)"""


def seconds_of(work: Callable[[], object], runs: int) -> list[float]:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return [once() for _ in range(runs)]


def to_pandas(warehouse: Path) -> None:
    """DuckDB reads the table's Parquet files."""
    with nunatak.connect(warehouse) as ours, duckdb.connect() as theirs:
        ours.sql(f"CREATE TABLE sales AS {ROWS}")
        files = [path.removeprefix("file://") for (path,) in ours.sql("SELECT file_path FROM sales.files").fetchall()]
        for name, read in [
            ("Nunatak", lambda: ours.sql("SELECT * FROM sales").to_pandas()),
            ("DuckDB", lambda: theirs.read_parquet(files).df()),
        ]:
            first, *others = seconds_of(read, 6)
            print(f"A million rows to pandas, {name}: {first:.3f} s the first time, {min(others):.3f} s again")


@contextmanager
def server(warehouse: Path) -> Iterator[tuple[Path, Callable[[], Any]]]:
    """The server's folder in /proc, and a function that makes a session."""
    with nunatak.connect(warehouse) as connection:
        connection.sql("CREATE USER timer ADMIN")
        token = connection.sql("CREATE TOKEN FOR timer").to_arrow()["token"][0]
    command = [sys.executable, "-m", "nunatak", "serve", str(warehouse), "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            port = int(next(process.stdout or iter("")).rpartition(":")[2])
            builder = SparkSession.builder.remote(f"sc://localhost:{port}/;token={token}")
            yield Path(f"/proc/{process.pid}"), builder.create
        finally:
            process.terminate()


def processor_seconds(process: Path) -> float:
    user, system = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def resident_bytes(process: Path) -> int:
    return int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def select_one(process: Path, spark: Any) -> None:
    before = processor_seconds(process)
    times = seconds_of(lambda: spark.sql("SELECT 1").collect(), 500)
    spent = (processor_seconds(process) - before) / len(times)
    print(f"SELECT 1: {spent * 1000:.2f} ms of the server's processor, {statistics.median(times) * 1000:.2f} ms in all")


def work(spark: Any, client: int, deadline: float) -> int:
    """Gives the number of rows that the server has said it committed."""
    written = 0
    while time.monotonic() < deadline:
        spark.sql(f"INSERT INTO log VALUES ({client}, {written})")
        written += 1
        seen = spark.table("log").where(f"client = {client}").count()
        total = spark.table("sales").where(f"shop = {client}").count()
        if (seen, total) != (written, 1000):
            raise SystemExit(f"client {client} saw {seen} of its {written} rows, and {total} of 1000 sales")
    return written


def many_clients(process: Path, new_session: Callable[[], Any], seconds: float) -> None:
    sessions = [new_session() for _ in range(CLIENTS)]
    sessions[0].sql("CREATE TABLE log (client INT, n INT)")
    deadline, memory = time.monotonic() + seconds, []
    with ThreadPoolExecutor(CLIENTS) as threads:
        running = [threads.submit(work, spark, client, deadline) for client, spark in enumerate(sessions)]
        while wait(running, timeout=seconds / 6).not_done:
            memory.append(f"{resident_bytes(process) >> 20}")
    written, stored = sum(own.result() for own in running), sessions[0].table("log").distinct().count()
    print(f"{CLIENTS} clients: {3 * written} statements, {stored} of {written} rows stored, MiB {', '.join(memory)}")
    for spark in sessions:
        spark.stop()
    if written != stored:
        raise SystemExit(1)


def main(seconds: str = "60") -> None:
    with tempfile.TemporaryDirectory() as folder:
        to_pandas(Path(folder))
        with server(Path(folder)) as (process, new_session):
            spark = new_session()
            select_one(process, spark)
            many_clients(process, new_session, float(seconds))
            spark.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
