"""Rotates a dataset's first images by 90 and 270 degrees. Usage: python -m training_data.sideways DATASET OUTPUT"""

from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import typer

from east_core.datasets.sample import Sample
from east_core.geometry.quads import rotate_points
from east_core.imaging.decoding import decode_image
from east_core.imaging.drawing import encode_image
from pipelines.dataset import Dataset, write_dataset


def rotate_sample(sample: Sample, quarter_turns: int) -> Sample:
    image = encode_image(np.ascontiguousarray(np.rot90(decode_image(sample.image), -quarter_turns)), ".jpg")
    center = np.array([sample.width, sample.height]) / 2
    quads = rotate_points(sample.quads - center, quarter_turns * np.pi / 2) + center[::-1]
    return replace(sample, image=image, width=sample.height, height=sample.width, quads=quads.astype(np.float32))


def rotate_dataset(dataset: Path, output: Path, count: int = 500) -> None:
    samples = islice(Dataset.open(dataset), count)
    write_dataset([rotate_sample(sample, 1 + 2 * (index // 20 % 2)) for index, sample in enumerate(samples)], output)


if __name__ == "__main__":
    typer.run(rotate_dataset)
