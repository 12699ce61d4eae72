"""The document formats, and the function that builds any of them. A format's libraries are imported on first use."""

import os
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path

from east_core.detection.rows import Row
from east_core.errors import EastError, ErrorCode, FileError
from east_core.imaging.limits import Limits


class DocumentFormat(StrEnum):
    """What `build_document` can write."""

    PDF = "pdf"
    TEXT = "text"
    HOCR = "hocr"
    ALTO = "alto"

    @property
    def needs_text(self) -> bool:
        """Whether the format is useless with boxes alone."""
        return self in (DocumentFormat.PDF, DocumentFormat.TEXT)


def build_document(
    rows: Iterable[Row],
    to: str,
    source: str | os.PathLike[str] | bytes | None = None,
    *,
    upright: bool = False,
    limits: Limits = Limits(),
) -> bytes:
    """Return the result rows of one file as a document. A page with an error row is included, without text.

        rows = Detector(recognizer="tesseract").rows("scan.tif")
        Path("scan.pdf").write_bytes(build_document(rows, "pdf", "scan.tif"))

    Args:
        rows: One row for each page, in order.
        to: "pdf", "text", "hocr" or "alto". All but the first are UTF-8.
        source: For "pdf": the path or the contents of the file that the rows describe.
        upright: For "pdf": set each page's rotation so that its text is displayed upright.
        limits: For "pdf": the limits on `source`.

    Raises:
        FileError: No page has a result, or `source` is signed, encrypted, corrupt or not the file of the rows.
        EastError: An argument is invalid, or the format needs text and the rows were made without a recognizer.
    """
    rows = list(rows)
    if to not in list(DocumentFormat):
        raise EastError(f"to: expected one of {', '.join(DocumentFormat)}, found {to!r}")
    check_rows(rows, DocumentFormat(to))
    if to == DocumentFormat.TEXT:
        return "\f".join(f"{row.get('text') or ''}\n" for row in rows).encode(errors="replace")
    if to == DocumentFormat.PDF:
        from east_core.formats.pdf import build_searchable_pdf

        if source is None:
            raise EastError("a searchable PDF needs `source`, the file that the rows describe")
        data = source if isinstance(source, bytes) else Path(source).read_bytes()
        return build_searchable_pdf(rows, data, upright, limits)
    from east_core.formats.markup import build_alto, build_hocr

    return build_hocr(rows) if to == DocumentFormat.HOCR else build_alto(rows)


def check_rows(rows: list[Row], document_format: DocumentFormat) -> None:
    """Raise the errors of `build_document` that depend only on `rows`."""
    if len({(row["uri"], row["member"]) for row in rows}) != 1:
        raise EastError("a document needs the rows of exactly one file")
    if all(row["error"] for row in rows):
        code = next((code for code in ErrorCode if code == rows[0]["error_code"]), ErrorCode.UNREADABLE)
        raise FileError(code, str(rows[0]["error"]))
    if document_format.needs_text and all(row.get("text") is None for row in rows):
        raise EastError(
            "the rows have boxes but no text; detect again with a recognizer, such as --recognizer tesseract"
        )
