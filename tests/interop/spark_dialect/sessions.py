"""A long-lived Spark and a long-lived Nunatak. Each gives a statement's rows as lists of texts, or a Failure."""

import json
import os
import select
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pyspark

from edge_values.shell import Failure, Shell

PATIENCE_SECONDS = 180
# The tables are tiny, so whatever is done to save work on each row costs more than it saves.
SPARK_SETTINGS = {
    "master": "local[1]",
    "app.name": "judge",
    "driver.host": "127.0.0.1",
    "driver.bindAddress": "127.0.0.1",
    "ui.enabled": "false",
    "log.level": "OFF",
    "buffer.pageSize": "256k",
    "broadcast.compress": "false",
    "shuffle.compress": "false",
    "sql.adaptive.enabled": "false",
    "sql.autoBroadcastJoinThreshold": "-1",
    "sql.codegen.wholeStage": "false",
    "sql.codegen.factoryMode": "NO_CODEGEN",
    "sql.constraintPropagation.enabled": "false",
    "sql.artifact.isolation.enabled": "false",
    "sql.legacy.storeAnalyzedPlanForView": "true",
    "sql.maxSinglePartitionBytes": str(2**62),
    "sql.shuffle.partitions": "1",
    "sql.session.timeZone": "UTC",
}
OPENED = ["java.lang", "java.lang.invoke", "java.nio", "java.net", "java.util", "sun.nio.ch", "sun.util.calendar"]


@dataclass(frozen=True, repr=False)
class Refusal(Failure):
    """Spark's analyzer gave this error, so it does not depend on the rows."""


@dataclass(frozen=True)
class Mode:
    is_ansi: bool = True
    zone: str = "UTC"

    def statements(self):
        return [
            f"SET spark.sql.ansi.enabled = {str(self.is_ansi).lower()}",
            f"SET spark.sql.session.timeZone = {self.zone}",
        ]

    def __str__(self):
        return ("" if self.is_ansi else " [ANSI off]") + ("" if self.zone == "UTC" else f" [{self.zone}]")


class Session:
    mode = Mode()

    def ask(self, statement, mode):
        for wanted, current in zip(mode.statements(), self.mode.statements(), strict=True):
            if wanted != current:
                self.must(wanted)
        self.mode = mode
        return self.answer(statement)

    def must(self, statement):
        outcome = self.answer(statement)
        assert not isinstance(outcome, Failure), f"{outcome.message} in {statement}"


class Spark(Session):
    """A process of its own, since PySpark's round trips and the table formats' rules cost more than a query here."""

    def __init__(self, folder):
        self.log = folder / "spark.log"
        command = ["java", "-Xmx3g", "-Xss8m", "-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=256m"]
        command += ["-XX:+UseSerialGC", "-Duser.timezone=UTC", "-Duser.language=en", "-Dfile.encoding=UTF-8"]
        command += [f"--add-opens=java.base/{name}=ALL-UNNAMED" for name in OPENED]
        command += [f"-Dspark.{key}={value}" for key, value in SPARK_SETTINGS.items()]
        command += [f"-Djava.io.tmpdir={folder}", "-cp", Path(pyspark.__file__).parent / "jars" / "*"]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, Path(__file__).with_name("Judge.java")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=folder,
                env=os.environ | {"SPARK_LOCAL_IP": "127.0.0.1"},
            )

    def answer(self, statement):
        self.process.stdin.write(json.dumps(statement).encode() + b"\n")
        self.process.stdin.flush()
        assert select.select([self.process.stdout], [], [], PATIENCE_SECONDS)[0], f"Spark hung on {statement}"
        line = self.process.stdout.readline()
        assert line, f"Spark died on {statement}: {self.log.read_text()[-2000:]}"
        outcome = json.loads(line)
        if isinstance(outcome, dict):
            return (Failure if outcome["analyzed"] else Refusal)(outcome["error"])
        return outcome

    def close(self):
        self.process.kill()
        self.process.communicate(timeout=PATIENCE_SECONDS)


class Nunatak(Session, Shell):
    def start(self):
        """It also runs after a crash."""
        if "--dialect" not in self.command:
            self.command += ["--dialect", "spark"]
        super().start()
        self.mode = Mode()

    def answer(self, statement):
        outcome = self.send(statement)
        if isinstance(outcome, Failure):
            return outcome
        return [[None if value is None else str(value) for value in row.values()] for row in outcome]


def select_list(expressions):
    return ", ".join(f"{expression} AS c{at}" for at, expression in enumerate(expressions))
