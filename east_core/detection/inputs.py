"""The input types that the detector accepts."""

import io
import os
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image

from east_core.errors import EastError, ErrorCode, FileError
from east_core.imaging.decoding import ArrayDocument, Document, open_document
from east_core.imaging.limits import Limits
from east_core.imaging.raster import convert_to_oriented_rgb, get_declared_dpi

DetectorInput = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | np.ndarray | Image.Image

_READ_CHUNK_BYTES = 1 << 20


def open_input(source: DetectorInput, dpi: float | None, limits: Limits) -> Document:
    """Open a path, encoded bytes, a binary file, a uint8 array (gray, RGB or RGBA) or a PIL image as a document.

    Args:
        source: The input.
        dpi: The resolution of PDF pages. None selects that of the image for a scan, and 200 for other pages.
        limits: The size limits to enforce.

    Raises:
        FileError: `source` is unreadable or exceeds `limits`.
        EastError: An array has an unsupported dtype or shape.
        TypeError: `source` has an unsupported type.
    """
    if isinstance(source, str | os.PathLike):
        return open_document(_read_file(Path(source), limits), dpi, limits)
    if isinstance(source, bytes | bytearray | memoryview):
        return open_document(bytes(source), dpi, limits)
    if isinstance(source, np.ndarray):
        if source.dtype != np.uint8 or source.shape[2:] not in ((), (3,), (4,)) or source.ndim < 2 or not source.size:
            raise EastError(f"expected a uint8 array of shape (height, width, 3), found {source.dtype} {source.shape}")
        if source.shape[2:] == (3,):
            limits.check_pixels(source.shape[1], source.shape[0])
            return ArrayDocument(np.ascontiguousarray(source))
        source = Image.fromarray(source)
    if isinstance(source, Image.Image):
        limits.check_pixels(*source.size)
        return ArrayDocument(convert_to_oriented_rgb(source), get_declared_dpi(source))
    if isinstance(source, io.TextIOBase):
        raise EastError("the file is open in text mode; open it with mode 'rb'")
    if hasattr(source, "read"):
        return open_document(_read_stream(source, limits), dpi, limits)
    expected = "a path, encoded bytes, a binary file, an RGB array or a PIL image"
    raise TypeError(f"expected {expected}, found {type(source).__name__}")


def _read_stream(stream: IO[bytes], limits: Limits) -> bytes:
    """Read an open file, from its start if it is seekable, and stop as soon as it exceeds `limits`."""
    buffer = io.BytesIO()
    try:
        if hasattr(stream, "seekable") and stream.seekable():
            stream.seek(0)
        while chunk := stream.read(_READ_CHUNK_BYTES):
            buffer.write(chunk)
            limits.check_bytes(buffer.tell())
    except (OSError, ValueError) as error:  # ValueError: the file is closed
        raise FileError(ErrorCode.UNREADABLE, str(error)) from error
    return buffer.getvalue()


def _read_file(path: Path, limits: Limits) -> bytes:
    try:
        limits.check_bytes(path.stat().st_size)
        return path.read_bytes()
    except OSError as error:
        codes = {FileNotFoundError: ErrorCode.NOT_FOUND, PermissionError: ErrorCode.FORBIDDEN}
        raise FileError(codes.get(type(error), ErrorCode.UNREADABLE), error.strerror or str(error)) from error
