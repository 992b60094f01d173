"""Crosses the lines of a catalog with edge values, and compares Nunatak's answers with Spark's."""

import itertools
import math
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from random import Random

from edge_values.forms import ARGUMENT, CHOICE, draw, fill, in_halves, numbered
from edge_values.shell import Failure

from .catalog import CATALOGS, IN_BOTH_MODES, OF_GROUPS
from .differences import as_numbers, is_known
from .sessions import Mode, Refusal, select_list
from .values import DAYLIGHT_ZONE, FAMILIES, ITEMS, TYPES, ZONED

FAULTS = ["a crash", "another answer", "another type", "a refusal", "no case has an answer"]
LESSER_FAULTS = ["an answer where Spark fails", "an answer where Spark refuses the call"]
CALLS_PER_STATEMENT = 16


@dataclass(frozen=True)
class Answer:
    type: str
    # One text, but a window or a generator has one for each row.
    texts: tuple

    def values(self):
        return tuple(as_numbers(self.type, text) for text in self.texts)

    def __repr__(self):
        return f"{', '.join('NULL' if text is None else repr(text[:200]) for text in self.texts)} ({self.type})"


@dataclass(frozen=True)
class Form:
    """A line with its types and its constants chosen."""

    name: str
    line: str
    template: str
    types: tuple
    mode: Mode

    def call(self, arguments):
        # `$9` is no argument, but part of a number's format.
        return re.sub(r"\$([0-8])", lambda found: arguments[int(found[1])], self.template)

    def on_columns(self):
        return self.call(columns(self.types))


def columns(types):
    return [f"a{at}" for at in range(len(types))]


def table(types, rows, keys=("g",)):
    """Each row has its keys, and then a tuple of values."""
    texts = (", ".join([*map(str, own), *(value.sql for value in values)]) for *own, values in rows)
    return f"VALUES {', '.join(f'({text})' for text in texts)} AS v({', '.join([*keys, *columns(types)])})"


def as_text(call, type_name):
    return f"hex({call})" if type_name == "binary" else f"CAST(({call}) AS STRING)"


def forms(line, random, size, modes):
    """Takes a sample of the combinations of types and constants, if there are more than `size` allows."""
    arguments = ARGUMENT.findall(line.text)
    families = [name for name in dict.fromkeys(arguments) if name.rstrip("2") in FAMILIES]
    types = [FAMILIES[name.rstrip("2")] for name in families]
    if "item" in arguments:
        types = [[name for name in names if name in ITEMS] for names in types]
    constants = [options.split("|") for options in CHOICE.findall(line.text)]
    choices = list(itertools.product(*types, *constants))
    # Every constant is tried, since each is there for a reason.
    count = max([math.ceil(size * math.sqrt(len(choices)) / 2), *map(len, constants)])
    for is_ansi in modes:
        sample = choices
        if count < len(choices):
            sample = dict.fromkeys(zip(*(draw(random, own, count) for own in types + constants), strict=True))
        for choice in sample:
            chosen = dict(zip(families, choice, strict=False))
            chosen["item"] = ITEMS.get(chosen.get("list"))
            own = tuple(chosen.get(name, name) for name in arguments)
            template = fill(numbered(line.text), [f"${at}" for at in range(10)], choice[len(families) :])
            yield Form(line.name, line.text, template, own, Mode(is_ansi, DAYLIGHT_ZONE if ZONED & set(own) else "UTC"))


def kind_of_fault(spark, ours):
    if isinstance(ours, Failure):
        return "a crash" if ours.is_crash else None if isinstance(spark, Failure) else "a refusal"
    if isinstance(spark, Failure):
        return LESSER_FAULTS[isinstance(spark, Refusal)]
    if spark.type != ours.type:
        return "another type"
    return "another answer" if spark.values() != ours.values() else None


