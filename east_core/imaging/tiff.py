"""TIFF pages. Pillow decodes the sample layouts that it knows; tifffile decodes the rest, such as 12-bit color."""

import io
import itertools
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from east_core.errors import ErrorCode, FileError
from east_core.imaging.color import convert_to_rgb, normalize_range
from east_core.imaging.document import DecodedPage, Document, ImageHeader
from east_core.imaging.limits import Limits
from east_core.imaging.raster import (
    StoredImage,
    apply_exif_transform,
    get_declared_dpi,
    get_exif_orientation,
    translate_decoder_errors,
)

if TYPE_CHECKING:
    import tifffile

_THUMBNAIL_OR_MASK_BITS = 0b101  # of the NewSubfileType tag
_COLOR_MODES = {"MINISBLACK": "L", "MINISWHITE": "L", "PALETTE": "P", "RGB": "RGB", "SEPARATED": "CMYK"}
_MAX_SAMPLES_PER_PIXEL = 5  # CMYK and alpha


class TiffDocument(Document):
    """A TIFF that stays open, because locating a page requires traversing all earlier pages."""

    def __init__(self, data: bytes, limits: Limits) -> None:
        self._data, self._limits, self._lock = data, limits, threading.Lock()
        self._image: _UnlimitedTiffFile | None = None
        with suppress(Exception):  # Pillow cannot open a file whose first frame has an unknown layout
            self._image = _UnlimitedTiffFile(io.BytesIO(data))
        self._frame_indices = []
        with translate_decoder_errors():
            for frame_index, subfile_type in enumerate(self._iter_subfile_types()):
                limits.check_pages(frame_index + 1)
                if frame_index == 0 or not subfile_type & _THUMBNAIL_OR_MASK_BITS:
                    self._frame_indices.append(frame_index)
            if not self._frame_indices:
                raise ValueError("it has no image directory")
        self.page_count, self.paged = len(self._frame_indices), len(self._frame_indices) > 1

    def __reduce__(self) -> tuple[Any, ...]:
        return TiffDocument, (self._data, self._limits)

    def read_header(self) -> ImageHeader:
        """Return the header of the first page. Raises FileError."""
        with self._lock, translate_decoder_errors():
            image = self._seek_with_pillow(0)
            return _read_pillow_header(image) if image else _read_tifffile_header(self._get_tifffile_page(0))

    def open_stored_image(self, page_index: int) -> StoredImage | None:
        """Return a page without converting it, or None if Pillow cannot decode it. Raises FileError."""
        with self._lock, translate_decoder_errors():
            if not (image := self._seek_with_pillow(self._frame_indices[page_index])):
                return None
            width, height, _ = _read_pillow_header(image)
            self._limits.check_pixels(width, height)
            return StoredImage(image.copy(), ImageHeader(width, height, 1))  # loading applies the orientation

    def decode_at_full_resolution(self, page_index: int) -> DecodedPage:
        frame_index = self._frame_indices[page_index]
        with self._lock, translate_decoder_errors():
            if image := self._seek_with_pillow(frame_index):
                width, height, _ = _read_pillow_header(image)
                self._limits.check_pixels(width, height)
                pixels = convert_to_rgb(image)  # Pillow applies a TIFF's orientation on load
            else:
                page = self._get_tifffile_page(frame_index)
                width, height, orientation = _read_tifffile_header(page)
                self._limits.check_pixels(width, height)
                pixels = apply_exif_transform(convert_to_rgb(_decode_with_tifffile(page)), orientation)
            dpi = get_declared_dpi(image) if image else 0
        return DecodedPage(pixels if pixels.shape[:2] == (height, width) else cv2.resize(pixels, (width, height)), dpi)

    @cached_property
    def _tifffile_pages(self) -> "tifffile.TiffPages":
        import tifffile  # few files need it, and importing it takes as long as detecting a photo

        return tifffile.TiffFile(io.BytesIO(self._data)).pages

    def _get_tifffile_page(self, frame_index: int) -> "tifffile.TiffPage":
        return self._tifffile_pages[frame_index].aspage()

    def _iter_subfile_types(self) -> Iterator[int]:
        """Yield the NewSubfileType tag of each frame."""
        if self._image is None:
            yield from (page.aspage().subfiletype for page in self._tifffile_pages)
            return
        for frame_index in itertools.count():
            try:
                self._image.seek(frame_index)
                subfile_type = self._image.tag_v2.get(ExifTags.Base.NewSubfileType, 0)
            except EOFError:
                return
            except Exception:  # an unreadable frame counts as a page, and `decode` reports its error
                subfile_type = 0
            yield subfile_type

    def _seek_with_pillow(self, frame_index: int) -> Image.Image | None:
        """Return Pillow's image at `frame_index`, or None if Pillow cannot interpret that frame's tags."""
        if self._image is None:
            return None
        try:
            if self._image.tell() == frame_index != 0:
                self._image.seek(0)  # after a failed seek, Pillow reports the target frame as current
            self._image.seek(frame_index)
        except Exception:
            return None
        return self._image


