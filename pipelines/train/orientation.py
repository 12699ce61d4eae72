"""`east train-orientation`: trains the orientation classifier in one process, and packages it with a detector."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch

from east_core.concurrency import map_with_prefetch
from east_core.datasets.orientation_patches import LabeledPatches, extract_labeled_patches
from east_core.datasets.sample import Sample
from east_core.devices import require_gpu
from east_core.errors import EastError
from east_core.model.directory import CONFIG_FILE, GRAPH_FILE, WEIGHTS_FILE, Model
from east_core.model.orientation import SCRIPTS, find_orientation_directory
from east_core.model.orientation_network import OrientationNetwork, load_orientation_network, save_orientation_network
from east_core.model.orientation_training import ClassifierAccuracy, PatchTensors, iter_training_steps, measure_accuracy
from pipelines.dataset import Dataset
from pipelines.progress import print_message, show_progress
from pipelines.storage import Location
from pipelines.storage.outputs import check_new_directory
from pipelines.tracking.model_resolution import resolve_model
from pipelines.train.orientation_config import OrientationTrainingConfig

MAX_PATCH_COUNT = 500_000  # 1.3 GB; all patches stay in memory
MAX_PATCHES_PER_IMAGE = 48
VALIDATION_FRACTION = 0.1  # of the images that have usable words
LOG_EVERY_STEPS = 50


class OrientationReport(NamedTuple):
    """The accuracy of the new classifier and of the model's previous one, on patches of held-out images."""

    patch_count: int
    trained: ClassifierAccuracy
    previous: ClassifierAccuracy

    def __str__(self) -> str:
        return (
            f"accuracy on {self.patch_count:,} held-out patches: "
            f"rotation {self.trained.rotation:.3f} (previously {self.previous.rotation:.3f}), "
            f"script {self.trained.script:.3f} (previously {self.previous.script:.3f})"
        )


def train_orientation(
    dataset_uris: Sequence[str], model: str, output_uri: str, config: OrientationTrainingConfig
) -> OrientationReport:
    """Train a classifier on the datasets, and write a model directory with it and the detector `model`.

    Raises:
        EastError: the output is not new or empty, fewer than two images have usable words, or training diverged.
    """
    output = Location.parse(output_uri)
    check_new_directory(output)
    detector, datasets = Model.open(resolve_model(model)), [Dataset.open(uri) for uri in dataset_uris]
    previous = load_orientation_network(find_orientation_directory(detector.path))
    if config.device == "gpu":
        require_gpu()
    training, validation = _load_patches(datasets, config.seed, "cuda" if config.device == "gpu" else "cpu")
    if missing := [script for index, script in enumerate(SCRIPTS) if not (training.scripts == index).any()]:
        print_message(
            f"No training words in these scripts, which the classifier will not report: {', '.join(missing)}."
        )

    torch.manual_seed(config.seed)
    network = OrientationNetwork()
    if config.fine_tune:
        network.load_state_dict(previous.state_dict())
    losses = iter_training_steps(network, training, config.steps, config.batch_size, config.get_learning_rate())
    with show_progress("Training", config.steps, "steps") as progress:
        for step, loss in enumerate(losses, 1):
            if step % LOG_EVERY_STEPS == 0 or step == config.steps:
                if not loss.isfinite():
                    raise EastError(f"the loss is {loss.item()} at step {step}; decrease --learning-rate")
                progress.update(note=f"loss {loss.item():.3f}")
            progress.advance()
    accuracies = measure_accuracy(network, validation), measure_accuracy(previous, validation)
    _write_model(detector, network, output)
    return OrientationReport(len(validation.patches), *accuracies)


def _load_patches(datasets: Sequence[Dataset], seed: int, device: str) -> tuple[PatchTensors, PatchTensors]:
    """Return the training and validation patches, which come from different images."""
    image_count = sum(map(len, datasets))
    patches_per_image = min(max(MAX_PATCH_COUNT // max(1, image_count), 1), MAX_PATCHES_PER_IMAGE)

    def extract_patches(item: tuple[int, Sample]) -> LabeledPatches:
        index, sample = item
        return extract_labeled_patches(sample, np.random.default_rng([seed, index]), patches_per_image)

    images = []
    with show_progress("Extracting patches", image_count, "images") as progress:
        for image in map_with_prefetch(extract_patches, enumerate(sample for data in datasets for sample in data)):
            if len(image.patches):
                images.append(image)
            progress.advance()
    if len(images) < 2:
        raise EastError(f"training needs at least 2 images with words that are not ignored, found {len(images)}")
    order = np.random.default_rng(seed).permutation(len(images))
    validation_count = max(1, round(VALIDATION_FRACTION * len(images)))

    def concatenate_images(indices: np.ndarray) -> PatchTensors:
        columns = zip(*(images[index] for index in indices), strict=True)
        return PatchTensors(*(torch.from_numpy(np.concatenate(column)).to(device) for column in columns))

    return concatenate_images(order[validation_count:]), concatenate_images(order[:validation_count])


def _write_model(detector: Model, network: OrientationNetwork, output: Location) -> None:
    """Write the files of `detector` and of `network` to `output`. The config marks a complete model, so it is last."""
    with TemporaryDirectory() as temporary_directory:
        save_orientation_network(network, Path(temporary_directory))
        detector_paths = [detector.path / name for name in (GRAPH_FILE, WEIGHTS_FILE, CONFIG_FILE)]
        for path in (*Path(temporary_directory).iterdir(), *filter(Path.exists, detector_paths)):
            (output / path.name).write_bytes(path.read_bytes())
