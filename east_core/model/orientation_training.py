"""The training loop and the accuracy metrics of the orientation classifier."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from east_core.model.orientation import ROTATION_COUNT
from east_core.model.orientation_network import OrientationNetwork, standardize_patches

SCRIPT_LOSS_WEIGHT = 0.6
WEIGHT_DECAY = 0.05
MAX_WARMUP_STEPS = 100
EVALUATION_BATCH_SIZE = 512


class PatchTensors(NamedTuple):
    """uint8 patches (N, H, W) and their int64 labels (N,), on one device. A negative label is unknown."""

    patches: Tensor
    rotations: Tensor
    scripts: Tensor


class ClassifierAccuracy(NamedTuple):
    """The fractions of patches with a correct prediction, among those with a known label; NaN if there are none."""

    rotation: float
    script: float


def iter_training_steps(
    network: OrientationNetwork, data: PatchTensors, steps: int, batch_size: int, learning_rate: float
) -> Iterator[Tensor]:
    """Train `network` in place with AdamW and a linear decay, and yield the scalar loss after each step.

    Half of the patches are rotated by 180 degrees, and half are inverted. Sampling uses torch's global generator.
    """
    device, warmup_steps = data.patches.device, max(1, min(MAX_WARMUP_STEPS, steps // 10))
    network.train().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=WEIGHT_DECAY)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = learning_rate * min(1, (step + 1) / warmup_steps) * (1 - step / steps)
        indices = torch.randint(len(data.patches), (batch_size,), device=device)
        patches, rotations, scripts = _rotate_alternate_patches(PatchTensors(*(column[indices] for column in data)))
        signs = 2 * torch.randint(2, (batch_size, 1, 1, 1), device=device) - 1
        logits = network.layers(standardize_patches(patches) * signs)
        loss = _compute_cross_entropy(logits[:, :ROTATION_COUNT], rotations)
        loss = loss + SCRIPT_LOSS_WEIGHT * _compute_cross_entropy(logits[:, ROTATION_COUNT:], scripts)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.detach()


@torch.no_grad()
def measure_accuracy(network: OrientationNetwork, data: PatchTensors) -> ClassifierAccuracy:
    """Return the accuracy of `network` on `data`, with every second patch rotated by 180 degrees."""
    patches, rotations, scripts = _rotate_alternate_patches(data)
    network.eval().to(patches.device)
    logits = torch.cat([network(batch) for batch in patches.split(EVALUATION_BATCH_SIZE)])
    is_rotation_correct = logits[:, :ROTATION_COUNT].argmax(1) == rotations
    is_script_correct = logits[:, ROTATION_COUNT:].argmax(1) == scripts
    return ClassifierAccuracy(
        is_rotation_correct[rotations >= 0].float().mean().item(), is_script_correct[scripts >= 0].float().mean().item()
    )


def _rotate_alternate_patches(data: PatchTensors) -> PatchTensors:
    """Return a copy of `data` with every second patch rotated by 180 degrees."""
    patches, rotations = data.patches.clone(), data.rotations.clone()
    patches[::2] = patches[::2].flip(1, 2)
    rotations[::2] = torch.where(rotations[::2] < 0, rotations[::2], (rotations[::2] + 2) % ROTATION_COUNT)
    return PatchTensors(patches, rotations, data.scripts)


def _compute_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the mean over the known labels, or 0 if there are none."""
    is_known = labels >= 0
    losses = functional.cross_entropy(logits, labels.clamp(min=0), reduction="none")
    return (losses * is_known).sum() / is_known.sum().clamp(min=1)
