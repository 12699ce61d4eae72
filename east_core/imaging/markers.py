"""The marker that identifies an image as an output of east: its kind, in the EXIF Software tag."""

from collections.abc import Callable
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from east_core.imaging.drawing import encode_image
from east_core.imaging.signatures import SIGNATURE_BYTES, identify_format

_MARKER_PREFIX = "east-ray:"
# `Image.open` would reject a large drawing as a decompression bomb.
_IMAGE_CLASSES: dict[str, Callable[[BinaryIO], Image.Image]] = {
    "JPEG": JpegImagePlugin.JpegImageFile,
    "PNG": PngImagePlugin.PngImageFile,
    "WEBP": WebPImagePlugin.WebPImageFile,
}


def encode_marked_image(pixels: np.ndarray, kind: str, suffix: str = ".png") -> bytes:
    """Encode (H, W, 3) RGB `pixels` in the format of `suffix`, with the marker of `kind`."""
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = _MARKER_PREFIX + kind
    return encode_image(pixels, suffix, exif.tobytes().removeprefix(b"Exif\0\0"))


def read_marker(stream: BinaryIO) -> str | None:
    """Return the kind in the marker of the image in `stream`, or None, without decoding its pixels."""
    image_class = _IMAGE_CLASSES.get(identify_format(stream.read(SIGNATURE_BYTES)) or "")
    if image_class is None:
        return None
    stream.seek(0)
    exif = Image.Exif()
    exif.load(image_class(stream).info.get("exif", b""))
    software = str(exif.get(ExifTags.Base.Software))
    return software.removeprefix(_MARKER_PREFIX) if software.startswith(_MARKER_PREFIX) else None
