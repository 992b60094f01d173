"""The rows of a statement, as Arrow arrays."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING, Any

import pyarrow as pa

if TYPE_CHECKING:
    import pandas
    import polars

SHOWN_ROWS = 20
SHOWN_CHARACTERS = 80


def tuples(table: pa.Table) -> list[tuple[Any, ...]]:
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


class Result:
    """All the rows of a statement. They can be read any number of times."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def __len__(self) -> int:
        return int(self._table.num_rows)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table.__arrow_c_stream__(requested_schema)

    def to_arrow(self) -> pa.Table:
        return self._table

    def to_pandas(self, **options: Any) -> pandas.DataFrame:
        """It takes the options of `pyarrow.Table.to_pandas`."""
        # By default a column of integers that has a NULL would become one of floats, which rounds large values.
        if any(pa.types.is_integer(column.type) and column.null_count for column in self._table.columns):
            import pandas

            exact = {pa.int64(): pandas.Int64Dtype(), pa.uint64(): pandas.UInt64Dtype()}
            options.setdefault("types_mapper", exact.get)
        return self._table.to_pandas(**options)

    def to_polars(self) -> polars.DataFrame:
        import polars

        return polars.DataFrame(self._table)

    def fetchall(self) -> list[tuple[Any, ...]]:
        return tuples(self._table)

    def _shown(self) -> tuple[list[list[str]], str]:
        """The names and the first rows as text, and a line that counts the rows."""

        def text(value: object) -> str:
            whole = "NULL" if value is None else str(value)
            return whole if len(whole) <= SHOWN_CHARACTERS else whole[: SHOWN_CHARACTERS - 1] + "…"

        rows = [self._table.column_names, *tuples(self._table.slice(0, SHOWN_ROWS))]
        count = f"{len(self):,} row{'' if len(self) == 1 else 's'}"
        return [[text(value) for value in row] for row in rows], count + (
            f" ({SHOWN_ROWS} shown)" if len(self) > SHOWN_ROWS else ""
        )

    def __repr__(self) -> str:
        if not self._table.num_columns:
            return "Done"
        rows, count = self._shown()
        rows = [[cell if cell.isprintable() else repr(cell)[1:-1] for cell in row] for row in rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join([*("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), count])

    def _repr_html_(self) -> str | None:
        if not self._table.num_columns:
            return None

        def line(tag: str, row: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"

        (names, *rows), count = self._shown()
        body = "".join(line("td", row) for row in rows)
        # These classes keep a notebook from reading a dollar sign as the start of a formula.
        start = '<table class="tex2jax_ignore mathjax_ignore">'
        return f"{start}<thead>{line('th', names)}</thead><tbody>{body}</tbody></table><p>{count}</p>"
