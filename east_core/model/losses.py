"""Training losses: the paper's, and the dice variant that the bundled models use."""

import math
from typing import Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.nn import functional

from east_core.geometry.output_channels import ANGLE_UNIT, CHANNELS, DISTANCE_UNIT, LOG_DISTANCE_LIMIT, OFFSET_UNIT
from east_core.settings import Settings

AMBIGUOUS_ANGLE_RADIANS = 0.6  # above this magnitude, the parameterization rotated by 90 degrees is also accepted
SPARSE_CROP_CELLS = 300  # added to a crop's text cell count, to bound the weight of crops with little text
MIN_DISTANCE_PX = 0.01  # the only cell of a tiny word can be on its edge


class LossConfig(Settings):
    """L = score + geometry_weight * geometry."""

    kind: Literal["dice", "paper"] = "dice"
    """paper: balanced cross-entropy and the paper's geometry loss, each a mean over all cells that are not ignored.
    dice: dice plus cross-entropy, and a geometry loss in which small words and sparse crops have more weight."""
    geometry_weight: NonNegativeFloat = 1.0
    """The paper's lambda g."""
    angle_weight: NonNegativeFloat = 10.0
    """The paper's lambda theta, for RBOX."""
    score_temperature: PositiveFloat = 1.0
    """The loss divides the score logits by this, so values above 1 make the trained model's scores more extreme."""


def compute_loss_terms(raw: Tensor, labels: Tensor, config: LossConfig) -> dict[str, Tensor]:
    """Compute the loss of a batch without synchronizing with the device.

    Args:
        raw: (N, C, rows, columns) network output; see `geometry.output_channels`.
        labels: (N, C', rows, columns) targets; see `geometry.label_maps`.
        config: The kind of loss and the weights of its terms.

    Returns:
        Float32 scalars by name. Their sum is the loss.
    """
    raw, labels = raw.float(), labels.float()
    logit = raw[:, 0] / config.score_temperature
    text_mask, valid_mask = (labels[:, 0] > 0).float(), (labels[:, 0] >= 0).float()
    if config.kind == "paper":
        terms = {"entropy": _compute_balanced_entropy(logit, text_mask, valid_mask)}
        cell_weights = text_mask / valid_mask.sum().clamp(min=1)
    else:
        terms = _compute_dice_and_entropy(logit, text_mask, valid_mask)
        cell_weights = _normalize_weights_per_crop(labels[:, 0].clamp(min=0))

    if raw.shape[1] == CHANNELS["quad"]:
        cell_losses = {"quad": _compute_quad_loss(raw[:, 1:] * OFFSET_UNIT, labels[:, 1:9], labels[:, 9])}
    else:
        cell_losses = _compute_rbox_losses(raw[:, 1:], labels[:, 1:], config)
    return terms | {name: config.geometry_weight * (loss * cell_weights).sum() for name, loss in cell_losses.items()}


def compute_distillation_loss(raw: Tensor, teacher_raw: Tensor) -> Tensor:
    """Return the distance between two networks' (N, C, rows, columns) outputs, as a float32 sum over the N crops.

    For each crop it is the mean error of the score logits, plus the mean error of all channels on the teacher's text.
    """
    errors = functional.smooth_l1_loss(raw.float(), teacher_raw.float(), reduction="none", beta=0.25)
    text_weights = teacher_raw[:, 0].float().sigmoid()
    text_weights = text_weights / (_sum_per_crop(text_weights) + 1)
    return errors[:, 0].mean((1, 2)).sum() + (errors.sum(1) * text_weights).sum()


def _compute_balanced_entropy(logit: Tensor, text_mask: Tensor, valid_mask: Tensor) -> Tensor:
    """-b Y log P - (1 - b)(1 - Y) log(1 - P), where b = 1 - mean(Y) over the batch.

    If b were computed per crop, it would be 1 for a crop without text, whose gradient would then be zero.
    """
    beta = 1 - text_mask.sum() / valid_mask.sum().clamp(min=1)
    weight = valid_mask * (beta * text_mask + (1 - beta) * (1 - text_mask))
    entropy = functional.binary_cross_entropy_with_logits(logit, text_mask, weight, reduction="sum")
    return entropy / valid_mask.sum().clamp(min=1)


