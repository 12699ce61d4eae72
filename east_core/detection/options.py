"""Detection options, shared by the Python arguments, the CLI flags, the HTTP parameters and the Serve config."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from east_core.settings import Settings

_MIN_SCALE, _MAX_SCALE, _MAX_SCALE_COUNT = 0.01, 8, 8


def _parse_scale(value: Any) -> object:
    """Convert "auto", a number, a sequence or a comma-separated string to "auto" or a tuple of factors."""
    if isinstance(value, str) and value.strip().lower() == "auto":
        return "auto"
    parts: Any = value.split(",") if isinstance(value, str) else value if isinstance(value, list | tuple) else [value]
    try:
        scales = tuple(map(float, parts))
    except (TypeError, ValueError, OverflowError):
        scales = ()
    if not (0 < len(scales) <= _MAX_SCALE_COUNT and all(_MIN_SCALE <= scale <= _MAX_SCALE for scale in scales)):
        raise ValueError(
            f"expected auto, or up to {_MAX_SCALE_COUNT} factors from {_MIN_SCALE} to {_MAX_SCALE} such as 1,1.5"
        )
    return scales


def _parse_orientation(value: Any) -> object:
    """Convert the text of a flag or an HTTP parameter to "auto" or an integer."""
    text = str(value).strip().lower()
    if text not in ("auto", "0", "90", "180", "270"):
        raise ValueError("expected auto, 0, 90, 180 or 270")
    return text if text == "auto" else int(text)


Orientation = Annotated[Literal["auto", 0, 90, 180, 270], BeforeValidator(_parse_orientation)]
Scale = Annotated[Literal["auto"] | tuple[float, ...], BeforeValidator(_parse_scale, json_schema_input_type=str)]


class Options(Settings):
    """Options for detection and its output."""

    threshold: float | None = Field(None, ge=0, le=1)
    """Minimum score of a returned box. Default: the model's."""
    cell_threshold: float | None = Field(None, ge=0.05, lt=1)
    """Score above which a cell of the score map is text. Default: the model's."""
    scale: Scale = "auto"
    """'auto', or the factors to resize each page by, such as 1.5 or 0.5,1,2."""
    merge: Literal["voting", "paper"] = "voting"
    """Method for merging the cells of a word into one box."""
    orientation: Orientation = "auto"
    """How far clockwise the text of each page is rotated, in degrees. 'auto' classifies each page."""
    lines: bool = False
    """Return one box per line instead of one per word."""
    dpi: float | None = Field(None, ge=10, le=1200)
    """The resolution at which PDF pages are rendered. Default: that of the image for a scan, otherwise 200."""
    pdf_text: bool = True
    """With a recognizer, take a box's text from the PDF where the page shows that text, instead of recognizing it."""
    crops: bool = False
    """Add each box's rectified image to the results, as a PNG."""
    crop_height: int | None = Field(None, ge=4, le=512)
    """Height of crops in pixels. Default: the native height of each box."""
    crop_margin: float = Field(0.1, ge=0, le=1)
    """The margin around a crop, as a fraction of the text height."""
