"""The outputs of `--draw` and `--crops`. Their directories may hold other files, so each image carries a marker."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from east_core import Page
from east_core.datasets.preannotations import IMAGE_DIRECTORY
from east_core.detection.crop_budget import CropBudget
from east_core.errors import FileError
from east_core.imaging.markers import encode_marked_image
from pipelines.detect.inputs import InputFile
from pipelines.detect.preannotation_writer import IMAGE_MARKER_KIND
from pipelines.file_names import shorten_name
from pipelines.storage import Location
from pipelines.storage.output_formats import read_image_kind
from pipelines.storage.outputs import check_output_directory, check_output_files

_CROP_NAME = re.compile(r"\d+-\d{4,}\.png")
_MAX_SUFFIX_BYTES = len(".99999.png")


class ImageWriter:
    """Saves drawings and crops as PNG files. A directory of None disables that output."""

    def __init__(self, drawing_directory: Path | None = None, crop_directory: Path | None = None) -> None:
        self._drawing_directory = Location.parse(drawing_directory).resolve() if drawing_directory else None
        self._crop_directory = Location.parse(crop_directory).resolve() if crop_directory else None
        self._earlier_images: dict[Path, list[Location]] = defaultdict(list)
        self._drawing_stems: set[Path] = set()

    def is_generated(self, file: Location) -> bool:
        """Return whether `file` is a drawing, a pre-annotation's image, or a crop in this run's crop directory."""
        try:
            if file.parent.name != IMAGE_DIRECTORY and not file.name.endswith(".png"):
                return False
            kind = read_image_kind(file)
            return kind in ("drawing", IMAGE_MARKER_KIND) or (kind == "crop" and _is_within(file, self._crop_directory))
        except FileError:
            return False  # reading it gives an error row

    def check_outputs(self, files: list[InputFile]) -> None:
        """Find the earlier images of `files`. Raises EastError if writing would replace an input or a user's file."""
        names = {file.relative_path for file in files if not file.error}
        self._drawing_stems = set(map(_get_drawing_stem, names))
        for directory, find_images, is_own in (
            (self._drawing_directory, _find_drawings, _is_drawing),
            (self._crop_directory, _find_crops, _is_crop),
        ):
            if directory:
                check_output_directory(directory)
                images = list(find_images(directory, names))
                check_output_files(
                    (image for _, image in images), is_own, (Location.parse(file.path) for file in files)
                )
                for name, image in images:
                    self._earlier_images[name].append(image)

    def delete_earlier_images(self, name: Path) -> None:
        """Delete what `check_outputs` found for the input `name`, which may now have fewer pages or detections."""
        for image in self._earlier_images.pop(name, []):
            image.delete()

    def save_images(self, page: Page, name: Path, budget: CropBudget) -> None:
        """Write the drawing and the crops of `page`, under the input's relative path `name`.

        Raises:
            FileError: The crops exceed `budget`. Nothing is written.
        """
        if self._crop_directory:
            for index, crop in enumerate(page.iter_crops(budget=budget)):
                _write_image(self._crop_directory / f"{name}/{page.number}-{index:04}.png", crop, "crop")
        if self._drawing_directory:
            stem = _get_drawing_stem(name)
            # Without a page number, the drawing of scan.pdf.1 would have the name of page 1 of scan.pdf.
            is_ambiguous = stem.suffix[1:].isdecimal() and stem.with_suffix("") in self._drawing_stems
            page_suffix = f".{page.number}" if page.document.page_count > 1 or is_ambiguous else ""
            _write_image(self._drawing_directory / f"{stem}{page_suffix}.png", page.draw(), "drawing")


def _write_image(file: Location, pixels: np.ndarray, kind: str) -> None:
    """Write without `Location.write_bytes`, whose fsync would take longer than making a crop."""
    Path(file.parent.path).mkdir(parents=True, exist_ok=True)
    Path(file.path).write_bytes(encode_marked_image(pixels, kind))


def _get_drawing_stem(name: Path) -> Path:
    return name.parent / shorten_name(name.name, _MAX_SUFFIX_BYTES)


def _find_drawings(directory: Location, names: set[Path]) -> Iterable[tuple[Path, Location]]:
    """Yield each existing file that has the name of a drawing of one of the inputs `names`, with that input."""
    names_by_stem = {_get_drawing_stem(name): name for name in names}
    for parent in {name.parent for name in names}:
        for file_name in _list_output_directory(directory / str(parent)):
            if match := re.fullmatch(r"((.+?)(?:\.\d+)?)\.png", file_name, re.DOTALL):
                whole_stem, stem_without_page = match.groups()
                if name := names_by_stem.get(parent / stem_without_page) or names_by_stem.get(parent / whole_stem):
                    yield name, directory / str(parent / file_name)


def _find_crops(directory: Location, names: set[Path]) -> Iterable[tuple[Path, Location]]:
    """Yield each existing file that has the name of a crop of one of the inputs `names`, with that input."""
    for name in names:
        for file_name in filter(_CROP_NAME.fullmatch, _list_output_directory(directory / str(name))):
            yield name, directory / f"{name}/{file_name}"


def _list_output_directory(directory: Location) -> list[str]:
    check_output_directory(directory)
    return os.listdir(directory.path) if directory.exists() else []  # noqa: PTH208


def _is_within(file: Location, directory: Location | None) -> bool:
    return directory is not None and Path(file.resolve().path).is_relative_to(directory.path)


def _is_crop(file: Location) -> bool:
    return read_image_kind(file) == "crop"


def _is_drawing(file: Location) -> bool:
    return read_image_kind(file) == "drawing"
