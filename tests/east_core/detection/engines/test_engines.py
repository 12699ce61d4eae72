import shutil
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import torch

from east_core import Detector
from east_core.datasets.synth import render_sample
from east_core.detection.engines import create_engine
from east_core.errors import EastError
from east_core.evaluation import PROTOCOLS, MatchCounts, score_detector
from east_core.model.directory import BUNDLED_MODELS, Model
from east_core.model.export import export_onnx
from east_core.model.inference import optimize_for_inference
from east_core.model.weights import load_network
from tests.support.pages import RenderedPage


@pytest.fixture(scope="module")
def samples():
    return [render_sample(seed, size=512) for seed in range(100, 110)]


@pytest.fixture(scope="module")
def float_detector(tmp_path_factory):
    directory = shutil.copytree(BUNDLED_MODELS["small"], tmp_path_factory.mktemp("float") / "small")
    export_onnx(directory)
    return Detector(directory, engine="onnx", threads=1, scale="1")


def measure_agreement(first, second, images):
    """Return the F-score of the first detector's boxes, with the second's as ground truth."""
    total = MatchCounts()
    for image in images:
        [page], [reference] = first.detect(image), second.detect(image)
        total += PROTOCOLS["icdar2015"](page.quads, reference.quads, np.zeros(len(reference.quads), bool))
    assert total.hits > 10 * len(images)
    return total.f


@pytest.mark.slow
def test_engines_agree_in_float_with_and_without_bucket_padding(float_detector, samples):
    pages = [RenderedPage(*size).fill(20).pixels for size in ((290, 530), (777, 140))]
    images = [*(sample.image for sample in samples), *pages]
    assert measure_agreement(Detector(engine="torch", threads=1, scale="1"), float_detector, images) >= 0.99


@pytest.mark.slow
def test_bundled_int8_graph_agrees_with_float(float_detector, samples):
    int8_detector = Detector(engine="onnx", threads=1, scale="1")
    assert measure_agreement(int8_detector, float_detector, [sample.image for sample in samples]) >= 0.97


@pytest.mark.slow
def test_large_detects_words():
    page = RenderedPage(380, 250).fill(24)
    [result] = Detector("large", engine="torch", scale="1").detect(page.pixels)
    assert PROTOCOLS["icdar2015"](result.quads, page.quads, np.zeros(len(page.quads), bool)).f >= 0.9


@pytest.mark.parametrize("model", BUNDLED_MODELS)
@pytest.mark.slow
def test_folded_float16_network_agrees_with_float32(model):
    network = load_network(Model.open(model))
    rgb = torch.from_numpy(RenderedPage(128, 64).fill(20).pixels).permute(2, 0, 1)[None]
    with torch.no_grad():
        expected = network(rgb.float())
        maps = optimize_for_inference(network, torch.device("cpu"), torch.float16)(rgb.half())
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules())
    is_text = expected[0, 0] > 0
    assert is_text.any()
    torch.testing.assert_close(maps[0, 0].sigmoid(), expected[0, 0].sigmoid(), atol=0.03, rtol=0)
    torch.testing.assert_close(maps[0, 1:, is_text], expected[0, 1:, is_text], atol=0.02, rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("model", BUNDLED_MODELS)
def test_float16_on_gpu_agrees_with_cpu(model, float_detector, samples):
    cpu_detector = float_detector if model == "small" else Detector(model, engine="onnx", scale="1")
    gpu_detector = Detector(model, scale="1")
    assert gpu_detector.engine.device.type == "cuda"
    assert gpu_detector.engine.device.index is not None
    assert measure_agreement(gpu_detector, cpu_detector, [sample.image for sample in samples]) >= 0.99
    expected_f = score_detector(cpu_detector, samples).f
    assert score_detector(gpu_detector, samples * 8).f == pytest.approx(expected_f, abs=0.005)


@pytest.mark.slow
def test_images_of_random_sizes_share_batches_and_give_their_unbatched_boxes():
    detector, sizes = Detector(engine="torch"), np.random.default_rng(0).integers(64, 400, (200, 2)).tolist()
    images = [RenderedPage(*size, seed).fill(24, spacing=3).pixels for seed, size in enumerate(sizes)]
    with ThreadPoolExecutor(detector.engine.concurrency) as pool:
        batched = list(pool.map(detector.detect, images))
    assert detector.engine.calls >= 4 * detector.engine.batches
    assert sum(len(page.quads) for [page] in batched) > 1000
    total = MatchCounts()
    for [page], [alone] in zip(batched, map(detector.detect, images), strict=True):
        total += PROTOCOLS["icdar2015"](page.quads, alone.quads, np.zeros(len(alone.quads), bool))
        if detector.engine.device.type == "cpu":  # float16 rounding depends on the kernel, and so on the batch size
            np.testing.assert_allclose(page.quads, alone.quads, atol=0.02)
    assert total.f > 0.998


def test_calls_in_one_batch_keep_their_own_thresholds():
    engine, pixels = Detector(engine="torch").engine, RenderedPage(120, 120).fill(16).pixels
    thresholds = [0.1, 0.9] * 8
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(engine.find_cells, [pixels] * 16, thresholds))
    assert len(results[0].rows) > len(results[1].rows) > 0
    for cells, threshold in zip(results, thresholds, strict=True):
        assert (1 / (1 + np.exp(-cells.values[:, 0])) > threshold).all()


def test_torch_engine_is_freed_without_garbage_collection():
    detector = Detector(engine="torch")
    detector.warm_up()
    engine = weakref.ref(detector.engine)
    del detector
    assert engine() is None


@pytest.mark.slow
def test_onnx_memory_is_constant_over_distinct_image_sizes():
    engine = create_engine(Model.open("small"), "onnx", threads=1)
    engine.find_cells(np.zeros((384, 384, 3), np.uint8), 0.5)
    initial_rss = psutil.Process().memory_info().rss
    for height in range(32, 385, 32):
        for width in range(32, 385, 32):
            engine.find_cells(np.zeros((height, width, 3), np.uint8), 0.5)
    assert psutil.Process().memory_info().rss - initial_rss < 30e6


@pytest.mark.slow
def test_onnx_engine_loads_without_telemetry_or_torch():
    script = """if True:
        import os, sys

        def check_import(event, arguments):
            if event == "import" and arguments[0] == "onnxruntime" and os.getenv("ORT_DISABLE_TELEMETRY") != "1":
                os._exit(3)

        sys.addaudithook(check_import)
        from east_core import Detector

        Detector(engine="onnx")
        print("onnxruntime" in sys.modules, "torch" in sys.modules)
    """
    process = subprocess.run([sys.executable, "-c", script], env={}, capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (0, "True False\n"), process.stderr


def test_unknown_engine_is_rejected():
    with pytest.raises(EastError, match="use auto, onnx or torch"):
        create_engine(Model.open("small"), "cuda")
