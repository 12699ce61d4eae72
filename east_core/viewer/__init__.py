"""What the HTML reports share: one self-contained page whose figures draw boxes over images and can be enlarged.

A report's template extends `base.html`, and builds its figures with the macros of `figures.html`.
"""

import base64
from typing import Any

import cv2
import jinja2
import numpy as np
from numpy.typing import ArrayLike


def render_template(package: str, name: str, **variables: Any) -> str:
    """Return the template `name`, a file of `package`, rendered with `variables`. All values are HTML-escaped."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(package, ""), jinja2.PackageLoader(__name__, "")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_count"] = format_count
    return environment.get_template(name).render(variables)


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Return "1 page" or "1,200 pages"."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def format_points(quad: ArrayLike) -> str:
    """Return a (4, 2) quad as the `points` attribute of an SVG polygon."""
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in np.asarray(quad, float).tolist())


def encode_thumbnail(pixels: np.ndarray, max_side_px: int) -> str:
    """Return the (H, W, 3) RGB `pixels` as a JPEG data URL, downscaled if a side exceeds `max_side_px`."""
    downscale = max(1, max(pixels.shape) / max_side_px)
    size = [max(1, round(side / downscale)) for side in pixels.shape[1::-1]]
    thumbnail = cv2.cvtColor(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR)
    jpeg = cv2.imencode(".jpg", thumbnail, (cv2.IMWRITE_JPEG_QUALITY, 80))[1]
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"
