"""What Delta's change feed, clustering and large logs cost. Usage, for the peers' part: features.py SCALE"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import data
import tools
import workload
from formats import TOTALS
from layout import DELTA_JARS, Layout, cores
from shell import Shell, parquet_view
from solo import WrongAnswerError

FILES = 100_000
PROPERTIES = "TBLPROPERTIES ('delta.enableDeletionVectors' = 'true', 'delta.enableChangeDataFeed' = '{}')"


def write_long_log(folder: Path) -> None:
    """The files exist only in the log. Each has ten ids."""
    columns: list[object] = [{"name": name, "type": "long", "nullable": True, "metadata": {}} for name in ("id", "n")]
    schema = json.dumps({"type": "struct", "fields": columns})
    metadata = {"id": "long", "format": {"provider": "parquet", "options": {}}, "schemaString": schema}
    actions: list[object] = [
        {"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}},
        {"metaData": metadata | {"partitionColumns": [], "configuration": {}}},
    ]
    for n in range(FILES):
        bounds = {"minValues": {"id": 10 * n, "n": 0}, "maxValues": {"id": 10 * n + 9, "n": 9}}
        stats = json.dumps({"numRecords": 10, **bounds, "nullCount": {"id": 0, "n": 0}})
        file = {"path": f"part-{n:036}.parquet", "size": 1000, "partitionValues": {}, "stats": stats}
        actions.append({"add": file | {"modificationTime": 0, "dataChange": True}})
    (folder / "_delta_log").mkdir(parents=True)
    (folder / "_delta_log" / f"{0:020}.json").write_text("\n".join(map(json.dumps, actions)))


def measure(shell: Shell, layout: Layout) -> dict[str, float]:
    data.prepare_comparison(layout)
    tools.install_delta_jars()
    views = [parquet_view(view, layout.parquet(file)) for view, file in workload.PARQUET_VIEWS.items()]
    tables = {"plain": "false", "feed": "true"}
    shell.run(
        [*views, *(f"CREATE TABLE {t} USING delta {PROPERTIES.format(on)} AS FROM raw" for t, on in tables.items())]
    )
    figures = dict.fromkeys(tables, float("inf"))
    for turn in range(workload.ROUNDS):
        for table in tables:
            figures[table] = min(figures[table], shell.run([*views, workload.change("merge", table, turn)]).seconds[-1])

    create = "CREATE TABLE c USING delta CLUSTER BY (l_shipdate, l_partkey) AS FROM raw"
    more = "INSERT INTO c FROM raw WHERE l_partkey % 100 = 0"
    size = "SELECT sum(file_size_in_bytes) AS bytes FROM c.data_files"
    *_, (whole,), (again,) = shell.run([*views, create, "OPTIMIZE c", more, size, "OPTIMIZE c"]).results
    figures["rewritten"] = float(again["rewritten_bytes_count"]) / float(whole["bytes"])

    write_long_log(layout.scratch / "long")
    if tools.run_script("main", "features.py", layout):
        raise SystemExit("features.py failed")
    figures |= json.loads((layout.scratch / "peers.json").read_text())
    count = f"SELECT count(*) AS n FROM delta_scan('{layout.scratch / 'long'}')"
    runs = [shell.run([count]) for _ in range(5)]
    figures["open"] = min(run.seconds[0] for run in runs)
    totals = shell.run([TOTALS.format(t) for t in [*tables, f"delta_scan('{layout.scratch / 'spark'}')"]]).results
    if any(found != totals[0] for found in totals) or int(runs[0].results[0][0]["n"]) != 10 * FILES:
        raise WrongAnswerError(f"the tables differ, or the count is wrong: {totals}, {runs[0].results}")
    return figures


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def measure_peers(layout: Layout) -> None:
    from deltalake import DeltaTable
    from pyspark.sql import SparkSession

    folder = layout.scratch / "long"
    DeltaTable(folder).create_checkpoint()
    figures = {"delta-rs open": min(seconds(lambda: DeltaTable(folder).count()) for _ in range(5))}

    builder = SparkSession.builder.master(f"local[{cores()}]")
    for key, value in {
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraClassPath": os.pathsep.join(map(str, DELTA_JARS.values())),
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "8g",
        "spark.log.level": "OFF",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.shuffle.partitions": str(cores()),
        "spark.databricks.delta.snapshotPartitions": str(cores()),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }.items():
        builder = builder.config(key, value)
    spark, table = builder.getOrCreate(), f"delta.`{layout.scratch / 'spark'}`"
    for view, file in workload.PARQUET_VIEWS.items():
        spark.read.parquet(str(layout.parquet(file))).createOrReplaceTempView(view)
    spark.sql(f"CREATE TABLE {table} USING delta {PROPERTIES.format('true')} AS SELECT * FROM raw")

    def merge(turn: int) -> float:
        return seconds(lambda: spark.sql(workload.change("merge", table, turn)).collect())

    figures["spark feed"] = min(map(merge, range(workload.ROUNDS)))
    (layout.scratch / "peers.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    measure_peers(Layout(float(sys.argv[1])))
