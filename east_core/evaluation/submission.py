"""The submission format of the ICDAR competitions: a zip archive with one `res_NAME.txt` for each image."""

import io
import zipfile
from collections.abc import Iterable
from pathlib import PurePosixPath

import numpy as np
import shapely
from numpy.typing import ArrayLike

from east_core.errors import EastError


def encode_submission(results: Iterable[tuple[str, ArrayLike]]) -> bytes:
    """Return the zip archive for (image name, clockwise (N, 4, 2) quads) pairs.

    Raises:
        EastError: two images have the same file stem.
    """
    buffer = io.BytesIO()
    images_by_name: dict[str, str] = {}
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for image, quads in results:
            name = f"res_{PurePosixPath(image).stem}.txt"
            if name in images_by_name:
                raise EastError(
                    f"{images_by_name[name]} and {image} would both be {name}; "
                    "a submission requires single-page images with unique names"
                )
            images_by_name[name] = image
            archive.writestr(name, _format_quads(quads))
    return buffer.getvalue()


def _format_quads(quads: ArrayLike) -> str:
    points = np.rint(np.reshape(quads, (-1, 4, 2))).astype(int)
    # The scorer rejects a whole submission for one counterclockwise quad, which rounding a thin quad can produce.
    # The y axis points down, so clockwise on screen is counterclockwise for shapely.
    points = points[shapely.is_ccw(shapely.linearrings(points))]
    return "".join(",".join(map(str, quad.ravel())) + "\r\n" for quad in points)
