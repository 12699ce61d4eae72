import json

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from east_core import Detector
from east_core.devices import has_gpu
from east_core.errors import EastError
from east_core.geometry.label_maps import build_label_maps
from east_core.geometry.output_channels import CHANNELS
from east_core.model.config import ModelConfig, NetworkConfig
from east_core.model.export import export_float_graph, export_onnx
from east_core.model.losses import LossConfig, compute_loss_terms
from east_core.model.network import East
from east_core.model.weights import save_model
from tests.support.pages import RenderedPage

PAPER_SETTINGS = {"reduce": False, "batch_norm": False}
NETWORKS = {
    "vgg16": PAPER_SETTINGS,
    "pvanet": PAPER_SETTINGS,
    "pvanet2x": PAPER_SETTINGS,
    "mobilenetv4_conv_small": {},
    "convnext_atto": {"drop_path": 0.1},
}


@pytest.mark.parametrize("geometry", CHANNELS)
@pytest.mark.parametrize("backbone", NETWORKS)
@pytest.mark.slow
def test_every_network_trains_exports_and_detects(backbone, geometry, tmp_path):
    torch.manual_seed(0)
    network = East(NetworkConfig(backbone=backbone, geometry=geometry, **NETWORKS[backbone]), pretrained=False)
    rendered_page = RenderedPage(64, 64).line(4, 18, 24, ["east"])
    rgb = torch.from_numpy(rendered_page.pixels).permute(2, 0, 1)[None].float()
    labels = torch.from_numpy(build_label_maps(rendered_page.quads, np.zeros(1, bool), 64, geometry))[None]
    config = LossConfig(kind="paper" if NETWORKS[backbone] is PAPER_SETTINGS else "dice")
    optimizer, losses = torch.optim.Adam(network.parameters(), 1e-4, fused=True), []
    for _ in range(3):
        optimizer.zero_grad()
        losses.append(sum(compute_loss_terms(network(rgb), labels, config).values()))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0]
    assert all(parameter.grad is not None for parameter in network.parameters()), "DDP needs a gradient for each"

    # Scores are low after three steps; these thresholds pass every cell to decoding and NMS.
    save_model(network, ModelConfig(threshold=0, cell_threshold=1e-4), tmp_path)
    export_onnx(tmp_path)
    detector, other_size = (
        Detector(tmp_path, engine="onnx", threads=1, scale="1"),
        RenderedPage(128, 128).fill(20).pixels,
    )
    with torch.no_grad():
        expected = network.eval()(torch.from_numpy(other_size).permute(2, 0, 1)[None].float())[0]
    for engine in (detector.engine, Detector(tmp_path, engine="torch").engine):
        values = engine.find_cells(other_size, 1e-30).values
        np.testing.assert_allclose(values.T.reshape(expected.shape), expected, atol=0.1 if has_gpu() else 1e-3)
    [page] = detector.detect(other_size)
    assert len(page.quads)
    assert np.isfinite(page.quads).all()


@pytest.mark.parametrize(
    ("backbone", "channels"),
    [("vgg16", [128, 256, 512, 512]), ("pvanet", [64, 128, 256, 384]), ("pvanet2x", [128, 256, 512, 768])],
)
def test_paper_networks_have_published_shapes(backbone, channels):
    with torch.device("meta"):
        network = East(NetworkConfig(backbone=backbone, **PAPER_SETTINGS), pretrained=False)
        maps = network.backbone(torch.empty(2, 3, 256, 256))
    assert [tuple(level.shape[1:3]) for level in maps] == list(zip(channels, (64, 32, 16, 8), strict=True))
    convolutions = [
        conv for part in (network.merge, network.final) for conv in part.modules() if hasattr(conv, "stride")
    ]
    assert [(conv.in_channels, conv.out_channels, conv.kernel_size[0]) for conv in convolutions] == [
        (channels[3] + channels[2], 128, 1),
        (128, 128, 3),
        (128 + channels[1], 64, 1),
        (64, 64, 3),
        (64 + channels[0], 32, 1),
        (32, 32, 3),
        (32, 32, 3),
    ]


@pytest.mark.slow
def test_export_rejects_network_traced_for_one_input_size():
    network = East(NetworkConfig(backbone="test_resnet"), pretrained=False)
    network.head.register_forward_hook(lambda _, inputs, maps: maps * int(maps.shape[2]))
    with pytest.raises(EastError, match="no ONNX form"):
        export_float_graph(network)


@pytest.fixture(scope="module")
def imagenet_weights(tmp_path_factory):
    """A classifier as timm saves it, with a normalization that is not its architecture's default."""
    directory, classifier = tmp_path_factory.mktemp("weights"), timm.create_model("test_resnet")
    save_file(classifier.state_dict(), directory / "model.safetensors")
    normalization = {"mean": [0.1, 0.2, 0.3], "std": [0.4, 0.5, 0.6]}
    config = {"architecture": "test_resnet", "num_classes": 1000, "pretrained_cfg": normalization}
    (directory / "config.json").write_text(json.dumps(config))
    return directory, classifier


@pytest.mark.slow
def test_imagenet_weights_and_normalization_load_from_directory(imagenet_weights, tmp_path):
    directory, classifier = imagenet_weights
    network = East(NetworkConfig(backbone="test_resnet"), pretrained=str(directory))
    assert torch.equal(network.backbone.layer4[0].conv1.weight, classifier.layer4[0].conv1.weight)

    save_model(network, ModelConfig(), tmp_path)
    detector = Detector(tmp_path, engine="torch")
    assert (detector.model.config.network.mean, detector.model.config.network.std) == ((0.1, 0.2, 0.3), (0.4, 0.5, 0.6))
    np.testing.assert_allclose(network.normalize(torch.full((3, 1, 1), 255.0)).ravel(), [2.25, 1.6, 7 / 6], rtol=1e-5)


def test_weights_of_another_backbone_are_rejected(imagenet_weights):
    with pytest.raises(EastError, match="weights for test_resnet, but the backbone is resnet18"):
        East(NetworkConfig(backbone="resnet18"), pretrained=str(imagenet_weights[0]))


@pytest.mark.parametrize(
    ("backbone", "pretrained", "cause"),
    [
        ("resnet19", False, "unknown backbone"),
        ("test_vit", False, "strides"),
        ("swin_tiny_patch4_window7_224", False, "fixed input size"),
        ("pvanet", "resnet18.a1_in1k", "from scratch"),
        ("resnet18", "/no/such/directory", "no such directory"),
    ],
)
def test_unusable_backbone_error_names_cause(backbone, pretrained, cause):
    with torch.device("meta"), pytest.raises(EastError, match=cause):
        East(NetworkConfig(backbone=backbone), pretrained)
