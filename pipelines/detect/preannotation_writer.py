"""The outputs of `--cvat` and `--label-studio`: each page as an image, and its detections for that labeling tool."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from east_core import Page
from east_core.datasets.preannotations import IMAGE_DIRECTORY, PredictedImage
from east_core.imaging.markers import encode_marked_image
from pipelines.detect.inputs import InputFile
from pipelines.storage import Location
from pipelines.storage.outputs import check_new_directory

IMAGE_MARKER_KIND = "preannotation"
MAX_STEM_LENGTH = 50  # characters of up to 4 bytes; file names are limited to 255 bytes


class PreannotationWriter:
    """Writes a directory that a labeling tool can import.

    Pages are encoded again, because the tools cannot display PDF, TIFF or HEIF, and differ in how they treat EXIF.

    Args:
        directory: Must be new or empty, since a labeling project may refer to an earlier output.
        files: All inputs of the run.
        build_files: Returns the tool's files by name, such as `build_cvat_files`.
    """

    def __init__(
        self,
        directory: Path,
        files: Sequence[InputFile],
        build_files: Callable[[Sequence[PredictedImage]], dict[str, bytes]],
    ) -> None:
        self._directory, self._build_files = Location.parse(directory), build_files
        check_new_directory(self._directory)
        self._stems = _assign_unique_stems([file.relative_path for file in files])
        self._images: list[PredictedImage] = []

    def add_page(self, page: Page, relative_path: Path) -> None:
        """Save the image of a page of the input `relative_path`, and record its detections. Thread-safe."""
        suffix = ".jpg" if relative_path.suffix.lower() in (".jpg", ".jpeg", ".heic", ".heif") else ".png"
        page_suffix = f".{page.number:04}" if page.document.page_count > 1 else ""
        name = f"{self._stems[relative_path]}{page_suffix}{suffix}"
        (self._directory / IMAGE_DIRECTORY / name).write_bytes(
            encode_marked_image(page.pixels, IMAGE_MARKER_KIND, suffix)
        )
        texts = page.texts or [""] * len(page.quads)
        self._images.append(PredictedImage(name, page.width, page.height, page.quads, page.scores.tolist(), texts))

    def write_annotations(self) -> None:
        """Write the tool's files for all pages that were added."""
        for name, content in self._build_files(self._images).items():
            (self._directory / name).write_bytes(content)


def _assign_unique_stems(paths: Sequence[Path]) -> dict[Path, str]:
    """Map each path to a flat file stem of letters, digits, `-` and `_` that is unique regardless of letter case."""
    stems: dict[Path, str] = {}
    next_numbers: dict[str, int] = {}
    for path in paths:
        stem = base = re.sub(r"[^\w-]+", "_", str(path.parent / path.stem))[-MAX_STEM_LENGTH:]
        while stem.casefold() in next_numbers:
            stem = f"{base}-{next_numbers[base.casefold()]}"
            next_numbers[base.casefold()] += 1
        stems[path], next_numbers[stem.casefold()] = stem, 2
    return stems
