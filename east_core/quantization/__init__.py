"""Post-training quantization to uint8 activations and 7-bit weights, for ONNX Runtime on a CPU."""

from collections.abc import Sequence

import numpy as np

from east_core.model.onnx_session import OUTPUT_NAME, simplify_graph
from east_core.quantization.channels import find_enclosed_groups, plan_encodings
from east_core.quantization.convert import Int8Converter
from east_core.quantization.graph import OnnxGraph
from east_core.quantization.statistics import collect_statistics


def quantize_graph(float_graph: bytes, calibration_images: Sequence[np.ndarray]) -> bytes:
    """Convert a serialized float graph to a serialized int8 graph with the same input and output.

    Args:
        float_graph: The result of `export_float_graph`.
        calibration_images: Representative uint8 RGB images (H, W, 3), with sides that are multiples of 32.

    Raises:
        EastError: The backbone's stem is not a single convolution.
    """
    graph = OnnxGraph.parse(simplify_graph(float_graph))
    groups = find_enclosed_groups(graph)
    enclosed = set().union(*groups)
    tensors = {name for conv in graph.get_convolutions() for name in (conv.input, conv.output)}
    tensors |= {node.output for node in graph.nodes if node.op == "Relu" and node.input in tensors}
    statistics = collect_statistics(graph, tensors | enclosed, calibration_images)
    return (
        Int8Converter(graph, plan_encodings(graph, groups, statistics), enclosed, statistics)
        .convert()
        .serialize([OUTPUT_NAME])
    )
