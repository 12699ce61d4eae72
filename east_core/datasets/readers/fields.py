"""Pydantic types shared by the JSON and XML readers, so that errors name the path of the invalid field."""

from collections.abc import Iterable
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, FiniteFloat, ValidationError

from east_core.datasets.annotations import ILLEGIBLE_TEXT, LabelFile

IGNORE_ATTRIBUTES = {"ignore", "ignored", "difficult", "illegible"}
TEXT_ATTRIBUTES = ("text", "transcription")
# These get an empty outline, so that `repair_boxes` drops and reports them.
ZERO_AREA_SHAPES = ("point", "points", "line", "linestrip", "polyline", "skeleton")
UNSUPPORTED_SHAPE_MESSAGE = "unsupported shape {!r}; draw a rectangle or a polygon"


class LabelRecord(BaseModel):
    """Base class of the label schemas. String fields accept numbers, since ids and transcriptions occur as both."""

    model_config = ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True, defer_build=True)


class ImageRecord(LabelRecord):
    """A record that may state its image's size in pixels."""

    width: int | None = None
    height: int | None = None

    @property
    def size(self) -> tuple[int, int] | None:
        """(width, height), or None if either is missing or zero."""
        return (self.width, self.height) if self.width and self.height else None


def _flatten_points(points: Any) -> Any:
    if isinstance(points, list) and all(isinstance(point, list) and len(point) == 2 for point in points):
        return [value for point in points for value in point]
    return points


def _check_even_length(values: list[float]) -> list[float]:
    if len(values) % 2:
        raise ValueError(f"expected pairs of x and y, found {len(values)} numbers")
    return values


Outline = Annotated[list[FiniteFloat], BeforeValidator(_flatten_points), AfterValidator(_check_even_length)]
"""Accepts [[x, y], ...] or [x, y, ...], and is always flat after validation."""
Bounds = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
NullableText = Annotated[str, BeforeValidator(lambda text: "" if text is None else text)]

SchemaT = TypeVar("SchemaT", bound=BaseModel)


def parse_record(
    schema: type[SchemaT], file: LabelFile, content: str | dict | None = None, source_location: str = ""
) -> SchemaT:
    """Validate a label file, or a part of it, against `schema`.

    Args:
        content: JSON text or a dict. Default: the whole file, as JSON.
        source_location: where `content` is in `file`, for the error message.

    Raises:
        EastError: with the file, the path of the first invalid field, and the cause.
    """
    try:
        if isinstance(content, dict):
            return schema.model_validate(content)
        return schema.model_validate_json(file.decode_text() if content is None else content)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        path = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in first["loc"]).lstrip(".")
        message = first["msg"].removeprefix("Value error, ")
        hint = "; check the format" if len(first["loc"]) < 2 else ""
        raise file.make_error(", ".join(filter(None, [source_location, path])), message + hint) from None


def is_marked_ignored(labels: Iterable[str], attributes: dict[str, Any]) -> bool:
    """Return whether one of `labels` is ### or one of `IGNORE_ATTRIBUTES` is true. Labeling tools have no such flag."""
    enabled = (name.lower() for name, value in attributes.items() if str(value).lower() in ("true", "1", "yes"))
    return ILLEGIBLE_TEXT in map(str.strip, labels) or not IGNORE_ATTRIBUTES.isdisjoint(enabled)


def get_transcription(attributes: dict[str, Any]) -> str:
    """Return the first non-empty attribute named in `TEXT_ATTRIBUTES`, or ""."""
    return next((str(value) for name, value in attributes.items() if name.lower() in TEXT_ATTRIBUTES and value), "")
