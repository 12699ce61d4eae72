"""An evaluation report as one self-contained HTML file."""

import base64
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import cv2
import jinja2
import numpy as np

from east_core.datasets.sample import Sample
from east_core.evaluation.protocols import MatchCounts, MatchOutcome
from east_core.evaluation.scoring import Evaluation
from east_core.imaging.decoding import decode_image
from east_core.imaging.drawing import encode_image

FIGURES_PER_RANKING = 20  # the images with the lowest F, and those with the most errors, are embedded
MAX_IMAGE_SIDE_PX = 1920


def render_report(evaluation: Evaluation, metadata: dict[str, str], get_sample: Callable[[int], Sample]) -> str:
    """Return an HTML page with the totals, a sortable table of all images, and drawings of the worst images.

    Args:
        metadata: names and values to show below the title.
        get_sample: returns the sample at an index of `evaluation.samples`, with its encoded image.
    """
    counts = [matching.counts for matching in evaluation.matchings]
    by_f = sorted(range(len(counts)), key=lambda index: (_get_image_f(counts[index]), -counts[index].error_count))
    by_error_count = sorted(by_f, key=lambda index: -counts[index].error_count)
    worst = {*by_f[:FIGURES_PER_RANKING], *by_error_count[:FIGURES_PER_RANKING]}
    figure_indices = [index for index in by_f if index in worst and counts[index].error_count]
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8")).render(
        evaluation=evaluation,
        metadata=metadata,
        rows=[(index, evaluation.samples[index].id, counts[index], _get_image_f(counts[index])) for index in by_f],
        figures={index: _build_figure(evaluation, index, get_sample(index)) for index in figure_indices},
    )


def _get_image_f(counts: MatchCounts) -> float:
    """Return the F-score of one image: 1 if it has no errors, even without any text."""
    return counts.f if counts.error_count else 1.0


def _build_figure(evaluation: Evaluation, index: int, sample: Sample) -> dict[str, Any]:
    """Return the template variables of one image. `layers` maps a CSS class to (SVG points, text) pairs."""
    matching, texts = evaluation.matchings[index], np.array(sample.texts, object)
    predicted_quads = evaluation.predictions[index].filter_quads(evaluation.threshold)

    def get_ground_truth_boxes(outcome: MatchOutcome) -> list[tuple[str, str]]:
        selected = matching.ground_truth_outcomes == outcome
        return list(zip(map(_format_points, sample.quads[selected]), texts[selected], strict=True))

    def get_predicted_boxes(outcome: MatchOutcome) -> list[tuple[str, str]]:
        return [(_format_points(quad), "") for quad in predicted_quads[matching.prediction_outcomes == outcome]]

    return {
        "sample": sample,
        "counts": matching.counts,
        "jpeg": _encode_thumbnail(sample.image),
        # In drawing order. Misses are last, so that an overlapping false alarm does not hide their tooltips.
        "layers": {
            "ignored": get_ground_truth_boxes(MatchOutcome.IGNORED),
            "hit": get_predicted_boxes(MatchOutcome.MATCHED),
            "alarm": get_predicted_boxes(MatchOutcome.UNMATCHED),
            "miss": get_ground_truth_boxes(MatchOutcome.UNMATCHED),
        },
    }


def _format_points(quad: np.ndarray) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in quad)


def _encode_thumbnail(image: bytes) -> str:
    """Return the encoded `image` as a base64 JPEG of at most `MAX_IMAGE_SIDE_PX`."""
    pixels = decode_image(image)
    downscale = max(1, max(pixels.shape) / MAX_IMAGE_SIDE_PX)
    size = [max(1, round(side / downscale)) for side in pixels.shape[1::-1]]
    return base64.b64encode(encode_image(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), ".jpg")).decode()
