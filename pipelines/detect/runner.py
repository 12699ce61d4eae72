"""Detection of the pages of local files on a thread pool."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from east_core import Detector
from east_core.concurrency import map_with_prefetch
from east_core.detection.crop_budget import CropBudget
from east_core.detection.rows import Row, make_error_row
from east_core.errors import FileError
from east_core.imaging.decoding import Document
from pipelines.detect.image_writer import ImageWriter
from pipelines.detect.inputs import InputFile
from pipelines.detect.preannotation_writer import PreannotationWriter


def detect_files(
    detector: Detector,
    files: list[InputFile],
    image_writer: ImageWriter,
    preannotation_writers: Sequence[PreannotationWriter] = (),
) -> Iterator[Row]:
    """Yield the result rows of `files` in order. Each page is a task, so a single long PDF also uses all threads."""

    def iter_tasks() -> Iterator[Callable[[], Row]]:
        for file in files:
            try:
                if file.error:
                    raise file.error
                document = detector.open_document(file.path)
            except FileError as error:
                yield partial(make_error_row, error, str(file.path))
            else:
                image_writer.delete_earlier_images(file.relative_path)
                budget = CropBudget(detector.limits)
                yield from (
                    partial(process_page, file, document, index, budget) for index in range(document.page_count)
                )

    def process_page(file: InputFile, document: Document, page_index: int, budget: CropBudget) -> Row:
        page = None
        try:
            page = detector.detect_page(document, page_index)
            if not page.error:
                image_writer.save_images(page, file.relative_path, budget)
                for writer in preannotation_writers:
                    writer.add_page(page, file.relative_path)
        except FileError as error:
            return make_error_row(error, str(file.path), page=None if page is None else page.number)
        return page.row(str(file.path))

    thread_count = max(2, detector.engine.concurrency)  # at least two, so that decoding overlaps inference
    return map_with_prefetch(lambda task: task(), iter_tasks(), thread_count)
