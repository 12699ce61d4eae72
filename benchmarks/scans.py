"""Real scans beside RapidOCR's detector: time at 300 dpi, invented specks, and the lines that get a box.

EAST_SCANS names a directory of PDFs that the model was not trained on. The first page of each is used.
"""

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely
from PIL import Image

from benchmarks.api import DEFAULTS, create_rapidocr
from benchmarks.harness import Comparison, time_call
from east_core import Detector
from east_core.geometry.polygons import compute_short_sides
from east_core.imaging.decoding import open_document
from tests.support.pages import encode_pil_image

DPI = 300
MAX_SPECK_HEIGHT_PX = 10  # in the coordinates of the result rows


def run(work_directory: Path) -> Iterator[Comparison]:
    if not (files := sorted(Path(os.environ.get("EAST_SCANS", work_directory)).glob("*.pdf"))):
        raise SystemExit("set EAST_SCANS to a directory of scanned PDFs, as docs/benchmarks.md describes")
    detector, detect_lines = Detector(), create_rapidocr(DEFAULTS)
    detector.warm_up()
    detect_lines(encode_pil_image(Image.new("L", (2000, 1500)), "JPEG"))
    totals = Counter()
    for file in files:
        pixels = open_document(file.read_bytes(), DPI).decode(0)
        image, lines = encode_pil_image(Image.fromarray(pixels), "JPEG", quality=90), []
        totals["east_s"] += time_call(lambda: detector.detect(image))  # noqa: B023
        totals["peer_s"] += time_call(lambda: lines.extend(detect_lines(image)))  # noqa: B023
        page = next(detector.pages(file))
        totals.update(count_disagreements(page.quads, lines[0] * page.width / pixels.shape[1]))
    note = (
        f"{totals['specks']} of {totals['boxes']:,} boxes are specks; "
        f"{totals['lines_with_box']:,} of {totals['lines']:,} lines have a box"
    )
    east_ms, peer_ms = (1000 * totals[name] / len(files) for name in ("east_s", "peer_s"))
    yield Comparison(f"{len(files)} scans at {DPI} dpi", east_ms, peer_ms, DEFAULTS, "ms", note=note)


def count_disagreements(quads: np.ndarray, lines: np.ndarray) -> dict[str, int]:
    """Count the small boxes among `quads` that touch none of the peer's `lines`, and the lines that a box touches."""
    boxes, line_boxes = (shapely.convex_hull(shapely.polygons(item.astype(float))) for item in (quads, lines))
    box_indices, line_indices = shapely.STRtree(line_boxes).query(boxes, "intersects")
    is_speck = compute_short_sides(quads.astype(float)) < MAX_SPECK_HEIGHT_PX
    is_speck[box_indices] = False
    return {
        "boxes": len(quads),
        "specks": is_speck.sum(),
        "lines": len(lines),
        "lines_with_box": len(set(line_indices)),
    }
