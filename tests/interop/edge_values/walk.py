"""What the walks of scalar expressions and of aggregates share: the two engines, and the list of faults."""

from collections import defaultdict
from dataclasses import dataclass

import duckdb

from .compare import agrees, is_beyond_python
from .differences import explanation
from .forms import Form
from .shell import Failure

UNOPTIMIZED = {"datafusion.optimizer.max_passes": 0}
SMALL_BATCHES = {"datafusion.execution.batch_size": 2}
# DuckDB has no such function for these types, so there is nothing to compare with.
ABSENT = (duckdb.BinderException, duckdb.CatalogException, duckdb.NotImplementedException)


@dataclass(frozen=True)
class Disagreement:
    form: Form
    sql: str
    # These are the texts of the arguments' values, with None for NULL. An aggregate has those of all its rows.
    arguments: tuple
    constants: tuple
    ours: object
    theirs: object


class Walk:
    def __init__(self, shell, duck, size, aliases):
        self.shell, self.duck, self.size, self.aliases = shell, duck, size, aliases
        self.faults = defaultdict(list)
        self.sql_names = {}

    def fault(self, form, broken, sql, detail):
        zone = "" if form.zone == "UTC" else f" in {form.zone}"
        self.faults[form.name, broken].append(f"{sql}{zone}: {detail}")

    def has_crashed(self, form, sql, answer):
        if is_crash := isinstance(answer, Failure) and answer.is_crash:
            self.fault(form, "panic or internal error", sql, repr(answer))
        return is_crash

    def describe(self, query, form):
        rows = self.shell.run(f"DESCRIBE {query}", form.settings)
        return rows if isinstance(rows, Failure) else [list(row.values())[1] for row in rows]

    def check_type(self, form, sql, declared, actual):
        """Compares the type that DESCRIBE gave with the one that arrow_typeof gave."""
        if actual not in self.sql_names:
            self.sql_names[actual] = self.describe(f"SELECT arrow_cast(NULL, $${actual}$$)", form)
        if self.sql_names[actual] != [declared]:
            self.fault(form, "declared type", sql, f"{declared} is declared, but it is {actual}")

    def ask_duck(self, form, query):
        """Returns the first column, a Failure, or None if DuckDB has no answer that can be compared."""
        self.duck.execute(f"SET TimeZone = '{form.zone}'")
        try:
            return [row[0] for row in self.duck.execute(query).fetchall()]
        except (*ABSENT, OverflowError):
            return None
        except duckdb.ParserException:
            raise
        except duckdb.Error as error:
            return None if "Unimplemented type" in str(error) else Failure(str(error).split("\n")[0])

    def check_with_duck(self, found, tolerance, scale=0):
        if is_beyond_python(found.ours) or is_beyond_python(found.theirs):
            return
        if agrees(found.ours, found.theirs, tolerance, scale) or explanation(found):
            return
        failed = [name for name, answer in [("we", found.ours), ("it", found.theirs)] if isinstance(answer, Failure)]
        broken = f"DuckDB, where only {failed[0]} failed" if failed else "DuckDB"
        self.fault(found.form, broken, found.sql, f"{shown(found.ours)}, but DuckDB gives {shown(found.theirs)}")

    def report(self, examples):
        lines = []
        for (name, broken), found in sorted(self.faults.items()):
            lines.append(f"{name} | {broken} | {len(found)}")
            lines += [f"    {example}" for example in sorted(dict.fromkeys(found), key=len)[:examples]]
        return "\n".join(lines)


def shown(answer):
    if isinstance(answer, list):
        return f"[{', '.join(map(shown, answer))}]"[:200]
    return "NULL" if answer is None else repr(answer)[:200] if isinstance(answer, str) else str(answer)[:200]
