"""Selects the photos without text. Usage: python -m training_data.backgrounds FILES... --output DIRECTORY"""

import multiprocessing
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image

from training_data.icdar_files import write_labeled_image
from training_data.model_labels import assign_labels, observe_first_page


def copy_if_without_text(file: Path, output: Path) -> None:
    pixels, observation = observe_first_page(file)
    if not assign_labels(observation)[1]:
        write_labeled_image(output, file.stem, Image.fromarray(pixels), np.empty((0, 4, 2)), [])


def select_backgrounds(files: list[Path], output: Annotated[Path, typer.Option()]) -> None:
    with multiprocessing.Pool() as pool:
        pool.map(partial(copy_if_without_text, output=output), files, chunksize=1)


if __name__ == "__main__":
    typer.run(select_backgrounds)
