"""Each loss against its formula, on a crop with one row of cells."""

import math

import numpy as np
import pytest
import torch

from east_core.geometry.label_maps import build_label_maps
from east_core.geometry.output_channels import CHANNELS
from east_core.geometry.quads import rectangles_to_quads
from east_core.model.losses import LossConfig, compute_distillation_loss, compute_loss_terms

PAPER, DICE = LossConfig(kind="paper"), LossConfig(kind="dice")
BACKGROUND, IGNORED = 0, -1


def make_cell_row(*cells):
    return torch.tensor(cells, dtype=torch.float32).T[None, :, None]


def make_rbox_output(probability=0.5, distances=(16, 16, 16, 16), angle=0.0):
    """Return the raw network output that decodes to these values."""
    return [math.log(probability / (1 - probability)), *(math.log(d / 16) for d in distances), angle / (math.pi / 4)]


def make_label(weight, *geometry, channels=6):
    return [weight, *geometry, *[0] * (channels - 1 - len(geometry))]


def compute_terms(raw, labels, config):
    return {name: term.item() for name, term in compute_loss_terms(raw, labels, config).items()}


def test_balanced_cross_entropy():
    raw = make_cell_row(
        make_rbox_output(0.8),
        make_rbox_output(0.1),
        make_rbox_output(0.3),
        make_rbox_output(0.6),
        make_rbox_output(0.99),
    )
    labels = make_cell_row(
        make_label(1, 4, 4, 4, 4),
        make_label(BACKGROUND),
        make_label(BACKGROUND),
        make_label(BACKGROUND),
        make_label(IGNORED),
    )
    beta = 1 - 1 / 4
    expected = (-beta * math.log(0.8) - (1 - beta) * (math.log(0.9) + math.log(0.7) + math.log(0.4))) / 4
    assert compute_terms(raw, labels, PAPER)["entropy"] == pytest.approx(expected, rel=1e-5)


def test_crop_without_text_has_background_gradient():
    raw, labels = torch.zeros(2, 6, 1, 4, requires_grad=True), torch.zeros(2, 6, 1, 4)
    labels[0, :5, 0, 0] = 1
    sum(compute_loss_terms(raw, labels, LossConfig(kind="paper")).values()).backward()
    assert (raw.grad[1, 0] > 0).all()


def test_rbox_loss():
    raw = make_cell_row(make_rbox_output(distances=(4, 20, 6, 10), angle=0.3), make_rbox_output())
    labels = make_cell_row(make_label(1, 5, 12, 5, 12, 0.1), make_label(BACKGROUND))
    intersection = (4 + 5) * (12 + 10)
    actual = compute_terms(raw, labels, PAPER)
    assert actual["iou"] == pytest.approx(-math.log(intersection / (10 * 30 + 10 * 24 - intersection)) / 2, rel=1e-5)
    assert actual["angle"] == pytest.approx(10 * (1 - math.cos(0.2)) / 2, rel=1e-4)

    weighted = compute_terms(raw, labels, LossConfig(kind="paper", geometry_weight=3, angle_weight=20))
    assert weighted == pytest.approx(
        {"entropy": actual["entropy"], "iou": 3 * actual["iou"], "angle": 6 * actual["angle"]}
    )


@pytest.mark.parametrize("first_vertex", range(4))
def test_quad_loss_takes_the_best_vertex_order(first_vertex):
    offsets = np.array([-10, -4, 30, -4, 30, 6, -10, 6])
    predicted = offsets + np.array([0.5, 0, -3, 0, 0, 0, 0, 1])
    labels = make_cell_row(make_label(1, *np.roll(offsets, 2 * first_vertex), 10, channels=10))
    smooth_l1 = 0.5 * 0.5**2 + (3 - 0.5) + 0.5
    assert compute_terms(make_cell_row([0, *predicted / 16]), labels, PAPER)["quad"] == pytest.approx(
        smooth_l1 / (8 * 10), rel=1e-5
    )


