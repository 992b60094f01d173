"""Works out a scalar expression in every way that must give the same answer."""

from dataclasses import dataclass

from .compare import same, tolerance_of
from .differences import is_date_of, may_be_spared
from .forms import fill, in_halves
from .shell import Failure
from .values import TYPES
from .walk import SMALL_BATCHES, UNOPTIMIZED, Disagreement, Walk, shown


@dataclass(frozen=True)
class Case:
    values: tuple
    constants: tuple
    # These are the positions of the arguments that are literals where literals and columns are mixed.
    mixed: frozenset

    def expression(self, form, literals):
        pairs = enumerate(zip(self.values, form.columns, strict=True))
        return fill(
            form.template, [value.bare if at in literals else name for at, (value, name) in pairs], self.constants
        )

    def of_columns(self, form):
        return self.expression(form, ())

    def of_literals(self, form):
        return self.expression(form, range(len(self.values)))

    def of_both(self, form):
        return self.expression(form, self.mixed)


def draw_cases(form, random, size):
    count, arity = 6 * size, len(form.types)
    drawn = dict.fromkeys(zip(form.rows(random, count), form.draw_constants(random, count), strict=True))
    if arity > 1 and form.types[0] == form.types[1]:
        # Equal arguments are an edge of their own, which a draw seldom meets.
        (values, constants), twin = next(iter(drawn)), random.choice(TYPES[form.types[0]])
        drawn[(twin, twin, *values[2:]), constants] = None

    def some_positions():
        return frozenset(random.sample(range(arity), random.randrange(1, arity)) if arity > 1 else ())

    return [Case(values, constants, some_positions()) for values, constants in drawn]


class ScalarWalk(Walk):
    def answers(self, form, cases, spell, settings=None, has_columns=True):
        def run(cases):
            # Each case has a row and an expression, and its answer is where the two cross.
            expressions = [spell(case, form) for case in cases]
            names = {sql: f"c{number}" for number, sql in enumerate(dict.fromkeys(expressions))}
            query = "SELECT " + ", ".join(f"{sql} AS {name}" for sql, name in names.items())
            if has_columns:
                query += " FROM " + form.table(((number,), case.values) for number, case in enumerate(cases))
            rows = self.shell.run(query, form.settings | (settings or {}))
            if isinstance(rows, Failure):
                return rows
            assert len(rows) == (len(cases) if has_columns else 1), f"{query} gives {rows}"
            return [rows[number if has_columns else 0][names[sql]] for number, sql in enumerate(expressions)]

        return in_halves(cases, run)

    def check_types(self, form, case):
        """Returns the Arrow type of the answer."""
        table, sql = form.table([((0,), case.values)]), case.of_literals(form)
        declared = self.describe(f"SELECT {case.of_columns(form)} AS c, {sql} AS l FROM {table}", form)
        query = f"SELECT arrow_typeof({case.of_columns(form)}) AS c, arrow_typeof({sql}) AS l FROM {table}"
        rows = self.shell.run(query, form.settings)
        if isinstance(declared, Failure) or isinstance(rows, Failure):
            # The comparison of literals with columns reports it, if it is a fault.
            return ""
        for name, actual in zip(declared, rows[0].values(), strict=True):
            self.check_type(form, sql, name, actual)
        return rows[0]["c"]

    def walk(self, form, random):
        """Returns whether any case had an answer."""
        cases = draw_cases(form, random, self.size)
        table = form.table([((0,), cases[0].values)])
        declared = self.describe(f"SELECT {cases[0].of_columns(form)} FROM {table}", form)
        if isinstance(declared, Failure) and not form.constants:
            # The types are refused, whatever their values.
            self.has_crashed(form, cases[0].of_literals(form), declared)
            return False
        expected = self.answers(form, cases, Case.of_columns)
        cases = [case for case in cases if not self.has_crashed(form, case.of_literals(form), expected[case])]
        good = [case for case in cases if not isinstance(expected[case], Failure)]
        bad = [case for case in cases if case not in good]
        tolerance = tolerance_of(self.check_types(form, good[0])) if good else 0

        def check(broken, cases, spell, settings=None, has_columns=True):
            for case, answer in self.answers(form, cases, spell, settings, has_columns).items():
                if settings is UNOPTIMIZED and isinstance(answer, Failure):
                    # Some functions exist only as the optimizer's rewrites.
                    continue
                sql = case.of_literals(form)
                if self.has_crashed(form, sql, answer) or same(answer, expected[case], tolerance):
                    continue
                if is_date_of(form, answer, expected[case]):
                    continue
                if not may_be_spared(form, answer) and not may_be_spared(form, expected[case]):
                    other = f" as {spell(case, form)}" if has_columns and spell is not Case.of_columns else ""
                    self.fault(form, broken, sql, f"{shown(answer)}{other}, but columns give {shown(expected[case])}")

        for some in [good, *([case] for case in bad[: self.size + 1])]:
            check("literals", some, Case.of_literals, has_columns=False)
            if len(form.types) > 1:
                check("literals beside columns", some, Case.of_both)
        if good and not isinstance(self.answers(form, good[:1], Case.of_columns, UNOPTIMIZED)[good[0]], Failure):
            check("optimizer off", good, Case.of_columns, UNOPTIMIZED)
        check("small batches", good, Case.of_columns, SMALL_BATCHES)
        if aliases := [name for name in self.aliases.get(form.name, []) if f"{form.name}(" in form.template]:
            alias = random.choice(aliases)
            check("alias", good, lambda case, form: case.of_columns(form).replace(f"{form.name}(", f"{alias}("))

        for case in cases if form.duck else []:
            query = "SELECT " + fill(form.duck, [value.duck for value in case.values], case.constants)
            if (theirs := self.ask_duck(form, query)) is not None:
                theirs = theirs if isinstance(theirs, Failure) else theirs[0]
                texts = tuple(value.text for value in case.values)
                found = Disagreement(form, case.of_literals(form), texts, case.constants, expected[case], theirs)
                self.check_with_duck(found, max(tolerance, 1e-6 if "float" in form.types else 0))
        return bool(good)
