"""Turns a line of a catalog into forms, which have one type for each argument, and a form into cases.

In a line, `$long` is an argument of a type in values.py, and `$number` is one of any type in that family. A family
that is named twice has the same type both times, but `$number2` varies by itself. `$item` is an element of `$list`.
`{a|b}` is a constant that each case draws. `$0` repeats the first argument, and `#0` the first constant.
After ` => ` comes DuckDB's spelling, or `none` if DuckDB has nothing that means the same.
"""

import itertools
import math
import re
from dataclasses import dataclass

from .values import FAMILIES, ITEMS, TYPES, ZONED

ARGUMENT = re.compile(r"\$([a-z]+2?)")
CHOICE = re.compile(r"\{([^{}]*\|[^{}]*)\}")
DAYLIGHT_ZONE = "America/New_York"


def catalog(text):
    """Reads lines. A line may open with a label and a colon, and is otherwise known by the function that it calls."""
    for line in filter(None, map(str.strip, text.splitlines())):
        if match := re.match(r"([\w. ]+): (.*)", line):
            yield Line(*match.groups())
        else:
            # In `sin,cos($double)` each of the functions gets a line.
            names, rest = re.match(r"([\w.,]+)(\(.*)", line).groups()
            yield from (Line(name, name + rest) for name in names.split(","))


@dataclass(frozen=True)
class Line:
    name: str
    text: str

    def forms(self, random, size):
        """Samples the combinations of types, if there are more than `size` allows."""
        ours, _, duck = self.text.partition(" => ")
        arguments = ARGUMENT.findall(ours)
        families = [name for name in dict.fromkeys(arguments) if name.rstrip("2") in FAMILIES]
        choices = list(itertools.product(*(FAMILIES[name.rstrip("2")] for name in families)))
        for choice in random.sample(choices, min(len(choices), math.ceil(size * math.sqrt(len(choices)) / 2))):
            chosen = dict(zip(families, choice, strict=True))
            chosen["item"] = ITEMS.get(chosen.get("list"))
            types = tuple(chosen.get(name, name) for name in arguments)
            template = numbered(ours)
            for zone in ["UTC", DAYLIGHT_ZONE] if ZONED & set(types) else ["UTC"]:
                constants = tuple(tuple(options.split("|")) for options in CHOICE.findall(ours))
                yield Form(self.name, template, None if duck == "none" else duck or template, types, constants, zone)


def numbered(text):
    arguments, constants = itertools.count(), itertools.count()
    return CHOICE.sub(lambda _: f"#{next(constants)}", ARGUMENT.sub(lambda _: f"${next(arguments)}", text))


def fill(template, arguments, constants):
    return re.sub(r"([$#])(\d)", lambda found: {"$": arguments, "#": constants}[found[1]][int(found[2])], template)


def draw(random, options, count):
    """Draws no option again until all have been drawn."""
    rounds = math.ceil(count / len(options))
    return [option for _ in range(rounds) for option in random.sample(options, len(options))][:count]


@dataclass(frozen=True)
class Form:
    name: str
    template: str
    duck: str | None
    types: tuple
    constants: tuple
    zone: str

    @property
    def settings(self):
        return {"spark.sql.session.timeZone": self.zone}

    @property
    def columns(self):
        return [f"a{position}" for position in range(len(self.types))]

    def rows(self, random, count):
        columns = [draw(random, TYPES[name], count) for name in self.types]
        return [tuple(column[row] for column in columns) for row in range(count)]

    def draw_constants(self, random, count):
        columns = [draw(random, options, count) for options in self.constants]
        return [tuple(column[row] for column in columns) for row in range(count)]

    def table(self, rows, keys=("i",), spelling="sql"):
        """Makes a FROM clause of rows, each of which is a tuple of its keys and a tuple of its values."""
        texts = (", ".join([*map(str, key), *(getattr(value, spelling) for value in values)]) for key, values in rows)
        return f"(VALUES {', '.join(f'({text})' for text in texts)}) AS v({', '.join([*keys, *self.columns])})"


def in_halves(cases, run):
    """Answers as many cases in one statement as it can. `run` returns an answer for each case, or one error for all."""
    if not cases:
        return {}
    answers = run(cases)
    if isinstance(answers, list):
        return dict(zip(cases, answers, strict=True))
    if len(cases) == 1:
        return {cases[0]: answers}
    # Errors are common, so halving a short list would cost more statements than trying each case.
    step = 1 if len(cases) <= 6 else math.ceil(len(cases) / 2)
    parts = [in_halves(cases[start : start + step], run) for start in range(0, len(cases), step)]
    return {case: answer for part in parts for case, answer in part.items()}