class Walk:
    def __init__(self, spark, nunatak, catalog, seed, size, accepted):
        """`accepted` has the lines of `differing` that are known, and are no faults of this run."""
        self.accepted, self.differing = accepted, set()
        self.spark, self.nunatak, self.catalog, self.seed, self.size = spark, nunatak, catalog, seed, size
        self.faults, self.answered, self.compared = defaultdict(list), set(), 0

    def run(self):
        modes = [True, False] if self.catalog in IN_BOTH_MODES else [True]
        lines = CATALOGS[self.catalog]
        # Each line has its own generator, so that a new line changes no other's forms.
        self.walk([form for line in lines for form in forms(line, self.random(line.text), self.size, modes)])
        # A sample of a line's types may hold only some that Spark refuses.
        unanswered = [line for line in lines if line.text not in self.answered]
        self.walk([form for line in unanswered for form in forms(line, self.random(line.text), 1000, modes)])
        for line in unanswered:
            if line.text not in self.answered:
                self.faults["no case has an answer", line.name].append(line.text)
        return self

    def random(self, purpose):
        return Random(f"{self.seed} {purpose}")

    def walk(self, all_forms):
        """Forms that have the same types share their rows and their statements, which is what makes this quick."""
        alike = defaultdict(list)
        for form in all_forms:
            alike[form.mode, form.types].append(form)
        for (mode, types), own in sorted(alike.items(), key=lambda item: str(item[0][0])):
            (self.walk_groups if self.catalog in OF_GROUPS else self.walk_rows)(mode, types, own)

    def compare(self, form, sql, spark, ours):
        self.compared += 1
        if not isinstance(spark, Failure):
            self.answered.add(form.line)
        if (kind := kind_of_fault(spark, ours)) and not is_known(form.name, spark, ours):
            line = f"{kind}: {sql}{form.mode}" + (f": Spark {spark}, ours {ours}" if kind.startswith("another") else "")
            line = line.encode("unicode_escape").decode()
            self.differing.add(line)
            if line not in self.accepted or kind == "a crash":
                self.faults[kind, form.name].append(f"{sql}{form.mode}\n      Spark {spark}\n      ours  {ours}")

    def some(self, cases, count=1):
        return self.random(cases[:3]).sample(cases, min(len(cases), count * self.size))

    def rows(self, types):
        """Every combination if there are few. Otherwise a sample, in which each value still occurs."""
        values, count = [TYPES[name] for name in types], 40 * self.size
        if math.prod(map(len, values)) <= count:
            return list(itertools.product(*values))
        random = self.random(types)
        return list(dict.fromkeys(zip(*(draw(random, own, count) for own in values), strict=True)))

    def walk_rows(self, mode, types, own):
        rows = self.rows(types)
        self.spark.ask(f"CREATE OR REPLACE TEMPORARY VIEW v AS SELECT * FROM {table(types, enumerate(rows))}", mode)
        expected = {form: self.spark_rows(form, rows) for form in own}
        good = {
            form: [at for at, own in enumerate(answers) if isinstance(own, Answer)]
            for form, answers in expected.items()
        }

        def check(form, at, ours):
            sql = form.call([value.sql for value in rows[at]])
            self.compare(form, f"{sql} on columns", expected[form][at], ours)

        def ask(cases):
            """Takes the rows to work out for each form. A CASE keeps a call away from the other rows."""
            wanted, items = sorted({at for ats in cases.values() for at in ats}), ["g"]
            for form, ats in cases.items():
                text = as_text(form.on_columns(), getattr(expected[form][ats[0]], "type", None))
                guarded = (
                    text if len(ats) == len(wanted) else f"CASE WHEN g IN ({', '.join(map(str, ats))}) THEN {text} END"
                )
                items += [f"typeof({form.on_columns()})", guarded]
            source = table(types, ((at, rows[at]) for at in wanted))
            found = self.nunatak.ask(f"SELECT {select_list(items)} FROM {source}", mode)
            if isinstance(found, Failure):
                return found
            found = {int(row[0]): row for row in found}
            return [
                [Answer(found[at][2 * place + 1], (found[at][2 * place + 2],)) for at in ats]
                for place, ats in enumerate(cases.values())
            ]

        def ask_one(form, ats):
            found = ask({form: ats})
            return found if isinstance(found, Failure) else found[0]

        for batch in batches([form for form in own if good[form]]):
            for form, found in in_halves(batch, lambda part: ask({form: good[form] for form in part})).items():
                if isinstance(found, Failure):
                    answers = narrowed(good[form], partial(ask_one, form), 3 * self.size)
                else:
                    answers = dict(zip(good[form], found, strict=True))
                for at, ours in answers.items():
                    check(form, at, ours)
        # An error ends a statement, so each case that should fail costs one.
        for form in own:
            failing = [at for at, answer in enumerate(expected[form]) if isinstance(answer, Failure)]
            failing = [len(rows) // 2] if isinstance(expected[form][0], Refusal) else self.some(failing)
            for at in failing:
                found = ask_one(form, [at])
                check(form, at, found if isinstance(found, Failure) else found[0])
        self.walk_constants(
            mode, [(form, rows[at], expected[form][at].type) for form in own for at in self.some(good[form])]
        )

    def spark_rows(self, form, rows):
        def ask(source, type_name=None):
            call = form.on_columns()
            text = f"attempt(coalesce('=' || {as_text(call, type_name)}, 'NULL'))"
            found = self.spark.ask(f"SELECT typeof({call}), {text} FROM {source}", form.mode)
            if isinstance(found, Failure):
                return found
            if found[0][0] == "binary" and not type_name:
                return ask(source, "binary")
            answers = [attempted(*row) for row in found]
            # A map that Spark failed to build leaves its entries in the next row's.
            is_tainted = "map<" in found[0][0] and any(isinstance(answer, Failure) for answer in answers)
            return Failure("it fails") if is_tainted else answers

        found = ask("v")
        if isinstance(found, Refusal):
            return [found] * len(rows)
        if isinstance(found, Failure):
            # An error also escapes where Spark moves a part that a call uses twice out of the attempt.
            found = in_halves(list(enumerate(rows)), lambda part: ask(table(form.types, part))).values()
        return list(found)

    def walk_constants(self, mode, cases):
        def sql(case):
            return case[0].call([value.bare for value in case[1]])

        def ask(engine, part):
            items = [item for case in part for item in (f"typeof({sql(case)})", as_text(sql(case), case[2]))]
            found = engine.ask(f"SELECT {select_list(items)} FROM VALUES (0)", mode)
            if isinstance(found, Failure):
                return found
            return [Answer(name, (text,)) for name, text in zip(found[0][::2], found[0][1::2], strict=True)]

        for batch in batches(cases):
            expected = in_halves(batch, partial(ask, self.spark))
            good = [case for case in batch if isinstance(expected[case], Answer)]
            for case, ours in in_halves(good, partial(ask, self.nunatak)).items():
                self.compare(case[0], sql(case), expected[case], ours)

    def walk_groups(self, mode, types, own):
        random, rows = self.random(types), self.rows(types)
        if self.catalog == "generators":
            groups = [(row,) for row in rows]
        else:
            nulls = tuple(TYPES[name][0] for name in types)
            sizes = [1, 2, 2, 3, 4, 7] * self.size
            groups = [(nulls,), *(tuple(random.choices(rows, k=size)) for size in sizes)]
        cases = list(range(len(groups)))

        def source(ats):
            return table(types, ((at, r, row) for at in ats for r, row in enumerate(groups[at])), ("g", "r"))

        def ask(engine, form, ats):
            call, rest = form.on_columns(), f"FROM {source(ats)}"
            if engine is self.spark:
                # One partition needs no shuffle.
                rest = f"FROM (SELECT /*+ COALESCE(1) */ * {rest})"
            lateral = ", LATERAL" if form.name.startswith("variant_") else " LATERAL VIEW"
            query = {
                "aggregates": f"SELECT g, 0 AS r, {call} AS x {rest} GROUP BY g",
                "windows": f"SELECT g, r, {call} AS x {rest}",
                "generators": f"SELECT g, r, struct(t.*) AS x {rest}{lateral} {call} t",
            }[self.catalog]
            found = engine.ask(f"SELECT {select_list(['g', 'r', 'typeof(x)', 'string(x)'])} FROM ({query})", mode)
            if isinstance(found, Failure):
                return found
            found.sort(key=lambda row: int(row[1]))
            by_group = [[row for row in found if int(row[0]) == at] for at in ats]
            return [Answer(own[0][2] if own else "", tuple(row[3] for row in own)) for own in by_group]

        for form in own:
            found = ask(self.spark, form, cases)
            if isinstance(found, Refusal):
                expected = {cases[-1]: found}
            elif isinstance(found, Failure):
                expected = in_halves(cases, partial(ask, self.spark, form))
            else:
                expected = dict(enumerate(found))
            good = [at for at, answer in expected.items() if isinstance(answer, Answer)]
            for part in [good, *([at] for at in self.some([at for at in expected if at not in good]))]:
                for at, ours in narrowed(part, partial(ask, self.nunatak, form), 3 * self.size).items():
                    shown = "; ".join(", ".join(value.sql for value in row) for row in groups[at])
                    self.compare(form, f"{form.on_columns()} over the rows {shown}", expected[at], ours)

    def report(self, kinds, examples):
        """The shortest cases of each function's faults, with the worst kind first."""
        lines = []
        for kind in kinds:
            for (own, name), cases in sorted(self.faults.items()):
                if own == kind:
                    lines.append(f"{name}: {kind} ({len(cases)})")
                    lines += [f"    {case}" for case in sorted(cases, key=len)[:examples]]
        return "\n".join(lines)


def attempted(type_name, text):
    return Failure("it fails") if text is None else Answer(type_name, (None if text == "NULL" else text[1:],))


def batches(cases):
    return [cases[start : start + CALLS_PER_STATEMENT] for start in range(0, len(cases), CALLS_PER_STATEMENT)]


def narrowed(cases, run, most_failures):
    """Like `in_halves`, but it stops after a few failures, since a call that is refused fails for every row."""
    answers, waiting = {}, [cases] if cases else []
    while waiting and most_failures:
        part = waiting.pop()
        found = run(part)
        if not isinstance(found, Failure):
            answers |= zip(part, found, strict=True)
        elif len(part) == 1:
            answers[part[0]] = found
            most_failures -= 1
        else:
            waiting += [part[: len(part) // 2], part[len(part) // 2 :]]
    return answers
