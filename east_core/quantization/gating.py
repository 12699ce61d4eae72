"""Rewrites an int8 graph so that its 3x3 merge convolutions run only near text.

Before the merge stages at strides 16 and 8, a small classifier (the gate) predicts which cells may contain text. The
rows and the columns without such a cell are removed from the feature map, apart from a margin, and the remaining
layers run on the smaller map. Its output is then spread to full size, with a score near zero in the removed cells.
Cells that pass the gates keep their exact values, because the margin covers their receptive field.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx
import torch
from torch.nn import functional

from east_core.concurrency import get_available_cpu_count
from east_core.model.onnx_session import INPUT_NAME, OUTPUT_NAME, open_session
from east_core.quantization.convert import TO_NCHW, TO_NHWC
from east_core.quantization.graph import OnnxGraph, OnnxNode

GATE_LOGIT_THRESHOLD = -3.5  # a cell score of 3%
REMOVED_CELL_VALUE = -20.0

_MARGIN_CELLS = 2  # the radius of the remaining layers' receptive field, at the stride of either gate
_HIDDEN_CHANNELS = 16
_TRAINING_STEPS = 2000
_BATCH_SIZE = 2048
_LEARNING_RATE = 0.01


class Gate(NamedTuple):
    """logit = relu(features @ hidden_weight + hidden_bias) @ output_weight + output_bias, for uint8 features."""

    hidden_weight: np.ndarray
    hidden_bias: np.ndarray
    output_weight: np.ndarray
    output_bias: np.ndarray


def add_text_gates(int8_graph: bytes, calibration_images: Sequence[np.ndarray]) -> bytes:
    """Return `int8_graph`, a result of `quantize_graph`, with gates that are fitted to its own output.

    `calibration_images` are uint8 RGB (H, W, 3), with sides that are multiples of 32.
    """
    graph = OnnxGraph.parse(int8_graph)
    merges = [node for node in graph.nodes if node.op == "QLinearAdd"][-3:]  # at strides 16, 8 and 4
    gates = _fit_gates(graph, [merge.output for merge in merges[:2]], calibration_images)
    _GateInserter(graph).insert_gates(merges, gates)
    return graph.serialize([OUTPUT_NAME])


def _fit_gates(graph: OnnxGraph, tensor_names: list[str], images: Sequence[np.ndarray]) -> list[Gate]:
    """Fit one gate to each NCHW tensor. Its target is the highest output score within each of the tensor's cells."""
    session = open_session(graph.serialize([OUTPUT_NAME, *tensor_names]), get_available_cpu_count())
    outputs = [[torch.from_numpy(value) for value in session.run(None, {INPUT_NAME: image[None]})] for image in images]
    gates = []
    for index in range(1, 1 + len(tensor_names)):
        features = torch.cat([values[index][0].flatten(1).T for values in outputs])
        logits = [functional.adaptive_max_pool2d(values[0][0, :1], values[index].shape[2:]) for values in outputs]
        gates.append(_fit_gate(features, torch.cat([logit.flatten() for logit in logits]).sigmoid()))
    return gates


