import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from east_core.detection.engines.batched_module import BatchedModule
from east_core.detection.engines.dynamic_batching import DynamicBatcher
from tests.support import wait_until


def test_queued_calls_are_batched_by_key_and_an_error_fails_only_its_batch():
    is_released, batches = threading.Event(), []

    def run_batch(values):
        batches.append(values)
        assert is_released.wait(60)
        if 2 in values:
            raise MemoryError
        return [-value for value in values]

    batcher, calls = DynamicBatcher(run_batch), []
    with ThreadPoolExecutor(10) as pool:
        for value, key in enumerate("aababbca"):
            calls.append(pool.submit(batcher.run, value, key, 2 if key == "b" else 5))
            wait_until(lambda: batches and batcher.call_count == len(calls), "the call to be queued")
        is_released.set()
    assert batches == [[0], [1, 3, 7], [2, 4], [5], [6]]
    assert batcher.batch_count == 5
    assert [value for value, call in enumerate(calls) if call.exception()] == [2, 4]
    assert all(calls[value].result() == -value for value in (0, 1, 3, 5, 6, 7))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_batched_module_returns_each_call_its_own_rows(device):
    module, rng = torch.nn.Linear(4, 2).requires_grad_(False), np.random.default_rng(0)
    inputs = [rng.random((rng.integers(1, 20), 4), np.float32) for _ in range(200)]
    expected = [module(torch.from_numpy(samples)).numpy() for samples in inputs]
    with ThreadPoolExecutor(16) as pool:
        outputs = list(pool.map(BatchedModule(module, torch.device(device)), inputs))
    for output, reference in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(output, reference, atol=1e-5)
