"""Every function, operator and cast gives one answer for edge values, however it is worked out, and it is DuckDB's.

docs/functions.md lists the properties and the known differences from DuckDB.
"""

import os
from collections import defaultdict
from random import Random

import duckdb
import pytest

from edge_values.differences import DOCUMENTED, RULES, covers
from edge_values.functions import GROUP_CATALOGS, NOT_WALKED, SCALAR_CATALOGS
from edge_values.group_walk import GroupWalk
from edge_values.operators import OPERATOR_CATALOGS
from edge_values.scalar_walk import ScalarWalk
from edge_values.shell import Shell

SEED, SIZE = int(os.environ.get("NUNATAK_SEED", "0")), int(os.environ.get("NUNATAK_EDGE_SIZE", "1"))
CATALOGS = SCALAR_CATALOGS | OPERATOR_CATALOGS | GROUP_CATALOGS
LISTED = {line.name for name in SCALAR_CATALOGS | GROUP_CATALOGS for line in CATALOGS[name]} | set(NOT_WALKED)
# A sample of a line's types may hold only some that are refused, and then the walk goes on through all of them.
EVERY_TYPE = 1000


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    running = Shell(tmp_path_factory.mktemp("warehouse"))
    yield running
    running.close()


@pytest.fixture(scope="module")
def registered(shell):
    """Maps the name of each function to its other names, which are those with the same documentation."""
    rows = shell.run(
        "SELECT DISTINCT routine_name, description, syntax_example FROM information_schema.routines "
        "WHERE function_type <> 'TABLE' ORDER BY 1"
    )
    names = defaultdict(list)
    for row in rows:
        name = row["routine_name"]
        # DataFusion gives covar_pop the documentation of covar_samp.
        has_own_text = row["description"] and name != "covar_pop"
        names[(row["description"], row["syntax_example"]) if has_own_text else name].append(name)
    return {name: [other for other in group if other != name] for group in names.values() for name in group}


def test_every_function_is_walked(registered):
    assert len(registered) > 200
    assert [name for name, aliases in registered.items() if not LISTED & {name, *aliases}] == []
    assert [name for name in NOT_WALKED if name not in registered] == []


def test_every_difference_is_documented():
    assert list(DOCUMENTED) == list(RULES)
    walked = {line.name for lines in CATALOGS.values() for line in lines}
    listed = {name for names in DOCUMENTED.values() for name in names}
    assert [name for name in listed if not any(covers(name, other) for other in walked)] == []


@pytest.mark.parametrize("catalog", CATALOGS)
def test_answers(shell, registered, catalog):
    aliases = {name: [other for other in others if other not in LISTED] for name, others in registered.items()}
    with duckdb.connect(config={"threads": 1, "memory_limit": "500MB", "autoinstall_known_extensions": False}) as duck:
        walk = (GroupWalk if catalog in GROUP_CATALOGS else ScalarWalk)(shell, duck, SIZE, aliases)
        for line in CATALOGS[catalog]:
            # Each line has its own generator, so that a new line changes no other's cases.
            random = Random(f"{SEED} {line.text}")
            answered = [walk.walk(form, random) for form in line.forms(random, SIZE)]
            if not any(answered) and not any(walk.walk(form, random) for form in line.forms(random, EVERY_TYPE)):
                walk.faults[line.name, "no case has an answer"].append(line.text)
    if walk.faults:
        pytest.fail(f"With seed {SEED} and size {SIZE}:\n{walk.report(examples=2 * SIZE)}", pytrace=False)
