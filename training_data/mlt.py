"""Reduces the photos of ICDAR 2017 MLT. Usage: python -m training_data.mlt IMAGES LABELS OUTPUT

LABELS is a directory of gt_NAME.txt files, with the script before the text, or one JSON file in Upstage's UFO format.
"""

import json
from pathlib import Path

import numpy as np
import typer
from PIL import ExifTags, Image

from training_data.icdar_files import IGNORED_TEXT, write_labeled_image

MAX_SIDE_PX = 1280

Words = list[tuple[np.ndarray, str]]


def read_text_labels(file: Path) -> Words:
    rows = [line.split(",", 9) for line in file.read_text("utf-8-sig").splitlines() if line.strip()]
    return [(np.array(row[:8], float).reshape(4, 2), row[9]) for row in rows]


def read_ufo_labels(file: Path) -> dict[str, Words]:
    return {
        Path(name).stem: [
            (np.array(word["points"]), IGNORED_TEXT if word["illegibility"] else word["transcription"])
            for word in image["words"].values()
        ]
        for name, image in json.loads(file.read_bytes())["images"].items()
    }


def reduce_photos(images: Path, labels: Path, output: Path) -> None:
    if labels.is_dir():
        words_by_name = {file.stem.removeprefix("gt_"): read_text_labels(file) for file in labels.glob("gt_*.txt")}
    else:
        words_by_name = read_ufo_labels(labels)
    for file in sorted(images.glob("img_*")):
        image = Image.open(file)
        if image.getexif().get(ExifTags.Base.Orientation, 1) > 1:  # their labels use either frame
            continue
        words, original_size = words_by_name[file.stem], image.size
        image.thumbnail((MAX_SIDE_PX, MAX_SIDE_PX), Image.Resampling.BILINEAR, reducing_gap=1)
        quads = np.reshape([quad for quad, _ in words], (-1, 4, 2)) * np.divide(image.size, original_size)
        write_labeled_image(
            output, f"{images.name}_{file.stem}", image.convert("RGB"), quads, [text for _, text in words]
        )


if __name__ == "__main__":
    typer.run(reduce_photos)
