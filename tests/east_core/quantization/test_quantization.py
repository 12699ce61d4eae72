import numpy as np
import pytest
import torch

from east_core.datasets.synth import render_sample
from east_core.imaging.decoding import decode_image
from east_core.model.config import NetworkConfig
from east_core.model.directory import BUNDLED_MODELS, Model
from east_core.model.export import export_float_graph
from east_core.model.network import East
from east_core.model.onnx_session import INPUT_NAME, open_session
from east_core.model.weights import load_network
from east_core.quantization import gating, quantize_graph
from east_core.quantization.graph import OnnxGraph
from east_core.quantization.rounding import round_weights
from tests.support.pages import RenderedPage

# These cover stems of stride 1, 2 and 4, pooling, residuals, grouped convolutions, gates and linear layers.
BACKBONES = ["test_resnet", "test_efficientnet", "test_convnext", "pvanet", "vgg11"]


@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.slow
def test_int8_output_matches_float_at_another_input_size(backbone, monkeypatch):
    torch.manual_seed(0)
    images = [decode_image(render_sample(seed, size=128).image) for seed in range(5)]
    network = East(NetworkConfig(backbone=backbone, widths=(32, 16, 16)), pretrained=False)
    batch = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).float()
    torch.optim.swa_utils.update_bn([batch], network)
    float_graph = export_float_graph(network)
    int8_graph = quantize_graph(float_graph, images)
    monkeypatch.setattr(gating, "_TRAINING_STEPS", 1)
    monkeypatch.setattr(gating, "GATE_LOGIT_THRESHOLD", -1e6)  # an untrained network detects no text

    inputs = {INPUT_NAME: np.ascontiguousarray(images[1][None, 20:116, 50:114, :])}
    [expected], [actual] = (
        open_session(graph, 1).run(None, inputs) for graph in (float_graph, gating.add_text_gates(int8_graph, images))
    )
    assert actual.shape == expected.shape == (1, 6, 24, 16)
    assert np.sqrt(((actual - expected) ** 2).mean() / expected.var((2, 3)).mean()) < 0.3


@pytest.mark.slow
def test_gates_remove_most_of_a_sparse_image_and_keep_text_cells_exact(monkeypatch):
    monkeypatch.setattr(gating, "_TRAINING_STEPS", 400)
    images = [decode_image(render_sample(seed, size=256).image) for seed in range(12)]
    int8_graph = quantize_graph(export_float_graph(load_network(Model.open("small"))), images)
    sessions = [open_session(graph, 1) for graph in (int8_graph, gating.add_text_gates(int8_graph, images))]
    rendered = RenderedPage(800, 640).line(2, 2, 14, ["harbour"]).line(400, 300, 40, ["ledger"])
    rendered.line(745, 622, 14, ["2048"])
    expected, actual = (session.run(None, {INPUT_NAME: rendered.pixels[None]})[0][0] for session in sessions)
    is_text = expected[0] > 0
    assert is_text.sum() > 100
    assert np.array_equal(actual[0] > 0, is_text)
    assert np.array_equal(actual[:, is_text], expected[:, is_text])
    assert (actual[0] == gating.REMOVED_CELL_VALUE).mean() > 0.7

    [blank_maps] = sessions[1].run(None, {INPUT_NAME: np.full((1, 32, 64, 3), 255, np.uint8)})
    assert blank_maps.shape == (1, 6, 8, 16)


def test_round_weights_has_lower_error_than_nearest_rounding():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(2000, 1)) + 0.2 * rng.normal(size=(2000, 24))
    weights = rng.uniform(-64, 64, (1, 16, 24))
    rounded = round_weights(weights, inputs[None])
    assert (rounded == rounded.round().clip(-64, 64)).all()
    assert ((rounded - weights) @ inputs.T).std() < 0.5 * ((weights.round() - weights) @ inputs.T).std()


def test_bundled_graph_is_uint8_before_head_and_cannot_overflow_on_avx2():
    graph = OnnxGraph.parse((BUNDLED_MODELS["small"] / "model.onnx").read_bytes())
    assert not {node.op for node in graph.nodes} & {"Conv", "QuantizeLinear", "DequantizeLinear", "Resize", "Clip"}
    weights = [graph.constants[node.inputs[3]] for node in graph.nodes if node.op == "QLinearConv"]
    assert 2 * 255 * max(np.abs(weight.astype(int)).max() for weight in weights) < 2**15
