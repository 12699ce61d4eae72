"""Per-channel equalization and pruning of uint8 activations.

ONNX Runtime uses one scale per tensor, although channel ranges differ by a factor of ten or more. ReLU, Add,
upsampling and pooling commute with per-channel scaling. Where only these operators connect convolutions, the producers
divide each channel by a gain that the consumers multiply back (equalization), and unused channels are pruned.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from east_core.quantization.graph import OnnxGraph, OnnxNode
from east_core.quantization.statistics import ActivationStatistics

# At 1, every channel would use the full 8-bit range, and the whole imbalance would move into the consumers' weights.
EQUALIZATION_EXPONENT = 0.6
UINT8_MAX = 255


@dataclass(frozen=True)
class TensorEncoding:
    """The uint8 representation of a tensor: float[kept] = gain * scale * (uint8 - zero)."""

    kept: np.ndarray
    gain: np.ndarray
    scale: np.float32
    zero: np.uint8

    @property
    def steps(self) -> np.ndarray:
        """The quantization step of each kept channel."""
        return self.gain * self.scale


def find_enclosed_groups(graph: OnnxGraph) -> list[set[str]]:
    """Return the sets of tensors connected by channel-wise nodes whose other neighbors are all convolutions."""
    convolutions = graph.get_convolutions()
    channelwise_nodes = [node for node in graph.nodes if _is_channelwise(graph, node)]
    others = [node for node in graph.nodes if node not in convolutions and node not in channelwise_nodes]
    outside = {name for node in others for name in node.inputs + node.outputs} | set(graph.constants)
    joined = _merge_overlapping_sets(
        [{conv.output} for conv in convolutions] + [{*get_operands(node), node.output} for node in channelwise_nodes]
    )
    return [group for group in joined if not group & outside and any(conv.input in group for conv in convolutions)]


def _is_channelwise(graph: OnnxGraph, node: OnnxNode) -> bool:
    if node.op == "Resize":  # only the merge branch's nearest 2x upsampling
        return node.attributes["mode"] == b"nearest" and list(graph.constants.get(node.inputs[-1], ())) == [1, 1, 2, 2]
    return node.op in ("Relu", "Add", "MaxPool")


def get_operands(node: OnnxNode) -> list[str]:
    """Return the names of the feature map inputs of a channel-wise node."""
    return node.inputs if node.op == "Add" else [node.input]


def plan_encodings(
    graph: OnnxGraph, groups: list[set[str]], statistics: ActivationStatistics
) -> dict[str, TensorEncoding]:
    """Return an encoding for each tensor in `statistics`, by name. Only those in `groups` are equalized."""
    gains: dict[str, np.ndarray] = {}
    before_relu = {node.input for node in graph.nodes if node.op == "Relu"}
    for group in groups:
        peak = np.max([statistics.get_peak(name) for name in group - before_relu], axis=0)
        gains |= dict.fromkeys(group, np.maximum(peak, 0.1 * peak.mean() + 1e-12) ** EQUALIZATION_EXPONENT)
    kept_channels = _select_kept_channels(graph, groups, statistics)

    encodings = {}
    for name, high in statistics.high.items():
        kept = kept_channels.get(name, np.arange(len(high)))
        gain = gains.get(name, np.ones(len(high)))[kept]
        positive_range = max((high[kept] / gain).max(), 1e-6)
        negative_range = max((-statistics.low[name][kept] / gain).max(), 0)
        scale = (positive_range + negative_range) / UINT8_MAX
        encodings[name] = TensorEncoding(kept, gain, np.float32(scale), np.uint8(round(negative_range / scale)))
    return encodings


def _select_kept_channels(
    graph: OnnxGraph, groups: list[set[str]], statistics: ActivationStatistics
) -> dict[str, np.ndarray]:
    """Return the channel indices to keep, by tensor: those that can change a consumer's output by half a step."""
    convolutions, enclosed = graph.get_convolutions(), set().union(*groups)
    grouped = [conv for conv in convolutions if conv.attributes["group"] > 1]
    depthwise = [conv for conv in grouped if graph.get_parameters(conv)[0].shape[:2] == (conv.attributes["group"], 1)]
    fixed = {name for conv in grouped if conv not in depthwise for name in (conv.input, conv.output)}
    kept_channels: dict[str, np.ndarray] = {}
    for chain in _merge_overlapping_sets([*groups, *({conv.input, conv.output} for conv in depthwise)]):
        if chain & fixed or not chain <= enclosed:
            continue
        consumers = [conv for conv in convolutions if conv.input in chain and conv not in depthwise]
        influence = np.max([_compute_channel_influence(graph, conv, statistics) for conv in consumers], axis=0)
        # The fast kernels require the channel count to be a multiple of the SIMD width.
        simd_width = 16 if any(conv.input in chain for conv in depthwise) else 8
        count = simd_width * max(1, -(-int((influence > 0.5 / UINT8_MAX).sum()) // simd_width))
        kept_channels |= dict.fromkeys(chain, np.sort(np.argsort(-influence, kind="stable")[:count]))
    return kept_channels


def _compute_channel_influence(graph: OnnxGraph, conv: OnnxNode, statistics: ActivationStatistics) -> np.ndarray:
    """Return each input channel's maximum contribution to an output channel, as a fraction of that output's peak."""
    max_contribution = np.abs(graph.get_parameters(conv)[0]).sum((2, 3)) * statistics.get_peak(conv.input)
    return (max_contribution / (statistics.get_peak(conv.output)[:, None] + 1e-12)).max(0)


def _merge_overlapping_sets(sets: Iterable[set[str]]) -> list[set[str]]:
    joined: list[set[str]] = []
    for names in sets:
        overlapping = [other for other in joined if other & names]
        joined = [other for other in joined if not other & names] + [names.union(*overlapping)]
    return joined