class _UnlimitedTiffFile(TiffImagePlugin.TiffImageFile):
    """Allocates each frame's buffer itself, because the base class checks `Image.MAX_IMAGE_PIXELS` when it does."""

    def load_prepare(self) -> None:
        stored_size = self.tag_v2[ExifTags.Base.ImageWidth], self.tag_v2[ExifTags.Base.ImageLength]
        self.im = Image.new(self.mode, stored_size, None).im
        super().load_prepare()


def _read_pillow_header(image: Image.Image) -> ImageHeader:
    tags = image.getexif()
    x_resolution, y_resolution = (tags.get(tag, 0) for tag in (ExifTags.Base.XResolution, ExifTags.Base.YResolution))
    return _make_header(image.size, (float(x_resolution), float(y_resolution)), get_exif_orientation(image))


def _read_tifffile_header(page: "tifffile.TiffPage") -> ImageHeader:
    orientation = int(page.tags.valueof(ExifTags.Base.Orientation, 1))
    size = (page.imagelength, page.imagewidth) if orientation > 4 else (page.imagewidth, page.imagelength)
    return _make_header(size, page.resolution, orientation)


def _make_header(oriented_size: tuple[int, int], resolution: tuple[float, float], orientation: int) -> ImageHeader:
    """Return the size in square pixels. Fax pixels have an aspect ratio of up to 4, which viewers correct."""
    (width, height), (x_resolution, y_resolution) = oriented_size, resolution[:: -1 if orientation > 4 else 1]
    aspect = x_resolution / y_resolution if x_resolution > 0 and y_resolution > 0 else 1
    if not 1.1 < max(aspect, 1 / aspect) < 4.5:
        aspect = 1
    return ImageHeader(round(width * max(1, 1 / aspect)), round(height * max(1, aspect)), orientation)


def _decode_with_tifffile(page: "tifffile.TiffPage") -> Image.Image:
    """Return the page as an 8-bit image. Raises FileError if tifffile cannot decode its layout either."""
    import tifffile

    photometric = getattr(page.photometric, "name", page.photometric)
    if photometric == "YCBCR" and page.compression == tifffile.COMPRESSION.JPEG:
        photometric = "RGB"  # the JPEG decoder converts it
    if not (page.imagewidth and page.imagelength and page.dataoffsets):
        raise ValueError("its size or its data offsets are missing")
    try:
        tifffile.TIFF.DECOMPRESSORS[page.compression]
        if photometric not in _COLOR_MODES or page.dtype is None or page.dtype.kind == "c" or page.imagedepth > 1:
            raise NotImplementedError(f"photometric interpretation {photometric} with samples of type {page.dtype}")
        if page.samplesperpixel > _MAX_SAMPLES_PER_PIXEL:
            raise NotImplementedError(f"{page.samplesperpixel} samples per pixel")
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (planes, height, width, samples per plane)
    except (KeyError, NotImplementedError, ImportError) as error:
        message = f"the TIFF has an unsupported encoding ({error.args[0]}): convert it to an 8-bit TIFF or PNG"
        raise FileError(ErrorCode.UNSUPPORTED_FORMAT, message) from error
    samples = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)
    mode = _COLOR_MODES[photometric]
    if mode == "P":
        return Image.fromarray((np.asarray(page.colormap).T >> 8).astype(np.uint8)[samples[..., 0]])
    channels = normalize_range(samples[..., : len(mode)])
    if photometric == "MINISWHITE":
        np.invert(channels, out=channels)
    if mode != "CMYK" and any(page.extrasamples[:1]):  # 0 marks an extra sample that is not alpha
        mode, channels = f"{mode}A", np.dstack([channels, normalize_range(samples[..., len(mode), None])])
    return Image.frombuffer(mode, channels.shape[1::-1], np.ascontiguousarray(channels), "raw", mode, 0, 1)
