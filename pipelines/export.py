"""`east export`: write a model directory with a float or int8 ONNX graph."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np

from east_core import Detector
from east_core.concurrency import map_with_prefetch
from east_core.datasets.sample import Sample
from east_core.datasets.synth import render_sample
from east_core.errors import EastError
from east_core.evaluation import PROTOCOLS, MatchCounts
from east_core.model.directory import CONFIG_FILE, GRAPH_FILE, WEIGHTS_FILE, Model
from east_core.model.export import export_onnx, write_graph
from east_core.model.orientation import ORIENTATION_GRAPH_FILE, ORIENTATION_WEIGHTS_FILE
from east_core.quantization import quantize_graph
from east_core.quantization.calibration import RENDERED_IMAGE_COUNT, build_calibration_images
from east_core.quantization.gating import add_text_gates
from pipelines.dataset import Dataset
from pipelines.progress import show_progress
from pipelines.storage import Location
from pipelines.storage.model_outputs import check_model_output
from pipelines.storage.outputs import is_same_location
from pipelines.tracking.model_resolution import resolve_model

CALIBRATION_IMAGE_COUNT = 40
MIN_AGREEMENT_F_SCORE = 0.93


@dataclass(frozen=True)
class QuantizationReport:
    """The accuracy of an int8 graph and of the float graph, on images that were not used for calibration."""

    image_count: int
    float32: MatchCounts
    int8: MatchCounts
    agreement: MatchCounts
    """The int8 boxes, scored with the float boxes as ground truth."""

    def __str__(self) -> str:
        return (
            f"F is {self.int8.f:.4f} in int8 and {self.float32.f:.4f} in float on {self.image_count} images, "
            f"and their boxes agree with F {self.agreement.f:.4f}"
        )


def export(
    model: str | Path,
    output: str | Path | Location,
    *,
    int8: bool = False,
    data: str | Location | None = None,
    images: int = 200,
    max_drop: float = 0.01,
    overwrite: bool = False,
) -> QuantizationReport | None:
    """Write a model with its ONNX graph.

    Args:
        model: A bundled model name, a model directory, an object storage URI or an MLflow model URI.
        output: The output directory, which may be the model's own.
        int8: Whether to quantize the graph.
        data: The dataset for int8 calibration and validation. Default: rendered images.
        images: The maximum number of validation images, which are disjoint from the calibration images.
        max_drop: The maximum decrease in F from the float graph to the int8 graph.
        overwrite: Whether to replace another model in `output`.

    Returns:
        The validation result if `int8` is set, otherwise None.

    Raises:
        EastError: `output` is occupied, or the int8 graph fails validation. Nothing is written.
    """
    source, target = Model.open(resolve_model(str(model))), Location.parse(output)
    dataset = Dataset.open(data) if data else None
    in_place = is_same_location(target, Location.parse(model if "://" in str(model) else source.path))
    check_model_output(target, overwrite or in_place, [dataset.location] if dataset else [])

    with TemporaryDirectory() as temporary_directory:
        result, report = _copy_model(source, Path(temporary_directory, "float")), None
        export_onnx(result.path)
        if int8:
            result, report = _quantize_model(result, Path(temporary_directory, "int8"), dataset, images)
            _check_quantization_accuracy(report, max_drop)
        # The config file marks a complete model, so it is deleted first and written last.
        if not in_place:
            (target / CONFIG_FILE).delete()
            for name in (ORIENTATION_WEIGHTS_FILE, ORIENTATION_GRAPH_FILE):
                if (source.path / name).exists():
                    (target / name).write_bytes((source.path / name).read_bytes())
                else:  # the classifier of a replaced model must not apply to this one
                    (target / name).delete()
        for name in [GRAPH_FILE] if in_place else [GRAPH_FILE, WEIGHTS_FILE, CONFIG_FILE]:
            (target / name).write_bytes((result.path / name).read_bytes())
    return report


def _copy_model(model: Model, directory: Path) -> Model:
    directory.mkdir()
    for name in (CONFIG_FILE, WEIGHTS_FILE):
        shutil.copyfile(model.path / name, directory / name)
    return Model.open(directory)


def _quantize_model(
    float_model: Model, directory: Path, dataset: Dataset | None, images: int
) -> tuple[Model, QuantizationReport]:
    """Write an int8 copy of `float_model` to `directory`, and validate it on up to `images` images."""
    if dataset is None:
        calibration_count = 0
        samples: Iterator[Sample] = map(render_sample, range(RENDERED_IMAGE_COUNT, RENDERED_IMAGE_COUNT + images))
    else:
        calibration_count = min(CALIBRATION_IMAGE_COUNT, len(dataset) // 2)
        images = min(images, len(dataset) - calibration_count)
        samples = _sample_dataset(dataset, calibration_count + images)
    with show_progress("Calibrating", 1, "graphs"):
        calibration_images = build_calibration_images(list(islice(samples, calibration_count)))
        int8_model = _copy_model(float_model, directory)
        int8_graph = quantize_graph((float_model.path / GRAPH_FILE).read_bytes(), calibration_images)
        write_graph(int8_model, directory / GRAPH_FILE, add_text_gates(int8_graph, calibration_images))
    return int8_model, _compare_models(float_model, int8_model, samples, images)


def _sample_dataset(dataset: Dataset, count: int) -> Iterator[Sample]:
    """Yield `count` random samples, reading at most `count` row groups."""
    rng = Random(0)
    groups = rng.sample(dataset.row_groups, min(count, len(dataset.row_groups)))
    remaining_row_count = sum(group.row_count for group in groups)
    for group in groups:
        group_sample_count = -(-count * group.row_count // remaining_row_count)
        yield from rng.sample(dataset.read_row_group(group), group_sample_count) if group_sample_count else ()
        count, remaining_row_count = count - group_sample_count, remaining_row_count - group.row_count


def _compare_models(
    float_model: Model, int8_model: Model, samples: Iterator[Sample], images: int
) -> QuantizationReport:
    """Score both models on `samples`, of which there are `images`."""
    detectors = [Detector(model.path, engine="onnx", threads=1) for model in (float_model, int8_model)]
    count_matches = PROTOCOLS["icdar2015"]

    def score_sample(sample: Sample) -> tuple[MatchCounts, MatchCounts, MatchCounts]:
        float_quads, int8_quads = (next(detector.pages(sample.image)).quads for detector in detectors)
        labels = sample.quads, sample.ignored
        return (
            count_matches(float_quads, *labels),
            count_matches(int8_quads, *labels),
            count_matches(int8_quads, float_quads, np.zeros(len(float_quads), bool)),
        )

    totals = [MatchCounts()] * 3
    with show_progress("Comparing int8 with float", images, "images") as bar:
        for counts in map_with_prefetch(score_sample, samples):
            totals = [total + increment for total, increment in zip(totals, counts, strict=True)]
            bar.advance()
    return QuantizationReport(images, *totals)


def _check_quantization_accuracy(report: QuantizationReport, max_drop: float) -> None:
    if not report.agreement.ground_truth_count:
        raise EastError("cannot validate int8: the float model detects no text; pass --data in which it does")
    if report.int8.f < report.float32.f - max_drop or report.agreement.f < MIN_AGREEMENT_F_SCORE:
        raise EastError(
            f"int8 graph rejected: {report} (--max-drop is {max_drop}, minimum agreement {MIN_AGREEMENT_F_SCORE}); "
            "pass --data that resembles the model's training data, or export without --int8"
        )
