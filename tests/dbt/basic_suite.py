"""The classes of dbt's own basic suite that dbt-spark runs. `tests/interop/test_dbt.py` starts it, with a server."""

import os

import pytest
from dbt.tests.adapter.basic.test_adapter_methods import BaseAdapterMethod
from dbt.tests.adapter.basic.test_base import BaseSimpleMaterializations
from dbt.tests.adapter.basic.test_empty import BaseEmpty
from dbt.tests.adapter.basic.test_ephemeral import BaseEphemeral
from dbt.tests.adapter.basic.test_generic_tests import BaseGenericTests
from dbt.tests.adapter.basic.test_incremental import BaseIncremental
from dbt.tests.adapter.basic.test_singular_tests import BaseSingularTests
from dbt.tests.adapter.basic.test_singular_tests_ephemeral import BaseSingularTestsEphemeral
from dbt.tests.adapter.basic.test_snapshot_check_cols import BaseSnapshotCheckCols
from dbt.tests.adapter.basic.test_snapshot_timestamp import BaseSnapshotTimestamp


@pytest.fixture(scope="class")
def dbt_profile_target():
    return {"type": "spark", "method": "session", "host": "unused", "threads": 2}


@pytest.fixture(scope="class", autouse=True)
def in_format(project_config_update):
    for kind in ("seeds", "models", "snapshots"):
        project_config_update.setdefault(kind, {})["+file_format"] = os.environ["TABLE_FORMAT"]


class TestSimpleMaterializations(BaseSimpleMaterializations): ...


class TestSingularTests(BaseSingularTests): ...


class TestSingularTestsEphemeral(BaseSingularTestsEphemeral): ...


class TestEmpty(BaseEmpty): ...


class TestEphemeral(BaseEphemeral): ...


class TestIncremental(BaseIncremental): ...


class TestGenericTests(BaseGenericTests): ...


class TestSnapshotCheckCols(BaseSnapshotCheckCols): ...


class TestSnapshotTimestamp(BaseSnapshotTimestamp): ...


class TestAdapterMethod(BaseAdapterMethod): ...
