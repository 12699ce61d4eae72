from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from east_core.detection.engines import create_engine, gpu_memory
from east_core.model.directory import BUNDLED_MODELS, Model
from east_core.model.weights import load_network
from tests.support import wait_until
from tests.support.pages import RenderedPage

LARGE_BATCH_BYTES = 2.3e9  # the peak activations of `large` for MAX_BATCH_PIXELS


@pytest.mark.slow
def test_processes_and_batches_of_large_fit_in_the_free_memory():
    bytes_per_pixel = gpu_memory.estimate_bytes_per_pixel(load_network(Model.open("large")))
    assert LARGE_BATCH_BYTES < bytes_per_pixel * gpu_memory.MAX_BATCH_PIXELS < 1.5 * LARGE_BATCH_BYTES
    assert [gpu_memory.compute_max_process_count(bytes_per_pixel, size << 30) for size in (2, 22, 79)] == [1, 3, 11]
    assert gpu_memory.compute_max_batch_pixels(bytes_per_pixel, 22 << 30) == gpu_memory.MAX_BATCH_PIXELS
    assert 2e9 < 2 * bytes_per_pixel * gpu_memory.compute_max_batch_pixels(bytes_per_pixel, 4 << 30) < 4e9


@pytest.mark.parametrize("capacity", [2, 0])
@pytest.mark.slow
def test_images_that_do_not_fit_in_memory_get_their_usual_cells(capacity, caplog):
    engine = create_engine(Model.open("small"), "torch")
    images = [RenderedPage(120, 120, seed).fill(16).pixels for seed in range(12)]
    expected = [engine.find_cells(image, 0.5) for image in images]
    runner, run_network = engine._runner, engine._runner._run_network

    def run_with_limited_memory(chunks):
        wait_until(lambda: engine.calls == 2 * len(images), "all calls to be queued")
        if len(chunks) > capacity:
            raise torch.OutOfMemoryError
        return run_network(chunks)

    runner._run_network = run_with_limited_memory
    with ThreadPoolExecutor(len(images)) as pool:
        results = list(pool.map(engine.find_cells, images, [0.5] * len(images)))
    for cells, expected_cells in zip(results, expected, strict=True):
        assert len(cells.rows) > 0
        np.testing.assert_allclose(cells.values, expected_cells.values, atol=1e-3)
    assert runner.max_batch_pixels <= 3 * 128 * 128
    assert ("run on the CPU" in caplog.text) == (capacity == 0)


@pytest.mark.gpu
@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_estimate_bounds_the_memory_of_a_batch(name):
    model = Model.open(name)
    runner = create_engine(model, device="gpu")._runner
    initial_bytes = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    with torch.inference_mode():
        runner._run_network([torch.zeros(16, 768, 1280, 3, dtype=torch.uint8)])
    bytes_per_pixel = (torch.cuda.max_memory_allocated() - initial_bytes) / (16 * 768 * 1280)
    assert 0.4 < bytes_per_pixel / gpu_memory.estimate_bytes_per_pixel(load_network(model)) <= 1
