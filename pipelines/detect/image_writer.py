"""The outputs of `--draw` and `--crops`. Their directories may hold other files, so each image carries a marker."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from east_core import Page
from east_core.datasets.preannotations import IMAGE_DIRECTORY
from east_core.detection.crop_budget import CropBudget
from east_core.errors import FileError
from east_core.imaging.decoding import has_image_suffix
from pipelines.detect.inputs import InputFile
from pipelines.detect.preannotation_writer import IMAGE_MARKER_KIND
from pipelines.storage import Location
from pipelines.storage.output_formats import encode_marked_image
from pipelines.storage.outputs import check_output_directory, check_output_files, has_marker, read_head

_CROP_NAME = re.compile(r"\d+-\d{4,}\.png")
_OUTLINE_BGR = np.array([80, 200, 0])
_OUTLINE_TOLERANCE = 24  # outlines are antialiased


class ImageWriter:
    """Saves drawings and crops as PNG files. A directory of None disables that output."""

    def __init__(self, drawing_directory: Path | None = None, crop_directory: Path | None = None) -> None:
        self._drawing_directory = Location.parse(drawing_directory).resolve() if drawing_directory else None
        self._crop_directory = Location.parse(crop_directory).resolve() if crop_directory else None
        self._earlier_images: dict[Path, list[Location]] = defaultdict(list)

    def is_generated(self, file: Location) -> bool:
        """Return whether `file` is a drawing, a pre-annotation's image, or a crop in this run's crop directory."""
        try:
            if file.parent.name == IMAGE_DIRECTORY and has_marker(file, IMAGE_MARKER_KIND):
                return True
            if not file.name.endswith(".png"):
                return False
            if _is_within(file, self._crop_directory) and _is_crop(file):
                return True
            return _is_drawing(file) if _is_within(file, self._drawing_directory) else has_marker(file, "drawing")
        except FileError:
            return False  # reading it gives an error row

    def check_outputs(self, files: list[InputFile]) -> None:
        """Find the earlier images of `files`. Raises EastError if writing would replace an input or a user's file."""
        names = {file.relative_path for file in files if not file.error}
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
            page_suffix = f".{page.number}" if page.document.page_count > 1 else ""
            _write_image(self._drawing_directory / f"{name}{page_suffix}.png", page.draw(), "drawing")


def _write_image(file: Location, pixels: np.ndarray, kind: str) -> None:
    """Write without `Location.write_bytes`, whose fsync would take longer than making a crop."""
    Path(file.parent.path).mkdir(parents=True, exist_ok=True)
    Path(file.path).write_bytes(encode_marked_image(pixels, kind))


def _find_drawings(directory: Location, names: set[Path]) -> Iterable[tuple[Path, Location]]:
    """Yield each existing file that has the name of a drawing of one of the inputs `names`, with that input."""
    for parent in {name.parent for name in names}:
        for file_name in _list_output_directory(directory / str(parent)):
            if match := re.fullmatch(r"((.+?)(?:\.\d+)?)\.png", file_name, re.DOTALL):
                name = next((parent / stem for stem in match.groups() if parent / stem in names), None)
                if name:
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
    if has_marker(file, "crop"):
        return True
    # Version 0.1 wrote no marker.
    return bool(_CROP_NAME.fullmatch(file.name)) and has_image_suffix(file.parent.name) and _is_opencv_png(file)


def _is_drawing(file: Location) -> bool:
    if has_marker(file, "drawing"):
        return True
    # Version 0.1 wrote no marker. Its drawings are recognized by their name, encoder and outline color together.
    if not (has_image_suffix(re.sub(r"(\.\d+)?\.png$", "", file.name)) and _is_opencv_png(file)):
        return False
    pixels = cv2.imdecode(np.frombuffer(file.read_bytes(), np.uint8), cv2.IMREAD_COLOR)
    color_range = _OUTLINE_BGR - _OUTLINE_TOLERANCE, _OUTLINE_BGR + _OUTLINE_TOLERANCE
    return pixels is not None and bool(cv2.inRange(pixels, *color_range).any())


def _is_opencv_png(file: Location) -> bool:
    """Return whether `file` is an 8-bit RGB PNG without metadata at the fastest compression level."""
    head = read_head(file, 43)
    is_rgb_png = head.startswith(b"\x89PNG") and head[24:26] == b"\x08\x02"
    return len(head) == 43 and is_rgb_png and head[37:41] == b"IDAT" and head[42] >> 6 == 0
