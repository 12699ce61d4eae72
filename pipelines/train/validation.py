"""Score the output network on a dataset, through the same `Detector` as `east evaluate`."""

from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from east_core import Detector
from east_core.datasets.preview import OUTLINE_COLOR, TEXT_COLOR
from east_core.devices import Device
from east_core.errors import FileError
from east_core.evaluation import MatchCounts, score_detector
from east_core.imaging.decoding import decode_image
from east_core.imaging.drawing import draw_quads
from east_core.model.config import ModelConfig
from east_core.model.weights import save_model
from pipelines.dataset import Dataset
from pipelines.train.metrics import NonRetryableError, all_gather_values
from pipelines.train.trainer import Trainer


def run_validation(trainer: Trainer, config: ModelConfig, dataset: Dataset) -> MatchCounts:
    """Return the match counts of the output network over all of `dataset`.

    This is a collective operation: each rank scores a subset of the images, and all ranks receive the total.

    Raises:
        NonRetryableError: An image cannot be decoded.
    """
    trainer.broadcast_ema_buffers()
    with TemporaryDirectory() as directory:
        save_model(trainer.build_output_network(), config, Path(directory))
        device: Device = "gpu" if trainer.device.type == "cuda" else "cpu"
        detector = Detector(directory, engine="torch", device=device, threads=torch.get_num_threads())
        # cuDNN autotuning runs once per input shape, which is too slow for images of arbitrary sizes.
        with torch.backends.cudnn.flags(enabled=True, benchmark=False):
            samples = islice(dataset, trainer.rank, None, trainer.world_size)
            try:
                local_result: MatchCounts | FileError = score_detector(
                    detector, samples, trainer.recipe.validation.protocol
                )
            except FileError as error:
                local_result = error
    total = MatchCounts()
    for result in all_gather_values(local_result):
        if isinstance(result, FileError):
            raise NonRetryableError(f"--val {dataset.location}: {result}; prepare that dataset again without the image")
        total += result
    return total


def draw_validation_example(model_directory: str, dataset: Dataset) -> np.ndarray:
    """Return the dataset's first image as RGB, with the ground truth in yellow and the predictions in green."""
    sample = dataset.get_sample(0)
    pixels = decode_image(sample.image)
    [page] = Detector(model_directory, engine="torch", device="cpu").detect(pixels)
    return draw_quads(draw_quads(pixels, sample.quads, OUTLINE_COLOR), page.quads, TEXT_COLOR)