def _compute_dice_and_entropy(logit: Tensor, text_mask: Tensor, valid_mask: Tensor) -> dict[str, Tensor]:
    """Weight each crop by the inverse of its text cell count, so that dense pages do not dominate sparse photos."""
    score, cell_weights = logit.sigmoid(), valid_mask / (_sum_per_crop(text_mask) + SPARSE_CROP_CELLS)
    overlap, total = (score * text_mask * cell_weights).sum(), ((score + text_mask) * cell_weights).sum()
    dice = 1 - (2 * overlap + 1e-3) / (total + 1e-3)
    entropy = functional.binary_cross_entropy_with_logits(logit, text_mask, cell_weights, reduction="sum") / len(logit)
    return {"dice": dice, "entropy": entropy}


def _normalize_weights_per_crop(weight: Tensor) -> Tensor:
    """Scale cell weights so that each crop with text has about the same total, and the batch sums to at most 1."""
    cell_weights = weight / (_sum_per_crop(weight) + 1)
    return cell_weights / cell_weights.sum().clamp(min=1)


def _sum_per_crop(cells: Tensor) -> Tensor:
    return cells.sum((1, 2), keepdim=True)


def _compute_rbox_losses(raw: Tensor, targets: Tensor, config: LossConfig) -> dict[str, Tensor]:
    """Return per-cell losses. `raw` and `targets` have the top, right, bottom and left distances, then the angle."""
    distances = DISTANCE_UNIT * raw[:, :4].clamp(-LOG_DISTANCE_LIMIT, LOG_DISTANCE_LIMIT).exp()
    target_distances, target_angle = targets[:, :4].clamp(min=MIN_DISTANCE_PX), targets[:, 4]
    error = raw[:, 4] * ANGLE_UNIT - target_angle

    def compute_angle_loss(error: Tensor) -> Tensor:
        # The L1 term provides a gradient near 0, where the cosine is flat.
        cosine_loss = config.angle_weight * (1 - error.cos())
        return cosine_loss if config.kind == "paper" else cosine_loss + error.abs()

    iou, angle = _compute_iou_loss(distances, target_distances), compute_angle_loss(error)
    if config.kind == "paper":
        return {"iou": iou, "angle": angle}

    # A box at angle a equals the box at a -/+ 90 degrees with its distances rolled by one. Use the lower loss.
    rolled_distances = torch.where(target_angle[:, None] > 0, target_distances.roll(1, 1), target_distances.roll(-1, 1))
    rolled_iou = _compute_iou_loss(distances, rolled_distances)
    rolled_angle = compute_angle_loss(error + target_angle.sign() * math.pi / 2)
    use_rolled = (target_angle.abs() > AMBIGUOUS_ANGLE_RADIANS) & (rolled_iou + rolled_angle < iou + angle)
    return {"iou": torch.where(use_rolled, rolled_iou, iou), "angle": torch.where(use_rolled, rolled_angle, angle)}


def _compute_iou_loss(distances: Tensor, target_distances: Tensor) -> Tensor:
    """-log IoU of two boxes around one cell, as if they had the same angle."""

    def compute_area(sides: Tensor) -> Tensor:
        return (sides[:, 0] + sides[:, 2]) * (sides[:, 1] + sides[:, 3])

    intersection = compute_area(torch.minimum(distances, target_distances))
    return -torch.log(intersection / (compute_area(distances) + compute_area(target_distances) - intersection))


def _compute_quad_loss(offsets: Tensor, target_offsets: Tensor, shortest_side: Tensor) -> Tensor:
    """Smooth L1 over the eight coordinates, for the best choice of the target quad's first vertex."""
    losses_by_order = [
        functional.smooth_l1_loss(offsets, target_offsets.roll(2 * first, 1), reduction="none").sum(1)
        for first in range(4)
    ]
    return torch.stack(losses_by_order).amin(0) / (8 * shortest_side.clamp(min=1))
