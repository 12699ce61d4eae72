import functools
from contextlib import closing

import pytest

from pipelines.batch.workers.isolated_detector import IsolatedDetector
from pipelines.batch.workers.memory_limit import MemoryLimit
from tests.support.batch import CachingDetector
from tests.support.batch_run import LocalRun


@pytest.fixture(scope="package")
def start_run():
    """Return a factory of `LocalRun`s that share one detector process."""
    with closing(IsolatedDetector(CachingDetector, 600, 1, MemoryLimit(8e9, 8e9))) as detector:
        yield functools.partial(LocalRun, detector)


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"
