"""Works out an aggregate or a window function over groups of rows, in every way that must give the same answer.

The rows are one sequence, and each group is a frame that slides along it. `@` in a line marks where FILTER or OVER
goes in an aggregate, and where PARTITION BY goes in a window function. The column `i` has the order of the rows.
"""

import re

from .compare import same, tolerance_of
from .differences import OVERFLOW, fails, is_undefined_either_way
from .forms import fill, in_halves
from .shell import Failure
from .walk import SMALL_BATCHES, UNOPTIMIZED, Disagreement, Walk, shown

FRAME_ROWS = 3
# These pick values and add nothing up, so a large value excuses no error in a small one.
CHOOSERS = {"min", "max", "any_value", "array_agg", "first_value", "last_value", "nth_value"}
PARTITIONS = SMALL_BATCHES | {"datafusion.execution.target_partitions": 3}


def has_overflowed(answer):
    return fails(answer, OVERFLOW) and not answer.is_crash


class Groups:
    """The queries of one form, over one sequence of rows. A group is known by the position of its last row."""

    def __init__(self, shell, form, random, size):
        self.shell, self.form = shell, form
        self.rows = form.rows(random, 2 + 5 * size)
        self.constants = form.draw_constants(random, 1)[0]
        self.is_window = " OVER " in form.template

    def members(self, group):
        return range(max(0, group - FRAME_ROWS + 1), group + 1)

    def table(self, groups, spelling="sql"):
        # The groups are interleaved, so that an accumulator has to return to each.
        keys = sorted((row, group) for group in groups for row in self.members(group))
        return self.form.table(((key, self.rows[key[0]]) for key in keys), ("i", "g"), spelling)

    def call(self, clause="", template=None, arguments=None):
        sql = fill(template or self.form.template, arguments or self.form.columns, self.constants)
        return sql.replace("@", clause) if "@" in sql else f"{sql} {clause}".strip()

    def query(self, group, template=None, spelling="sql"):
        order = " ORDER BY i" if self.is_window else ""
        return f"SELECT {self.call(template=template)} AS c FROM {self.table([group], spelling)}{order}"

    def column(self, query, settings=None):
        rows = self.shell.run(query, self.form.settings | (settings or {}))
        return rows if isinstance(rows, Failure) else [row["c"] for row in rows]

    def alone(self, groups):
        found = {group: self.column(self.query(group)) for group in groups}
        return {group: self.unwrapped(answer) for group, answer in found.items()}

    def unwrapped(self, column):
        return column if self.is_window or isinstance(column, Failure) else column[0]

    def together(self, groups, settings=None, template=None):
        def run(groups):
            table = self.table(groups)
            if not self.is_window:
                call = self.call(template=template)
                return self.column(f"SELECT {call} AS c FROM {table} GROUP BY g ORDER BY g", settings)
            found = self.column(f"SELECT {self.call('PARTITION BY g')} AS c FROM {table} ORDER BY g, i", settings)
            if isinstance(found, Failure):
                return found
            return [[found.pop(0) for _ in self.members(group)] for group in groups]

        return in_halves(groups, run)

    def filtered(self, groups):
        def run(groups):
            calls = ", ".join(f"{self.call(f'FILTER (WHERE g = {group})')} AS c{group}" for group in groups)
            rows = self.shell.run(f"SELECT {calls} FROM {self.table(groups)}", self.form.settings)
            return rows if isinstance(rows, Failure) else list(rows[0].values())

        return in_halves(groups, run)

    def sliding(self, groups):
        """Slides over each stretch of the groups. It returns nothing for an aggregate that refuses to slide."""
        found = {}
        for first in [group for group in groups if group - 1 not in groups]:
            last = next(group for group in groups if group >= first and group + 1 not in groups)
            rows = range(self.members(first)[0], last + 1)
            table = self.form.table(((row,), self.rows[row]) for row in rows)
            call = self.call(f"OVER (ORDER BY i ROWS {FRAME_ROWS - 1} PRECEDING)")
            column = self.column(f"SELECT {call} AS c FROM {table} ORDER BY i")
            if not isinstance(column, Failure):
                found |= {row: answer for row, answer in zip(rows, column, strict=True) if row >= first}
            # The stretch's first frames are shorter than their groups, and may overflow where those don't.
            elif column.is_crash or (has_overflowed(column) and first == 0):
                found[last] = column
        return found

    def of_literals(self):
        """Only the first group has a single row, which literals can stand for."""
        call = self.call(arguments=[value.bare for value in self.rows[0]])
        return {0: self.unwrapped(self.column(f"SELECT {call} AS c FROM {self.table([0])}"))}

    def texts(self, group):
        return tuple(value.text for row in self.members(group) for value in self.rows[row])

    def scale(self, group):
        """The largest finite number in a group, to which the rounding error of a sum of floats is proportional."""
        numbers = [text for text in self.texts(group) if re.fullmatch(r"-?[\d.]+(e-?\d+)?", text or "")]
        return max((abs(float(text)) for text in numbers), default=0)

    def shown(self, group):
        rows = "; ".join(", ".join(value.sql for value in self.rows[row]) for row in self.members(group))
        return f"{self.call()} of ({rows})"


