import numpy as np
import pytest
from pydantic import ValidationError

from east_core import Detector, FileError
from pipelines.serve.config import RequestLimits, Scaling, ServeConfig


@pytest.mark.parametrize(
    ("requested", "cluster", "expected"),
    [
        ({}, (1, 0), ("onnx", 1, 0, 1)),
        ({}, (16, 0), ("onnx", 2, 0, 8)),
        ({}, (64, 4), ("torch", 8, 1, 4)),
        ({}, (4, 1), ("torch", 4, 1, 1)),
        ({"engine": "onnx"}, (16, 1), ("onnx", 2, 0, 8)),
        ({"scaling": {"gpus": 0.25}}, (16, 1), ("torch", 2, 0.25, 4)),
        ({"scaling": {"gpus": 1, "cpus": 4, "max_replicas": 6}}, (0, 0), ("torch", 4, 1, 6)),
        ({"scaling": {"gpus": 1, "min_replicas": 0}}, (0, 0), ("torch", 2, 1, 1)),
    ],
)
def test_defaults_depend_on_cluster_size(requested, cluster, expected):
    config = ServeConfig.model_validate(requested).resolve_defaults(*cluster)
    assert (config.engine, config.scaling.cpus, config.scaling.gpus, config.scaling.max_replicas) == expected


def test_max_replicas_below_min_replicas_is_rejected():
    with pytest.raises(ValidationError, match="below min_replicas"):
        Scaling(min_replicas=3, max_replicas=2)


def test_max_pixels_covers_a_page_plus_twice_its_scaled_size():
    detector, page = Detector(limits=RequestLimits(max_pixels=15_000)), np.zeros((100, 100, 3), np.uint8)
    assert [detector.detect(page, scale=scale)[0].width for scale in ("auto", 0.5)] == [100, 100]
    with pytest.raises(FileError, match="100x100 page plus twice its scaled size of 51x51"):
        detector.detect(page, scale=0.51)
