"""Export of a network to a float ONNX graph with dynamic input height and width."""

import copy
import io
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from east_core.errors import EastError
from east_core.model.directory import GRAPH_FILE, Model
from east_core.model.network import East, upsample
from east_core.model.onnx_session import INPUT_NAME, NETWORK_DIGEST_KEY, OPSET, OUTPUT_NAME, open_session
from east_core.model.weights import load_network


class SplitMergeStage(nn.Module):
    """An equivalent merge stage with fewer operations.

    A 1x1 convolution commutes with nearest upsampling, so the deeper map is convolved first, on 1/4 of the cells.
    """

    def __init__(self, stage: nn.Module) -> None:
        super().__init__()
        mix, self.blend = stage.children()
        conv, norm, _ = mix.children()
        assert isinstance(conv, nn.Conv2d)
        conv = fuse_conv_bn_eval(conv, norm) if isinstance(norm, nn.BatchNorm2d) else conv
        self.weight, self.bias = conv.weight, conv.bias

    def forward(self, deeper: Tensor, skip: Tensor) -> Tensor:
        split = int(deeper.shape[1])
        deeper = torch.conv2d(deeper, self.weight[:, :split])
        return self.blend((upsample(deeper) + torch.conv2d(skip, self.weight[:, split:], self.bias)).relu())


class ExportableNetwork(nn.Module):
    """A copy of the network, optimized for export, whose input is uint8 RGB of shape (1, H, W, 3)."""

    def __init__(self, network: East) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).eval()
        # ONNX Runtime would move a Sub and a Div ahead of the transpose, where they take a fifth of the whole run.
        norm = self.network.normalize = nn.BatchNorm2d(3, affine=False)
        norm.running_mean = network.get_buffer("normalize.mean").flatten()
        norm.running_var = network.get_buffer("normalize.std").flatten() ** 2
        self.network.merge = nn.ModuleList(SplitMergeStage(stage) for stage in self.network.merge)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network(pixels.permute(0, 3, 1, 2).float())


def export_float_graph(network: East) -> bytes:
    """Return `network` as a serialized graph with the input INPUT_NAME and the output OUTPUT_NAME.

    Raises:
        EastError: The backbone cannot be traced, or its graph is wrong for other input sizes.
    """
    exportable = ExportableNetwork(network).eval()
    try:
        graph = _trace_network(exportable)
        _check_dynamic_size(graph, exportable)
    except Exception as error:  # ONNX Runtime's exceptions have no narrower base class
        cause = str(error).strip().partition("\n")[0]
        raise EastError(f"{network.config.backbone} has no ONNX form ({cause}); use the torch engine") from error
    return graph


def _trace_network(exportable: ExportableNetwork) -> bytes:
    graph = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            exportable,
            (torch.zeros(1, 64, 96, 3, dtype=torch.uint8),),
            graph,  # type: ignore[arg-type]
            input_names=[INPUT_NAME],
            output_names=[OUTPUT_NAME],
            dynamic_axes={INPUT_NAME: {1: "height", 2: "width"}, OUTPUT_NAME: {2: "rows", 3: "columns"}},
            opset_version=OPSET,
            dynamo=False,  # tracing takes 1-2 s, fast enough to run before a first detection
        )
    return graph.getvalue()


@torch.inference_mode()
def _check_dynamic_size(graph: bytes, exportable: ExportableNetwork) -> None:
    """Raise ValueError if the graph differs at a second input size: tracing freezes sizes computed in Python."""
    pixels = np.random.default_rng(0).integers(256, size=(1, 160, 64, 3), dtype=np.uint8)
    expected = exportable(torch.from_numpy(pixels)).numpy()
    [actual] = open_session(graph, threads=1).run([OUTPUT_NAME], {INPUT_NAME: pixels})
    if actual.shape != expected.shape or np.abs(actual - expected).max() > 0.01 * np.abs(expected).max():
        raise ValueError("the graph's output differs from the network's")


def write_graph(model: Model, path: Path, graph: bytes | None = None) -> None:
    """Atomically write `graph` (default: the float graph of `model`) to `path`, tagged with the network digest."""
    tagged_graph = onnx.load_model_from_string(graph or export_float_graph(load_network(model)))
    onnx.helper.set_model_props(tagged_graph, {NETWORK_DIGEST_KEY: model.network_digest})
    temporary_path = path.with_suffix(".partial")
    temporary_path.write_bytes(tagged_graph.SerializeToString())
    temporary_path.replace(path)


def export_onnx(model_directory: Path) -> None:
    """Write the float graph of the model in `model_directory` into that directory."""
    write_graph(Model.open(model_directory), model_directory / GRAPH_FILE)
