"""Spark and Nunatak commit to one table of a Hadoop catalog at the same time."""

import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyspark

PATIENT = "TBLPROPERTIES ('commit.retry.num-retries' = '100', 'commit.retry.max-wait-ms' = '200')"

# Iceberg checks that the next version is absent and then renames its draft to it. This holds it between the two for
# as long as a file exists.
HELD = """
    import java.io.File;
    import java.io.IOException;
    import java.util.concurrent.locks.LockSupport;
    import org.apache.hadoop.conf.Configuration;
    import org.apache.hadoop.fs.*;
    import org.apache.iceberg.hadoop.*;
    import org.apache.iceberg.util.LockManagers;

    public class Held extends HadoopTableOperations {
        final String signals;

        public Held(String table, String signals) {
            super(new Path(table), new HadoopFileIO(new Configuration()), new Configuration(),
                LockManagers.defaultLockManager());
            this.signals = signals;
        }

        @Override
        protected FileSystem getFileSystem(Path path, Configuration configuration) {
            // Hadoop's own. PySpark would give Hive's, which checks once more and so narrows the gap.
            FileSystem held = new LocalFileSystem() {
                @Override
                public boolean rename(Path from, Path to) throws IOException {
                    new File(signals, "reached").createNewFile();
                    while (new File(signals, "gate").exists()) LockSupport.parkNanos(10_000_000);
                    return super.rename(from, to);
                }
            };
            try {
                held.initialize(java.net.URI.create("file:///"), configuration);
            } catch (IOException error) {
                throw new java.io.UncheckedIOException(error);
            }
            return held;
        }
    }
"""


def held_table(spark, location, folder):
    """The table in Spark's JVM, with the operations above."""
    (folder / "Held.java").write_text(HELD)
    classpath = f"{os.environ['INTEROP_CLASSPATH']}:{Path(pyspark.__file__).parent}/jars/*"
    subprocess.run(["javac", "-proc:none", "-cp", classpath, folder / "Held.java"], check=True)
    java = spark.gateway.jvm.java

    def array(kind, *items):
        made = spark.gateway.new_array(kind, len(items))
        for index, item in enumerate(items):
            made[index] = item
        return made

    held = java.net.URLClassLoader(array(java.net.URL, java.net.URL(f"file:{folder}/"))).loadClass("Held")
    operations = held.getConstructors()[0].newInstance(array(java.lang.Object, str(location), str(folder)))
    return spark.iceberg.BaseTable(operations, "held")


def test_a_commit_between_sparks_check_and_its_rename_is_kept(nunatak, spark, agree, table, tmp_path):
    nunatak.sql(f"CREATE TABLE {table} {PATIENT} AS SELECT 1 AS n")
    theirs = held_table(spark, nunatak.newest_metadata(table).parents[1], tmp_path)
    delete = theirs.newDelete().deleteFromRowFilter(spark.iceberg.expressions.Expressions.lessThan("n", 2))
    (tmp_path / "gate").touch()
    with ThreadPoolExecutor() as pool:
        commit = pool.submit(delete.commit)
        try:
            while not (tmp_path / "reached").exists():
                assert not commit.done(), commit.exception()
                time.sleep(0.01)
            nunatak.sql(f"INSERT INTO {table} VALUES (2)")
        finally:
            (tmp_path / "gate").unlink()
        commit.result()
    assert agree(f"SELECT n FROM {table}") == [(2,)]


def test_no_acknowledged_commit_is_lost(nunatak, spark, agree, table):
    spark.sql(f"CREATE TABLE {table} (n INT) {PATIENT}", f"INSERT INTO {table} VALUES (0)")
    ours, theirs = range(1, 41), [0]
    with ThreadPoolExecutor() as pool:
        inserts = pool.submit(nunatak.sql, *(f"INSERT INTO {table} VALUES ({n})" for n in ours))
        while not inserts.done() or len(theirs) < 5:
            theirs.append(-len(theirs))
            spark.sql(f"INSERT INTO {table} VALUES ({theirs[-1]})")
        inserts.result()
    assert agree(f"SELECT n FROM {table} ORDER BY n") == [(n,) for n in sorted([*ours, *theirs])]
