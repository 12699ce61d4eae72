"""An evaluation report as one self-contained HTML file."""

from collections.abc import Callable
from typing import Any

import numpy as np

from east_core.datasets.sample import Sample
from east_core.evaluation.protocols import MatchCounts, MatchOutcome
from east_core.evaluation.scoring import Evaluation
from east_core.imaging.decoding import decode_image
from east_core.viewer import encode_thumbnail, format_points, render_template

FIGURES_PER_RANKING = 20  # the images with the lowest F, and those with the most errors, are embedded
MAX_IMAGE_SIDE_PX = 1920
_BOX_KINDS = {"hit": "Hit", "miss": "Miss", "alarm": "False alarm", "ignored": "Ignored"}  # names by CSS class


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
    return render_template(
        __package__,
        "report.html",
        kinds=_BOX_KINDS,
        evaluation=evaluation,
        metadata=metadata,
        rows=[(index, evaluation.samples[index].id, counts[index], _get_image_f(counts[index])) for index in by_f],
        figures={index: _build_figure(evaluation, index, get_sample(index)) for index in figure_indices},
    )


def _get_image_f(counts: MatchCounts) -> float:
    """Return the F-score of one image: 1 if it has no errors, even without any text."""
    return counts.f if counts.error_count else 1.0


def _build_figure(evaluation: Evaluation, index: int, sample: Sample) -> dict[str, Any]:
    """Return the template variables of one image. `layers` maps a CSS class to (SVG points, tooltip) pairs."""
    matching, texts = evaluation.matchings[index], np.array(sample.texts, object)
    predicted_quads = evaluation.predictions[index].filter_quads(evaluation.threshold)

    def get_ground_truth_boxes(kind: str, outcome: MatchOutcome) -> list[tuple[str, str]]:
        selected = matching.ground_truth_outcomes == outcome
        tooltips = [f"{_BOX_KINDS[kind]}: {text}" if text else _BOX_KINDS[kind] for text in texts[selected]]
        return list(zip(map(format_points, sample.quads[selected]), tooltips, strict=True))

    def get_predicted_boxes(kind: str, outcome: MatchOutcome) -> list[tuple[str, str]]:
        quads = predicted_quads[matching.prediction_outcomes == outcome]
        return [(format_points(quad), _BOX_KINDS[kind]) for quad in quads]

    return {
        "sample": sample,
        "counts": matching.counts,
        "image_url": encode_thumbnail(decode_image(sample.image), MAX_IMAGE_SIDE_PX),
        # In drawing order. Misses are last, so that an overlapping false alarm does not hide their tooltips.
        "layers": {
            "ignored": get_ground_truth_boxes("ignored", MatchOutcome.IGNORED),
            "hit": get_predicted_boxes("hit", MatchOutcome.MATCHED),
            "alarm": get_predicted_boxes("alarm", MatchOutcome.UNMATCHED),
            "miss": get_ground_truth_boxes("miss", MatchOutcome.UNMATCHED),
        },
    }