def test_dice_loss():
    raw = make_cell_row(make_rbox_output(0.8, (8, 8, 8, 8), 0.1), make_rbox_output(0.3), make_rbox_output(0.9))
    labels = make_cell_row(make_label(1, 4, 8, 4, 8, 0), make_label(BACKGROUND), make_label(IGNORED))
    score_weight, cell_weight = 1 / (1 + 300), 1 / (1 + 1)
    assert compute_terms(raw, labels, DICE) == pytest.approx(
        {
            "dice": 1 - (2 * 0.8 * score_weight + 1e-3) / ((0.8 + 0.3 + 1) * score_weight + 1e-3),
            "entropy": -(math.log(0.8) + math.log(0.7)) * score_weight,
            "iou": math.log(2) * cell_weight,
            "angle": (10 * (1 - math.cos(0.1)) + 0.1) * cell_weight,
        },
        rel=1e-4,
    )


@pytest.mark.parametrize(("angle", "rolled_distances"), [(0.75, (40, 3, 20, 5)), (-0.75, (20, 5, 40, 3))])
def test_box_near_45_degrees_accepts_both_parameterizations(angle, rolled_distances):
    labels = make_cell_row(make_label(1, 3, 20, 5, 40, angle))
    raw = make_cell_row(make_rbox_output(0.9, rolled_distances, angle - math.copysign(math.pi / 2, angle)))
    actual = compute_terms(raw, labels, DICE)
    assert actual["iou"] + actual["angle"] == pytest.approx(0, abs=1e-5)
    assert compute_terms(raw, labels, PAPER)["angle"] == pytest.approx(10)


@pytest.mark.parametrize("config", [PAPER, DICE], ids=lambda config: config.kind)
@pytest.mark.parametrize("geometry", CHANNELS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("crop", ["no text", "text ignored", "everything ignored", "tiny and huge words"])
def test_losses_and_gradients_stay_finite(config, geometry, dtype, crop):
    words = rectangles_to_quads(np.array([[9, 9, 1, 0.5, 0.3], [32, 44, 900, 30, 0]]))[: 0 if crop == "no text" else 2]
    labels = torch.from_numpy(build_label_maps(words, np.full(len(words), "ignored" in crop), 64, geometry))[None]
    if crop == "everything ignored":
        labels[:, 0] = IGNORED
    raw = 60 * torch.randn(1, CHANNELS[geometry], 16, 16, generator=torch.Generator().manual_seed(0))
    raw = raw.to(dtype).requires_grad_()

    loss = sum(compute_loss_terms(raw, labels, config).values())
    loss.backward()
    assert loss.isfinite()
    assert raw.grad.isfinite().all()
    assert not raw.grad.permute(1, 0, 2, 3)[:, labels[:, 0] == IGNORED].any()


def test_score_temperature_divides_only_score_logits():
    raw = make_cell_row(make_rbox_output(0.8, (8, 8, 8, 8), 0.1), make_rbox_output(0.3))
    labels = make_cell_row(make_label(1, 4, 8, 4, 8, 0), make_label(BACKGROUND))
    sharpened = raw.clone()
    sharpened[:, 0] *= 2
    actual = compute_terms(sharpened, labels, LossConfig(score_temperature=2))
    assert actual == pytest.approx(compute_terms(raw, labels, DICE))


def test_distillation_loss_ignores_geometry_of_background():
    teacher_raw = make_cell_row([20, 0, 0, 0, 0, 0], [-20, 0, 0, 0, 0, 0])
    raw = make_cell_row([20, 1, 0, 0, 0, 0], [-18, 5, 0, 0, 0, 0])
    assert compute_distillation_loss(teacher_raw, teacher_raw) == 0
    assert compute_distillation_loss(raw, teacher_raw).item() == pytest.approx((2 - 0.125) / 2 + (1 - 0.125) / 2)