class GroupWalk(Walk):
    def walk(self, form, random):
        """Returns whether any group had an answer."""
        groups = Groups(self.shell, form, random, self.size)
        declared = self.describe(groups.query(0), form)
        if isinstance(declared, Failure):
            self.has_crashed(form, groups.shown(0), declared)
            return False
        expected = groups.together(list(range(len(groups.rows))))
        every = [group for group, found in expected.items() if not self.has_crashed(form, groups.shown(group), found)]
        good = [group for group in every if not isinstance(expected[group], Failure)]
        tolerance = 0
        if good:
            actual = groups.column(f"SELECT arrow_typeof(c) AS c FROM ({groups.query(good[0])})")
            if not isinstance(actual, Failure):
                self.check_type(form, groups.shown(good[0]), declared[0], actual[0])
                tolerance = tolerance_of(actual[0])

        def scale(group):
            return groups.scale(group) if tolerance and form.name not in CHOOSERS and not groups.is_window else 0

        def check(broken, answers):
            for group, answer in answers.items():
                sql, right = groups.shown(group), expected[group]
                if self.has_crashed(form, sql, answer) or is_undefined_either_way(
                    form, groups.texts(group), answer, right
                ):
                    continue
                if not same(answer, right, tolerance, scale(group)):
                    self.fault(form, broken, sql, f"{shown(answer)}, but one of many groups gives {shown(right)}")

        check("one group", groups.alone(random.sample(every, min(len(every), 2 * self.size))))
        unoptimized = groups.together(good, UNOPTIMIZED)
        check("optimizer off", {group: found for group, found in unoptimized.items() if not isinstance(found, Failure)})
        # Rows reach an aggregate in any order once they are spread over partitions.
        is_ordered = form.name == "any_value" or form.name.startswith("approx_")
        spread = groups.together(good, SMALL_BATCHES if is_ordered else PARTITIONS)
        # In another order a sum may overflow on the way.
        check("small batches", {group: found for group, found in spread.items() if not has_overflowed(found)})
        if not groups.is_window:
            check("literals", groups.of_literals() if 0 in good else {})
            check("FILTER", groups.filtered(good))
            check("sliding frame", groups.sliding(good))
            for alias in self.aliases.get(form.name, []):
                check("alias", groups.together(good, template=form.template.replace(f"{form.name}(", f"{alias}(")))

        for group in every if form.duck else []:
            if (theirs := self.ask_duck(form, groups.query(group, form.duck, "duck"))) is not None:
                answers = expected[group], groups.unwrapped(theirs)
                found = Disagreement(form, groups.shown(group), groups.texts(group), groups.constants, *answers)
                self.check_with_duck(found, tolerance, scale(group))
        return bool(good)
