"""Installs and builds the programs that the benchmark runs, each at its first use."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from layout import (
    CACHE,
    DELTA_JARS,
    HELPERS_JAR,
    ICEBERG_ARTIFACT,
    ICEBERG_JAR,
    ICEBERG_VERSION,
    SOURCES,
    Layout,
    emptied,
)

REQUIREMENTS = {"main": "requirements.txt"} | {name: f"requirements-{name}.txt" for name in ("sail", "data", "duckdb2")}


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextmanager
def stage(name: str) -> Iterator[None]:
    log(name)
    start = time.monotonic()
    yield
    log(f"  took {time.monotonic() - start:.0f} s")


def venv(name: str) -> Path:
    """A Python environment, made again when its requirements change."""
    folder, requirements = CACHE / "venvs" / name, SOURCES / REQUIREMENTS[name]
    installed = folder / "installed.txt"
    if not installed.exists() or installed.read_text() != requirements.read_text():
        log(f"Installing {requirements.name}")
        subprocess.run([sys.executable, "-m", "venv", emptied(folder)], check=True)
        install = ["install", "--quiet", "--no-compile", "--disable-pip-version-check", "-r", str(requirements)]
        subprocess.run([folder / "bin/pip", *install], stdout=sys.stderr, check=True)
        installed.write_text(requirements.read_text())
    return folder


def run_script(environment: str, script: str, layout: Layout, *arguments: str) -> int:
    """Runs one of the benchmark's scripts in a Python environment and returns its exit status."""
    python = venv(environment) / "bin/python"
    variables = {key: value for key, value in os.environ.items() if key != "SPARK_HOME"} | {
        "AWS_EC2_METADATA_DISABLED": "true",
        "PYSPARK_PYTHON": str(python),
        "PYTHONPYCACHEPREFIX": str(CACHE / "pycache"),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "XDG_CACHE_HOME": str(CACHE.parent.parent),
    }
    command = [str(python), str(SOURCES / script), str(layout.scale), *arguments]
    return subprocess.run(command, cwd=layout.root, env=variables, stdout=sys.stderr, check=False).returncode


def classpath() -> str:
    """Iceberg and our helpers, with the Hadoop that PySpark ships."""
    spark_jars = next(venv("main").glob("lib/*/site-packages/pyspark/jars"))
    return os.pathsep.join(map(str, [HELPERS_JAR, ICEBERG_JAR, spark_jars / "*"]))


def fetch_jar(artifact: str, jar: Path) -> None:
    if not jar.exists():
        log(f"Fetching {jar.name}")
        jar.parent.mkdir(parents=True, exist_ok=True)
        command = ["mvn", "--batch-mode", "--quiet", "dependency:copy", f"-Dartifact={artifact}"]
        subprocess.run([*command, f"-DoutputDirectory={jar.parent}"], cwd=CACHE, stdout=sys.stderr, check=True)


def install_delta_jars() -> None:
    for artifact, jar in DELTA_JARS.items():
        fetch_jar(artifact, jar)


def install_jars() -> None:
    fetch_jar(f"org.apache.iceberg:{ICEBERG_ARTIFACT}:{ICEBERG_VERSION}", ICEBERG_JAR)
    sources = list((SOURCES / "java").glob("*.java"))
    if not HELPERS_JAR.exists() or any(file.stat().st_mtime > HELPERS_JAR.stat().st_mtime for file in sources):
        with TemporaryDirectory() as classes:
            subprocess.run(["javac", "-proc:none", "-cp", classpath(), "-d", classes, *sources], check=True)
            subprocess.run(["jar", "--create", "--file", HELPERS_JAR, "-C", classes, "."], check=True)


def build_nunatak() -> Path:
    command = [
        "cargo",
        "build",
        "--release",
        "--all-features",
        "--bin",
        "nunatak",
        "--message-format=json-render-diagnostics",
    ]
    built = subprocess.run(command, cwd=SOURCES.parent, stdout=subprocess.PIPE, text=True, check=True)
    messages = [json.loads(line) for line in built.stdout.splitlines() if line.startswith("{")]
    return Path(next(message["executable"] for message in messages if message.get("executable")))
