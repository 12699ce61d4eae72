import pytest
import torch

from east_core.datasets.synth import render_sample
from pipelines.dataset import write_dataset


@pytest.fixture(scope="session")
def rendered_dataset(tmp_path_factory):
    """Three small rendered images, fewer than one batch."""
    return write_dataset((render_sample(seed, size=256) for seed in (0, 2, 3)), tmp_path_factory.mktemp("rendered"))


@pytest.fixture
def _use_one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
