import functools
from contextlib import closing

import pytest

from east_core import Detector
from pipelines.batch.isolated_detector import DetectorProcessConfig, IsolatedDetector
from pipelines.batch.memory_limit import MemoryLimit
from tests.support.batch_run import LocalRun


@pytest.fixture(scope="package")
def start_run():
    """Return a factory of `LocalRun`s that share one detector process."""
    config = DetectorProcessConfig(functools.partial(Detector, threads=1), page_timeout_s=600, max_threads=1)
    with closing(IsolatedDetector(config, MemoryLimit(8e9, 8e9))) as detector:
        yield functools.partial(LocalRun, config, detector)


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"
