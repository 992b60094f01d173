"""Other engines read the encodings that Nunatak picks for columns of many distinct values."""

import pyarrow.parquet as pq
import pytest

from engines import rows

# A multiple of a large prime is scattered and signed, and every ninth row is null.
SCATTERED = "SELECT value AS id, nullif(value % 9, 0) * 0 + value * 7919 % 1000003 - 500000 AS n FROM range(30000)"
COLUMNS = {
    "small": "CAST(n AS INT)",
    "wide": "n * 18000000000000",
    "day": "DATE '1970-01-01' + CAST(n / 20 AS INT)",
    "local": "to_timestamp_micros(n * 1000000007)",
    "instant": "CAST(to_timestamp_micros(n * 1000000007) AS TIMESTAMPTZ)",
    "price": "CAST(n * 0.01 AS DECIMAL(9, 2))",
    "total": "CAST(n * 1000.01 AS DECIMAL(18, 2))",
}


@pytest.mark.parametrize(("asked", "encoding"), [("false", "PLAIN"), ("true", "DELTA_BINARY_PACKED")])
def test_columns_without_a_dictionary(nunatak, duck, agree, table, asked, encoding):
    values = ", ".join(f"{value} AS {name}" for name, value in COLUMNS.items())
    source = f"SELECT id, {values} FROM ({SCATTERED})"
    nunatak.sql(f"CREATE TABLE {table} TBLPROPERTIES ('nunatak.parquet.delta-encoding' = '{asked}') AS {source}")
    for path in nunatak.column(f"SELECT file_path FROM {table}.files"):
        group = pq.ParquetFile(path.removeprefix("file:")).metadata.row_group(0)
        assert all(encoding in group.column(index).encodings for index in range(group.num_columns))

    # Deletes make readers skip within a page.
    nunatak.sql(f"DELETE FROM {table} WHERE id % 100 = 1")
    expected = nunatak.rows(f"{source} WHERE id % 100 <> 1 ORDER BY id")
    assert agree(f"SELECT * FROM {table} ORDER BY id") == expected
    assert agree(f"SELECT * FROM {table} WHERE id > 25000 ORDER BY id") == [row for row in expected if row[0] > 25000]
    scan = f"SELECT * FROM iceberg_scan('{nunatak.newest_metadata(table)}') ORDER BY id"
    assert rows(duck.sql(scan).to_arrow_table()) == expected
