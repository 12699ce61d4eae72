"""Decoding of file bytes to RGB pages, as a viewer shows them. The content determines the format, not the name."""

from pathlib import PurePosixPath

import numpy as np

from east_core.errors import ErrorCode, FileError
from east_core.imaging.document import ArrayDocument, Document, ImageHeader
from east_core.imaging.limits import Limits
from east_core.imaging.raster import RasterImage, read_raster_header
from east_core.imaging.signatures import SIGNATURE_BYTES, identify_format
from east_core.imaging.tiff import TiffDocument

__all__ = [
    "SIGNATURE_BYTES",
    "SUFFIXES",
    "ArrayDocument",
    "Document",
    "ImageHeader",
    "decode_image",
    "has_image_signature",
    "has_image_suffix",
    "open_document",
    "read_header",
]

SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .webp .avif .heic .heif .hif .bmp .gif .jp2 .j2k .jpf .jpx .tif .tiff .pdf".split()  # noqa: SIM905
)


def has_image_suffix(name: str) -> bool:
    """Return whether `name` has a supported suffix and is not a macOS metadata file such as `._photo.jpg`."""
    path = PurePosixPath(name)
    return path.suffix.lower() in SUFFIXES and not path.name.startswith("._")


def has_image_signature(prefix: bytes) -> bool:
    """Return whether `prefix`, the first SIGNATURE_BYTES of a file, identifies a format that `open_document` reads."""
    return identify_format(prefix) is not None


def open_document(data: bytes, dpi: float | None = None, limits: Limits = Limits()) -> Document:
    """Identify a file's format and count its pages, without decoding any.

    Args:
        data: The content of the file.
        dpi: The resolution of PDF pages. None selects that of the image for a scan, and 200 for other pages.
        limits: Bytes and pages are checked here, pixels in `Document.decode`.

    Raises:
        FileError: The file is empty, unsupported, corrupt, encrypted or over `limits`.
    """
    limits.check_bytes(len(data))
    if not data:
        raise FileError(ErrorCode.EMPTY, "the file is empty")
    match identify_format(data):
        case None:
            message = "the file is not a JPEG, PNG, WebP, AVIF, HEIC, BMP, GIF, JPEG 2000, TIFF or PDF"
            raise FileError(ErrorCode.UNSUPPORTED_FORMAT, message)
        case "PDF":
            from east_core.imaging.pdf import PdfDocument  # importing PDFium takes as long as detecting a photo

            return PdfDocument(data, dpi, limits)
        case "TIFF":
            return TiffDocument(data, limits)
        case _:
            return RasterImage(data, limits)


def read_header(data: bytes) -> ImageHeader:
    """Read the header of the first page of a raster file, without decoding its pixels. Raises FileError."""
    return TiffDocument(data, Limits()).read_header() if identify_format(data) == "TIFF" else read_raster_header(data)


def decode_image(data: bytes) -> np.ndarray:
    """Return the first page of a file as uint8 RGB of shape (height, width, 3). Raises FileError."""
    return open_document(data).decode(0)
