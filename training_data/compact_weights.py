"""Stores a trained model as compactly as a bundled one. Usage: python -m training_data.compact_weights MODEL OUTPUT"""

import shutil
from pathlib import Path

import torch
import typer
from safetensors.torch import load_file, save_file

from east_core.model.directory import CONFIG_FILE, WEIGHTS_FILE

MIN_INT8_ELEMENT_COUNT = 4096  # smaller tensors are a negligible part of the file, and more sensitive to rounding


def compact_weights(
    model: Path, output: Path, int8: bool = False, start: Path | None = None, start_weight: float = 0
) -> None:
    """Write the filters in fp16, or with --int8 in int8 with a scale per filter.

    With --start, the weights are first interpolated with that model's, which have the fraction --start-weight.
    """
    stored, start_tensors = {}, load_file(start / WEIGHTS_FILE) if start else {}
    for name, tensor in load_file(model / WEIGHTS_FILE).items():
        if start and tensor.is_floating_point():
            tensor = tensor.lerp(start_tensors[name].float(), start_weight)
        if tensor.ndim < 2:  # such as the variances of batch norm, which can be outside the range of fp16
            stored[name] = tensor
        elif int8 and tensor.numel() >= MIN_INT8_ELEMENT_COUNT:
            scale = tensor.abs().amax(tuple(range(1, tensor.ndim)), keepdim=True).clamp(min=1e-12) / 127
            stored[name], stored[f"{name}.scale"] = (tensor / scale).round().to(torch.int8), scale
        else:
            stored[name] = tensor.half()
    output.mkdir(parents=True)
    save_file(stored, output / WEIGHTS_FILE)
    shutil.copyfile(model / CONFIG_FILE, output / CONFIG_FILE)


if __name__ == "__main__":
    typer.run(compact_weights)
