"""Backbones: feature extractors that map a normalized image to NCHW feature maps at strides 4, 8, 16 and 32."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional

from east_core.errors import EastError
from east_core.model.config import NetworkConfig
from east_core.model.pvanet import Pvanet

FEATURE_STRIDES = [4, 8, 16, 32]
HUB_NAME_PATTERN = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*(@[\w.-]+)?")
PVANET_WIDTH_MULTIPLIERS = {"pvanet": 1, "pvanet2x": 2}


@dataclass(frozen=True)
class Backbone:
    """A feature extractor, the channel count of each of its maps, and its input normalization for RGB in 0..1."""

    module: nn.Module
    channels: list[int]
    mean: tuple[float, float, float] = IMAGENET_DEFAULT_MEAN
    std: tuple[float, float, float] = IMAGENET_DEFAULT_STD


class PooledVggFeatures(nn.Module):
    """VGG feature maps after pool2 to pool5, as in the paper. timm returns the maps before pooling."""

    def __init__(self, vgg: nn.Module) -> None:
        super().__init__()
        self.vgg = vgg

    def forward(self, x: Tensor) -> list[Tensor]:
        return [functional.max_pool2d(feature_map, 2) for feature_map in self.vgg(x)]


def build_backbone(config: NetworkConfig, pretrained: str | bool = False) -> Backbone:
    """Build the feature extractor that `config.backbone` names.

    Args:
        config: Provides `backbone` and `drop_path`.
        pretrained: False for random weights, True for the backbone's default ImageNet weights, or the Hugging Face hub
            name or local directory of a timm model. Weights from the hub are downloaded on first use.

    Raises:
        EastError: The backbone is unknown or unsuitable for EAST, or its weights cannot be loaded.
    """
    name = config.backbone
    if name in PVANET_WIDTH_MULTIPLIERS:
        if isinstance(pretrained, str):
            raise EastError(f"{name} has no ImageNet weights and trains from scratch; remove pretrained={pretrained!r}")
        pvanet = Pvanet(PVANET_WIDTH_MULTIPLIERS[name])
        return Backbone(pvanet, pvanet.channels)
    if not timm.is_model(name):
        raise EastError(f"unknown backbone {name!r}; use vgg16, pvanet, pvanet2x or a name from timm.list_models()")

    is_vgg = name.startswith("vgg")
    arguments: dict[str, Any] = {"drop_path_rate": config.drop_path} if config.drop_path else {}
    arguments["out_indices"] = (1, 2, 3, 4) if is_vgg else (-4, -3, -2, -1)
    if is_vgg and not pretrained:
        arguments["mlp_ratio"] = 0.01  # otherwise timm initializes a 500 MB classifier and then discards it
    module = _create_timm_backbone(name, pretrained, arguments)
    strides = [stride * (2 if is_vgg else 1) for stride in module.feature_info.reduction()]
    if strides != FEATURE_STRIDES:
        raise EastError(f"backbone {name} has maps at strides {strides}; EAST needs {FEATURE_STRIDES}")
    if module.pretrained_cfg.get("fixed_input_size"):
        raise EastError(f"backbone {name} has a fixed input size; choose a convolutional backbone, such as resnet50")
    mean, std = (tuple(module.pretrained_cfg[key]) for key in ("mean", "std"))
    return Backbone(PooledVggFeatures(module) if is_vgg else module, module.feature_info.channels(), mean, std)


def _create_timm_backbone(name: str, pretrained: str | bool, arguments: dict[str, Any]) -> Any:
    source = name
    if isinstance(pretrained, str):
        directory = Path(pretrained).expanduser()
        if not directory.is_dir() and not HUB_NAME_PATTERN.fullmatch(pretrained):
            raise EastError(f"{pretrained}: no such directory, and not a hub name such as timm/resnet18.a1_in1k")
        hub_name = pretrained if "/" in pretrained else f"timm/{pretrained}"
        source = f"local-dir:{directory}" if directory.is_dir() else f"hf-hub:{hub_name}"
    # Suppress timm's warning about the unused classifier weights.
    logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
    try:
        module: Any = timm.create_model(source, pretrained=bool(pretrained), features_only=True, **arguments)
    except Exception as error:  # timm and the hub client raise many unrelated exception types
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        hint = "; its weights can also come from a directory with timm's config.json and model.safetensors"
        raise EastError(f"cannot build backbone {source}: {cause}{hint if pretrained else ''}") from error
    architecture = module.pretrained_cfg["architecture"]
    if isinstance(pretrained, str) and architecture != name.partition(".")[0]:
        raise EastError(f"{pretrained} contains weights for {architecture}, but the backbone is {name}")
    return module
