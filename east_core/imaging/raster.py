"""Decoding of single-page raster formats through Pillow."""

import io
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import cv2
import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile

from east_core.errors import ErrorCode, FileError
from east_core.imaging.color import convert_to_rgb
from east_core.imaging.document import DecodedPage, Document, ImageHeader
from east_core.imaging.limits import Limits
from east_core.imaging.signatures import identify_format

# `Image.open` enforces the global `Image.MAX_IMAGE_PIXELS`, which belongs to the host process. Instantiating a plugin
# class only parses the header, so `Limits` decides instead. Each plugin is imported on first use.
_PLUGIN_CLASSES = {
    "JPEG": "PIL.JpegImagePlugin:JpegImageFile",
    "PNG": "PIL.PngImagePlugin:PngImageFile",
    "GIF": "PIL.GifImagePlugin:GifImageFile",
    "WEBP": "PIL.WebPImagePlugin:WebPImageFile",
    "BMP": "PIL.BmpImagePlugin:BmpImageFile",
    "JPEG2000": "PIL.Jpeg2KImagePlugin:Jpeg2KImageFile",
    "AVIF": "PIL.AvifImagePlugin:AvifImageFile",
    "HEIF": "pi_heif:HeifImageFile",
}
_EXIF_TRANSFORMS: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    2: lambda pixels: cv2.flip(pixels, 1),
    3: lambda pixels: cv2.rotate(pixels, cv2.ROTATE_180),
    4: lambda pixels: cv2.flip(pixels, 0),
    5: cv2.transpose,
    6: lambda pixels: cv2.rotate(pixels, cv2.ROTATE_90_CLOCKWISE),
    7: lambda pixels: cv2.flip(cv2.transpose(pixels), -1),
    8: lambda pixels: cv2.rotate(pixels, cv2.ROTATE_90_COUNTERCLOCKWISE),
}


class StoredImage(NamedTuple):
    """A page in its file's own pixel mode, for embedding it in another file."""

    image: Image.Image
    header: ImageHeader
    """How `image` is displayed."""
    data: bytes = b""
    """The file, if `image` is all of it."""


def read_raster_header(data: bytes) -> ImageHeader:
    """Read the header of a single-page file without decoding its pixels. Raises FileError."""
    with translate_decoder_errors():
        image = _open_image(data)
        orientation = get_exif_orientation(image)
        width, height = image.size
        return ImageHeader(height, width, orientation) if orientation > 4 else ImageHeader(width, height, orientation)


def convert_to_oriented_rgb(image: Image.Image) -> np.ndarray:
    """Return `image` as uint8 RGB (height, width, 3) with its EXIF orientation applied. Raises FileError."""
    with translate_decoder_errors():
        pixels = convert_to_rgb(image)
        return apply_exif_transform(pixels, get_exif_orientation(image))  # loading orients a TIFF and clears its tag


class RasterImage(Document):
    """A single-page file. Additional frames, such as animation frames or a depth map, are ignored."""

    def __init__(self, data: bytes, limits: Limits) -> None:
        self._data, self._limits = data, limits

    def open_stored_image(self, page_index: int) -> StoredImage:
        """Return the image without converting it. Raises FileError."""
        with translate_decoder_errors():
            image = _open_image(self._data)
            self._limits.check_pixels(*image.size)
        return StoredImage(image, read_raster_header(self._data), self._data)

    def decode_at_full_resolution(self, page_index: int) -> DecodedPage:
        with translate_decoder_errors():
            image = _open_image(self._data)
            self._limits.check_pixels(*image.size)
            dpi = get_declared_dpi(image)
            if _is_complete_jpeg(image, self._data):
                with suppress(imagecodecs.Jpeg8Error):  # Pillow then reports the cause
                    # Faster than Pillow and OpenCV, which decode into a buffer of their own and copy it.
                    pixels = imagecodecs.jpeg8_decode(self._data, outcolorspace="RGB")
                    return DecodedPage(apply_exif_transform(pixels, get_exif_orientation(image)), dpi)
            pixels, orientation = convert_to_rgb(image), get_exif_orientation(image)
            image.close()  # before a rotation allocates another copy
            return DecodedPage(apply_exif_transform(pixels, orientation), dpi)


def _open_image(data: bytes) -> ImageFile.ImageFile:
    """Parse the header of a raster file. The caller must check the size before it loads the pixels."""
    return pkgutil.resolve_name(_PLUGIN_CLASSES[str(identify_format(data))])(io.BytesIO(data))


def _is_complete_jpeg(image: ImageFile.ImageFile, data: bytes) -> bool:
    """Return whether the just opened `image` is a gray or color JPEG with an end marker after its header.

    libjpeg fills the rest of a truncated image with gray, and reports no error.
    """
    if image.format != "JPEG" or image.mode == "CMYK" or image.fp is None:
        return False
    return data.rfind(b"\xff\xd9", image.fp.tell()) >= 0


def get_declared_dpi(image: Image.Image) -> float:
    """Return the higher of the two resolutions in the metadata of `image`, or 0 if there are none."""
    return float(max(image.info.get("dpi") or [0]))


def get_exif_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation of `image`, from 1 to 8; 1 if it is missing or invalid."""
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError):  # viewers ignore a corrupt EXIF block
        return 1
    return int(orientation) if orientation in _EXIF_TRANSFORMS else 1


def apply_exif_transform(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Return the stored `pixels` as displayed under the EXIF `orientation`."""
    return _EXIF_TRANSFORMS[orientation](pixels) if orientation in _EXIF_TRANSFORMS else pixels


@contextmanager
def translate_decoder_errors() -> Iterator[None]:
    """Convert the exceptions of image decoders to FileError."""
    try:
        yield
    except (FileError, MemoryError):
        raise
    except Image.DecompressionBombError as error:  # the WebP and GIF plugins check the global limit internally
        message = f"the image exceeds this process's PIL.Image.MAX_IMAGE_PIXELS: {error}"
        raise FileError(ErrorCode.TOO_MANY_PIXELS, message) from error
    except Exception as error:  # decoders raise many unrelated exception types on corrupt input
        raise FileError(ErrorCode.CORRUPT, f"the image is corrupt or truncated: {error}") from error
