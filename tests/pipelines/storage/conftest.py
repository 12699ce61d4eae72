import uuid

import pytest

from pipelines.storage import Location
from pipelines.storage.backends import get_backend
from tests.support.fault_proxy import FaultProxy
from tests.support.object_stores import BUCKET


@pytest.fixture
def proxy(scheme, start_object_store, monkeypatch):
    """A fault-injecting proxy in front of the store of the test's `scheme`. This process's requests go through it."""
    with FaultProxy(start_object_store(scheme)) as fault_proxy:
        for name, value in fault_proxy.environment.items():
            monkeypatch.setenv(name, value)
        get_backend.cache_clear()
        yield fault_proxy
    get_backend.cache_clear()


@pytest.fixture
def directory(scheme, request, tmp_path):
    """A directory that does not exist yet, in the store of the test's `scheme`."""
    if scheme == "file":
        return Location.parse(tmp_path / "directory")
    request.getfixturevalue("proxy")
    return Location.parse(f"{scheme}://{BUCKET}/{uuid.uuid4().hex[:12]}")
