"""Writes labeled images as `east prepare --format icdar` reads them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

IGNORED_TEXT = "###"


def write_labeled_image(
    directory: Path, name: str, image: Image.Image, quads: np.ndarray, texts: Sequence[str]
) -> None:
    """Write `image` as a JPEG, and its (N, 4, 2) `quads` with their texts."""
    directory.mkdir(parents=True, exist_ok=True)
    image.save(directory / f"{name}.jpg", quality=75, optimize=True)
    lines = [
        ",".join(f"{value:.1f}" for value in quad.flat) + ',"' + text.replace('"', "") + '"\n'
        for quad, text in zip(quads, texts, strict=True)
    ]
    (directory / f"gt_{name}.txt").write_text("".join(lines), encoding="utf-8")
