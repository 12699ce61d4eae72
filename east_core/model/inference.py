"""Prepares a trained network for inference."""

import itertools
from typing import NamedTuple

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from east_core.model.network import East

TRACED_SIDE_PX = 64


class LayerTensors(NamedTuple):
    """What one layer received and returned."""

    input: torch.Tensor
    output: torch.Tensor


def optimize_for_inference(network: East, device: torch.device, dtype: torch.dtype) -> East:
    """Fold batch norm, and move `network` in place to `device` and `dtype`, in channels-last layout.

    The result takes input of `dtype`. The head and any batch norm that cannot be folded stay in float32, because they
    need its precision and range.
    """
    _fold_batch_norm(network)
    for module in network.modules():
        if module is not network.head and not isinstance(module, nn.BatchNorm2d):
            for tensor in itertools.chain(module.parameters(recurse=False), module.buffers(recurse=False)):
                tensor.data = tensor.data.to(dtype) if tensor.is_floating_point() else tensor.data
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def trace_layers(network: nn.Module, layer_types: tuple[type[nn.Module], ...]) -> dict[nn.Module, LayerTensors]:
    """Run `network`, in float32 on the CPU, on a blank image, and return the tensors of each layer of `layer_types`."""
    tensors: dict[nn.Module, LayerTensors] = {}

    def record_tensors(layer: nn.Module, arguments: tuple[torch.Tensor], output: torch.Tensor) -> None:
        tensors[layer] = LayerTensors(arguments[0], output)

    layers = [layer for layer in network.modules() if isinstance(layer, layer_types)]
    hooks = [layer.register_forward_hook(record_tensors) for layer in layers]
    with torch.no_grad():
        network(torch.zeros(1, 3, TRACED_SIDE_PX, TRACED_SIDE_PX))
    for hook in hooks:
        hook.remove()
    return tensors


def _fold_batch_norm(module: nn.Module) -> None:
    """Fold, in place, each batch norm that directly consumes the output of the convolution registered before it."""
    tensors = trace_layers(module, (nn.Conv2d, nn.BatchNorm2d))
    for parent in list(module.modules()):
        for (conv_name, conv), (norm_name, norm) in itertools.pairwise(list(parent.named_children())):
            is_pair = type(conv) is nn.Conv2d and isinstance(norm, nn.BatchNorm2d) and {conv, norm} <= tensors.keys()
            if is_pair and tensors[norm].input is tensors[conv].output:
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))  # type: ignore[type-var, arg-type]
                setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))  # timm's includes the activation
