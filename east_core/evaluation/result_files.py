"""Reading of a detector's result files: ICDAR's `res_NAME.txt`, or east's own result rows."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from east_core.datasets.annotations import AnnotatedBox, Annotation, LabelFile
from east_core.datasets.image_index import ImageIndex, format_page_id
from east_core.datasets.readers.detections import DETECTION_SUFFIXES, read_detections
from east_core.datasets.readers.icdar import read_icdar
from east_core.datasets.readers.numeric_lines import NUMBER_PATTERN
from east_core.datasets.sample import Sample
from east_core.errors import EastError
from east_core.evaluation.scoring import Predictions

RESULT_SUFFIXES = (".txt", *DETECTION_SUFFIXES)


def read_results(files: Iterable[LabelFile], samples: Sequence[Sample]) -> dict[str, Predictions]:
    """Return the predictions in `files` by sample id. Scores are None unless every box in every file has one.

    Raises:
        EastError: a file is malformed, or an image is not in `samples`, has another size there, or occurs twice.
    """
    sizes = {sample.id: (sample.width, sample.height) for sample in samples}
    index = ImageIndex({sample_id.partition("#page=")[0] for sample_id in sizes})
    results: dict[str, Annotation] = {}
    for file in files:
        has_result_rows = file.path.lower().endswith(DETECTION_SUFFIXES) or file.data.startswith(b"{")
        for result in read_detections(file, min_score=0) if has_result_rows else read_icdar(file):
            path = index.find_path(result.image, file.uri)
            sample_id = path and format_page_id(path, result.page)
            if sample_id is None or sample_id not in sizes:
                raise EastError(f"{file.uri}: the dataset has no image {result.image}; check the dataset and --results")
            if result.size and result.size != sizes[sample_id]:
                width, height = sizes[sample_id]
                raise EastError(
                    f"{file.uri}: the results for {sample_id} are for {result.size[0]}x{result.size[1]} pixels, not "
                    f"{width}x{height}; detect on the same images, and PDFs at the same --dpi"
                )
            if sample_id in results:
                raise EastError(f"{results[sample_id].file} and {file.uri} both have results for {sample_id}; keep one")
            if polygon := next((box for box in result.boxes if len(box.outline) != 8), None):
                raise file.make_error(polygon.source_location, f"expected 4 points, found {len(polygon.outline) // 2}")
            results[sample_id] = result
    scores = {sample_id: [_parse_score(box) for box in result.boxes] for sample_id, result in results.items()}
    has_scores = not any(None in values for values in scores.values())
    return {
        sample_id: Predictions(
            np.array([box.outline for box in result.boxes], float).reshape(-1, 4, 2),
            np.array(scores[sample_id], np.float32) if has_scores else None,
        )
        for sample_id, result in results.items()
    }


def _parse_score(box: AnnotatedBox) -> float | None:
    """Return the box's score, or None. In ICDAR files it is an optional field between the points and the text."""
    if box.score is not None:
        return box.score
    field = re.match(rf"({NUMBER_PATTERN})\s*(?:$|[,;\t ])", box.text)
    return float(field[1]) if field and 0 <= float(field[1]) <= 1 else None
