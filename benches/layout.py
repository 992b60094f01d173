"""Where the benchmark keeps its tools, data and results."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "nunatak" / "bench"
ICEBERG_ARTIFACT = "iceberg-spark-runtime-4.1_2.13"
ICEBERG_VERSION = "1.12.0"
ICEBERG_JAR = CACHE / "jars" / f"{ICEBERG_ARTIFACT}-{ICEBERG_VERSION}.jar"
DELTA_JARS = {
    f"io.delta:{name}:4.4.1": ICEBERG_JAR.parent / f"{name}-4.4.1.jar"
    for name in ("delta-spark_4.1_2.13", "delta-kernel-api", "delta-storage")
}
HELPERS_JAR = CACHE / "jars" / "helpers.jar"


@dataclass(frozen=True)
class Layout:
    """The folders of one scale factor."""

    scale: float

    @property
    def root(self) -> Path:
        return CACHE / f"scale-{self.scale:g}"

    @property
    def lake(self) -> Path:
        """A Hadoop catalog of the tables that Spark wrote and every engine reads."""
        return self.root / "lake"

    @property
    def scratch(self) -> Path:
        """Holds what one engine writes, and is emptied before the next."""
        return self.root / "scratch"

    @property
    def queries(self) -> Path:
        return self.root / "queries.json"

    @property
    def tpcds_queries(self) -> Path:
        """Written after the tables that they read."""
        return self.lake / "tpcds.json"

    @property
    def expected(self) -> Path:
        return self.root / "expected.json"

    @property
    def results(self) -> Path:
        return self.root / "results"

    def parquet(self, name: str) -> Path:
        return self.root / "parquet" / f"{name}.parquet"

    def shrunk(self, size: int, least: int) -> int:
        """Work of a fixed size shrinks below scale 1, so that a small scale is a quick check."""
        return max(least, round(size * min(self.scale, 1)))


def remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


def emptied(folder: Path) -> Path:
    remove(folder)
    folder.mkdir(parents=True)
    return folder


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
