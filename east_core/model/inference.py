"""Prepares a trained network for inference."""

import itertools

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from east_core.model.network import East


def optimize_for_inference(network: East, device: torch.device, dtype: torch.dtype) -> East:
    """Fold batch norm, and move `network` in place to `device` and `dtype`, in channels-last layout.

    The result takes input of `dtype`. The head and any batch norm that cannot be folded stay in float32, because they
    need its precision and range.
    """
    _fold_batch_norm(network, torch.zeros(1, 3, 64, 64))
    for module in network.modules():
        if module is not network.head and not isinstance(module, nn.BatchNorm2d):
            for tensor in itertools.chain(module.parameters(recurse=False), module.buffers(recurse=False)):
                tensor.data = tensor.data.to(dtype) if tensor.is_floating_point() else tensor.data
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def _fold_batch_norm(module: nn.Module, example: torch.Tensor) -> None:
    """Fold, in place, each batch norm that directly consumes the output of the convolution registered before it.

    Args:
        module: A module in evaluation mode.
        example: A valid input, which is run once to verify the order of the layers.
    """
    outputs: dict[nn.Module, torch.Tensor] = {}
    inputs: dict[nn.Module, torch.Tensor] = {}

    def record(layer: nn.Module, arguments: tuple[torch.Tensor], output: torch.Tensor) -> None:
        inputs[layer], outputs[layer] = arguments[0], output

    layers = [layer for layer in module.modules() if isinstance(layer, nn.Conv2d | nn.BatchNorm2d)]
    hooks = [layer.register_forward_hook(record) for layer in layers]
    with torch.no_grad():
        module(example)
    for hook in hooks:
        hook.remove()

    for parent in list(module.modules()):
        for (conv_name, conv), (norm_name, norm) in itertools.pairwise(list(parent.named_children())):
            is_pair = type(conv) is nn.Conv2d and isinstance(norm, nn.BatchNorm2d) and conv in outputs
            if is_pair and inputs.get(norm) is outputs[conv]:
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))  # type: ignore[type-var, arg-type]
                setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))  # timm's includes the activation
