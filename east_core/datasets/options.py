"""The settings for reading annotations."""

from typing import Literal

from pydantic import Field

from east_core.settings import Settings

FormatName = Literal[
    "icdar",
    "coco-text",
    "td500",
    "paddleocr",
    "mmocr",
    "coco",
    "doctr",
    "labelme",
    "cvat",
    "label-studio",
    "funsd",
    "east",
]


class ReadOptions(Settings):
    """Which labels to read, and how to interpret them."""

    split: str | None = None
    """Read only these splits, such as train or train,val. They come from the labels, or from directory names."""
    category: str | None = None
    """Read only the boxes of these categories, such as text or printed,handwritten."""
    exif: Literal["shown", "stored"] | None = None
    """Whether labels refer to an EXIF-rotated photo as shown or as stored. Default: stored for td500, else shown."""
    polygons: bool = False
    """coco-text: read v2's polygons instead of the axis-aligned boxes."""
    sure_score: float = Field(0.8, ge=0, le=1)
    """east: boxes with a lower score are marked as ignored."""
    skip_bad_images: bool = False
    """Skip labels whose image is missing, corrupt or of another size, instead of failing."""
