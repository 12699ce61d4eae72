"""Evaluation of existing result files."""

import numpy as np

from east_core.errors import EastError
from east_core.evaluation import PROTOCOLS
from east_core.evaluation.result_files import RESULT_SUFFIXES, read_results
from east_core.evaluation.scoring import Evaluation, Predictions
from pipelines.dataset import Dataset
from pipelines.progress import print_message
from pipelines.storage.file_sources import open_file_source, read_label_files


def evaluate_results(dataset: Dataset, results_uri: str, protocol: str, threshold: float | None = None) -> Evaluation:
    """Score the result files at `results_uri` against `dataset` under `protocol`, a key of `PROTOCOLS`.

    As in the ICDAR competitions, an image without results counts as an image with no detections.

    Raises:
        EastError: the results are invalid, or `threshold` is set and a box has no score.
    """
    samples = list(dataset.iter_labels())
    files = read_label_files(open_file_source(results_uri), RESULT_SUFFIXES)
    results = read_results(files, samples)
    empty = Predictions(np.empty((0, 4, 2)), np.empty(0))
    predictions = [results.get(sample.id, empty) for sample in samples]
    evaluation = Evaluation(PROTOCOLS[protocol], samples, predictions, threshold)
    if threshold is not None and not evaluation.has_scores:
        raise EastError(f"--threshold requires a score from 0 to 1 for every box in {results_uri}")
    if missing_count := len(samples) - len(results):
        print_message(f"No results for {missing_count:,} of {len(samples):,} images; their words count as misses.")
    return evaluation
