from unittest import mock

import pytest

from pipelines.train.scaling import plan_resources
from pipelines.train.settings import WorkerSettings


@pytest.mark.parametrize(("gpu_count", "batch_size", "expected"), [(2, 24, 2), (8, 24, 6), (8, 3, 1)])
def test_default_workers_get_enough_crops_for_batch_norm(gpu_count, batch_size, expected):
    cluster = mock.Mock(embedded=True, is_autoscaling=False, cpu_count=64, gpu_count=gpu_count)
    assert plan_resources(cluster, WorkerSettings(), batch_size).scaling.num_workers == expected
