"""Activation statistics of the float network on calibration images."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from east_core.concurrency import get_available_cpu_count
from east_core.model.onnx_session import INPUT_NAME, open_session
from east_core.quantization.graph import OnnxGraph, OnnxNode

# Input patches sampled per convolution, over all images. Grouped convolutions have small filters and need fewer.
PATCH_COUNT, GROUPED_PATCH_COUNT = 4096, 2048


@dataclass(frozen=True)
class ActivationStatistics:
    """Activation ranges and sampled convolution inputs."""

    low: dict[str, np.ndarray]
    high: dict[str, np.ndarray]
    """By tensor name: the minimum (`low`) and maximum (`high`) of each channel."""
    patches: dict[OnnxNode, np.ndarray]
    """By convolution: (groups, count, K), a sample of the K inputs that one filter sees at a time."""

    def get_peak(self, tensor: str) -> np.ndarray:
        """Return the maximum magnitude of each channel of `tensor`."""
        return np.maximum(self.high[tensor], -self.low[tensor])


def collect_statistics(
    graph: OnnxGraph, tensors: Collection[str], images: Sequence[np.ndarray]
) -> ActivationStatistics:
    """Run `graph` on `images` and record the NCHW `tensors`, which must include every convolution's input."""
    names, rng = sorted(tensors), np.random.default_rng(0)
    session = open_session(graph.serialize(names), get_available_cpu_count())
    low, high, patches = defaultdict(list), defaultdict(list), defaultdict(list)
    for pixels in images:
        values = dict(zip(names, session.run(names, {INPUT_NAME: pixels[None]}), strict=True))
        for name, value in values.items():
            channels = value.reshape(value.shape[1], -1)
            low[name].append(channels.min(1))
            high[name].append(channels.max(1))
        for conv in graph.get_convolutions():
            count = (PATCH_COUNT if conv.attributes["group"] == 1 else GROUPED_PATCH_COUNT) // len(images)
            patches[conv].append(_sample_patches(rng, conv, values[conv.input][0], count))
    return ActivationStatistics(
        {name: np.min(rows, axis=0) for name, rows in low.items()},
        {name: np.max(rows, axis=0) for name, rows in high.items()},
        {conv: np.concatenate(patches.pop(conv), axis=1) for conv in graph.get_convolutions()},
    )


def _sample_patches(rng: np.random.Generator, conv: OnnxNode, maps: np.ndarray, count: int) -> np.ndarray:
    """Return input patches (groups, count, K) from random positions, ordered like the flattened weights."""
    kernel, dilations = np.array(conv.attributes["kernel_shape"]), conv.attributes["dilations"]
    top, left, bottom, right = conv.attributes["pads"]
    maps = np.pad(maps, ((0, 0), (top, bottom), (left, right)))
    windows = sliding_window_view(maps, (kernel - 1) * dilations + 1, (1, 2))[..., :: dilations[0], :: dilations[1]]
    rows, columns = (rng.integers(side, size=count) for side in windows.shape[1:3])
    patches = windows.transpose(1, 2, 0, 3, 4)[rows, columns]
    return patches.reshape(count, conv.attributes["group"], -1).swapaxes(0, 1)
