"""Derives the graphs that the RapidOCR adapter runs from the package's float model, and caches them."""

import hashlib
import uuid
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import platformdirs
from onnx import helper, numpy_helper

from east_core.model.onnx_session import RUNTIME_VERSION, simplify_graph

_GRAPH_VERSION = 1  # increment when the derived graphs change
_OPSET = 17  # the first in which ONNX Runtime fuses the model's layer normalization
_RUNTIME_DOMAIN = "com.microsoft"
_MIN_CHANNEL_COUNT = 96  # a narrower layer gains less than the quantization of its input costs
_SQUEEZE_EXCITE_RATIO = 4  # those convolutions see one pixel
# Without VNNI, x86 adds pairs of uint8 x int8 products in 16 bits, which overflow silently with 8-bit weights.
_MAX_WEIGHT_MAGNITUDE = 64


def load_graph(model_path: Path, is_int8: bool) -> bytes:
    """Return the serialized graph from the user's cache, or derive it, and cache it if that directory is writable."""
    source = model_path.read_bytes()
    digest = hashlib.sha256(source + f"{RUNTIME_VERSION} {_GRAPH_VERSION}".encode()).hexdigest()[:16]
    path = platformdirs.user_cache_path("east") / "graphs" / f"rapidocr-{digest}-{'int8' if is_int8 else 'float'}.onnx"
    with suppress(OSError):
        return path.read_bytes()
    model = onnx.version_converter.convert_version(onnx.load_from_string(source), _OPSET)
    _make_height_variable(model.graph)
    graph = simplify_graph(model.SerializeToString())
    if is_int8:
        graph = _quantize_graph(graph)
    temporary_path = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary_path.write_bytes(graph)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    return graph


def _make_height_variable(graph: onnx.GraphProto) -> None:
    """Make the pooling after the backbone average any number of rows. It is the only layer that fixes the height."""
    graph.input[0].type.tensor_type.shape.dim[2].dim_param = "height"
    del graph.value_info[:]
    [(index, pooling)] = [(index, node) for index, node in enumerate(graph.node) if node.op_type == "AveragePool"]
    for attribute in pooling.attribute:
        if attribute.name in ("kernel_shape", "strides"):
            attribute.ints[0] = 1
    row_mean = helper.make_node("ReduceMean", [pooling.input[0]], ["row_mean"], axes=[2])
    pooling.input[0] = "row_mean"
    graph.node.insert(index, row_mean)


def _quantize_graph(float_graph: bytes) -> bytes:
    """Quantize the large 1x1 convolutions and the matrix products dynamically, which needs no calibration data."""
    model = onnx.load_from_string(float_graph)
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    nodes = []
    for node in model.graph.node:
        weight, output = weights.get(node.input[1]) if len(node.input) > 1 else None, node.output[0]
        if node.op_type == "MatMul" and weight is not None:
            nodes.append(_add_int8_product(model.graph, node.input[0], weight, "", output))
        elif node.op_type == "Conv" and weight is not None and _is_large_pointwise(weight):
            bias = node.input[2] if len(node.input) > 2 else ""
            nodes += [
                helper.make_node("Transpose", [node.input[0]], [f"{output}.input"], perm=[0, 2, 3, 1]),
                _add_int8_product(model.graph, f"{output}.input", weight[:, :, 0, 0].T, bias, f"{output}.product"),
                helper.make_node("Transpose", [f"{output}.product"], [output], perm=[0, 3, 1, 2]),
            ]
        else:
            nodes.append(node)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    input_names = {name for node in nodes for name in node.input}
    initializers = [tensor for tensor in model.graph.initializer if tensor.name in input_names]
    del model.graph.initializer[:]
    model.graph.initializer.extend(initializers)
    return simplify_graph(model.SerializeToString())  # cancels adjacent transposes


def _is_large_pointwise(weight: np.ndarray) -> bool:
    min_count, max_count = sorted(weight.shape[:2])
    is_squeeze_excite = max_count == _SQUEEZE_EXCITE_RATIO * min_count
    return weight.shape[2:] == (1, 1) and min_count >= _MIN_CHANNEL_COUNT and not is_squeeze_excite


def _add_int8_product(
    graph: onnx.GraphProto, source: str, matrix: np.ndarray, bias: str, output: str
) -> onnx.NodeProto:
    """Add the quantized (inputs, outputs) `matrix` to `graph`, and return the node that multiplies `source` by it."""
    scales = np.maximum(np.abs(matrix).max(0) / _MAX_WEIGHT_MAGNITUDE, np.finfo(np.float32).tiny)
    constants = {f"{output}.weight": (matrix / scales).round().astype(np.int8), f"{output}.scale": scales}
    graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in constants.items())
    return helper.make_node("DynamicQuantizeMatMul", [source, *constants, "", bias], [output], domain=_RUNTIME_DOMAIN)
