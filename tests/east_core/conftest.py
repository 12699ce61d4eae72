import pytest

from east_core import Detector


@pytest.fixture(scope="package")
def detector():
    return Detector()