@contextmanager
def _use_one_torch_thread() -> Iterator[None]:
    """On a busy machine, synchronizing threads for thousands of tiny operations takes minutes."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


@_use_one_torch_thread()
def _fit_gate(features: torch.Tensor, scores: torch.Tensor) -> Gate:
    """Fit a gate to uint8 `features` (N, C) and target `scores` (N,). Deterministic."""
    generator, channel_count = torch.Generator().manual_seed(0), features.shape[1]
    std, mean = torch.std_mean(features.float(), dim=0)
    std += 1
    parameters = [
        torch.randn(channel_count, _HIDDEN_CHANNELS, generator=generator) / channel_count**0.5,
        torch.zeros(_HIDDEN_CHANNELS),
        torch.randn(_HIDDEN_CHANNELS, 1, generator=generator) / _HIDDEN_CHANNELS,
        torch.zeros(1),
    ]
    hidden_weight, hidden_bias, output_weight, output_bias = (parameter.requires_grad_() for parameter in parameters)
    optimizer = torch.optim.Adam(parameters, _LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, _TRAINING_STEPS)
    for _ in range(_TRAINING_STEPS):
        batch = torch.randint(len(features), (_BATCH_SIZE,), generator=generator)
        logits = ((features[batch] - mean) / std @ hidden_weight + hidden_bias).relu() @ output_weight + output_bias
        optimizer.zero_grad()
        functional.binary_cross_entropy_with_logits(logits[:, 0], scores[batch]).backward()
        optimizer.step()
        schedule.step()
    folded = hidden_weight / std[:, None], hidden_bias - mean / std @ hidden_weight, output_weight, output_bias
    return Gate(*(parameter.detach().numpy() for parameter in folded))


class _GateInserter:
    """Rebuilds the node list of a graph in place. Indices are 1D int64 tensors, one for rows and one for columns."""

    def __init__(self, graph: OnnxGraph) -> None:
        self._graph, self._add_node = graph, partial(graph.add_node, name_prefix="gate.")
        self._source_nodes, graph.nodes = graph.nodes, []

    def insert_gates(self, merges: list[OnnxNode], gates: list[Gate]) -> None:
        """Insert `gates` after the first two of the three `merges`, the additions of the merge stages."""
        producers = {node.output: node for node in self._source_nodes}
        # The 1x1 convolution of a later stage's skip connection is postponed until its input has been reduced.
        projections = {merge: producers[merge.inputs[3]] for merge in merges[1:]}
        indices: list[str] = []  # of the remaining rows and columns in the full map at the current stride
        for node in self._source_nodes:
            if node in projections:
                projection, indices = projections[node], [self._upsample_indices(index) for index in indices]
                skip = self._add_node("Transpose", projection.input, perm=TO_NHWC)
                projection.inputs[0] = self._gather_cells(skip, indices)
                self._graph.nodes.append(projection)
            if node not in projections.values():
                self._graph.nodes.append(node)
            if node in merges[:2]:
                name, node.outputs = node.output, [f"{node.output}.ungated"]
                features = self._add_node("Transpose", node.output, perm=TO_NHWC)
                selected = self._select_indices(features, gates[merges.index(node)])
                self._gather_cells(features, selected)
                self._graph.nodes[-1].outputs = [name]
                indices = [self._add_node("Gather", *pair) for pair in zip(indices, selected, strict=False)] or selected
        self._graph.nodes[-1].outputs = [f"{OUTPUT_NAME}.gated"]
        self._spread_cells(self._graph.nodes[-1].output, indices, skip)
        self._graph.nodes[-1].outputs = [OUTPUT_NAME]

    def _select_indices(self, features: str, gate: Gate) -> list[str]:
        """Return the indices of the rows and columns of NHWC `features` that are near a cell that passes `gate`."""
        add_node = self._add_node
        hidden = add_node("MatMul", add_node("Cast", features, to=onnx.TensorProto.FLOAT), gate.hidden_weight)
        logits = add_node("MatMul", add_node("Relu", add_node("Add", hidden, gate.hidden_bias)), gate.output_weight)
        # The best cell always passes, so that the map is never empty.
        threshold = add_node("Min", add_node("ReduceMax", logits, keepdims=0), GATE_LOGIT_THRESHOLD - gate.output_bias)
        indices = []
        for other_axis in (2, 1):
            maxima = add_node("Reshape", add_node("ReduceMax", logits, [other_axis]), [1, 1, -1])
            dilated = add_node("MaxPool", maxima, kernel_shape=[2 * _MARGIN_CELLS + 1], pads=[_MARGIN_CELLS] * 2)
            passes = add_node("GreaterOrEqual", add_node("Reshape", dilated, [-1]), threshold)
            indices.append(add_node("Reshape", add_node("NonZero", passes), [-1]))
        return indices

    def _gather_cells(self, features: str, indices: list[str]) -> str:
        """Return the rows and columns `indices` of NHWC `features`, as NCHW."""
        for axis, index in enumerate(indices, 1):
            features = self._add_node("Gather", features, index, axis=axis)
        return self._add_node("Transpose", features, perm=TO_NCHW)

    def _upsample_indices(self, index: str) -> str:
        """Return 2i and 2i + 1 for each i in `index`."""
        add_node = self._add_node
        return add_node("Reshape", add_node("Add", add_node("Mul", add_node("Unsqueeze", index, [1]), 2), [0, 1]), [-1])

    def _spread_cells(self, maps: str, indices: list[str], full_features: str) -> None:
        """Move the cells of NCHW `maps` to `indices` in a map as large as NHWC `full_features`."""
        add_node = self._add_node
        maps = add_node("Pad", maps, [0, 0, 1, 1, 0, 0, 0, 0], np.float32(REMOVED_CELL_VALUE))
        zero, one = (onnx.numpy_helper.from_array(np.array([value], np.int64)) for value in (0, 1))
        for axis in (1, 0):
            maps = add_node("Transpose", maps, perm=[0, 1, 3, 2])  # Gather is ten times slower on the last axis
            # For each full position: its position in `maps`, or 0, which is the padding.
            positions = add_node("CumSum", add_node("ConstantOfShape", add_node("Shape", indices[axis]), value=one), 0)
            length = add_node("Shape", full_features, start=axis + 1, end=axis + 2)
            sources = add_node(
                "ScatterElements", add_node("ConstantOfShape", length, value=zero), indices[axis], positions
            )
            maps = add_node("Gather", maps, sources, axis=2)
