"""The media types of `/v1/detect`, and the choice among them by the `Accept` header."""

from python_multipart.multipart import parse_options_header

from east_core.formats.documents import DocumentFormat

JSON_TYPE, JSON_LINES_TYPE = "application/json", "application/x-ndjson"
DOCUMENT_FORMATS = {
    "application/pdf": DocumentFormat.PDF,
    "text/plain": DocumentFormat.TEXT,
    "text/vnd.hocr+html": DocumentFormat.HOCR,
    "application/alto+xml": DocumentFormat.ALTO,
}


def choose_media_type(accept: str) -> str:
    """Return the supported type that `accept` names with the highest weight, or JSON if it names none.

    Rows win a tie, because HTTP libraries send "application/json, text/plain, */*" by default.
    """
    weights = {}
    for entry in accept.lower().split(","):
        media_type, parameters = parse_options_header(entry.strip())
        try:
            weights[media_type.decode("latin-1")] = float(parameters.get(b"q", 1))
        except ValueError:
            continue
    named_types = [name for name in (JSON_LINES_TYPE, JSON_TYPE, *DOCUMENT_FORMATS) if weights.get(name, 0) > 0]
    return max(named_types, key=weights.__getitem__, default=JSON_TYPE)
