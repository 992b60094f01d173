"""Has DuckDB generate TPC-DS and a web log, and Spark write them as tables. Usage: analytics_lake.py SCALE"""

import json
import sys

import data
import workload
from engine_duckdb import connect
from engine_spark import start_spark
from layout import Layout, emptied, remove

# Each user has about five events within four hours, in no order.
EVENTS = """
SELECT id, user_id, '/items/' || hash(id, 1) % 5000 AS page, (hash(id, 2) % 10000)::INTEGER AS amount,
       TIMESTAMP '2026-01-01' + to_seconds((hash(user_id) % 2592000 + hash(id, 3) % 14400)::BIGINT) AS seen
FROM (SELECT range AS id, (hash(range) % ({rows} // 5))::BIGINT AS user_id FROM range({rows}))"""


def write(layout: Layout) -> None:
    staging, db = emptied(layout.root / "generating"), connect("tpcds")
    db.execute(f"CALL dsdgen(sf = {layout.scale})")
    sources = {f"tpcds.{table}": f"FROM {table}" for (table,) in db.execute("SHOW TABLES").fetchall()}
    sources["web.events"] = EVENTS.format(rows=data.events(layout))
    spark = start_spark(layout)
    for table, query in sources.items():
        db.execute(f"COPY ({query}) TO '{staging / table}.parquet'")
        spark.read.parquet(f"{staging / table}.parquet").createOrReplaceTempView("raw")
        spark.sql(f"DROP TABLE IF EXISTS {table} PURGE")
        spark.sql(
            f"CREATE TABLE {table} USING iceberg TBLPROPERTIES ({workload.TABLE_PROPERTIES}) AS SELECT * FROM raw"
        )
    spark.stop()
    remove(staging)
    listed = db.execute("SELECT query_nr, query FROM tpcds_queries()").fetchall()
    layout.tpcds_queries.write_text(json.dumps({f"q{number}": text.strip().rstrip(";") for number, text in listed}))


if __name__ == "__main__":
    write(Layout(float(sys.argv[1])))
