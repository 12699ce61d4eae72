"""The crops of each step, as a pure function of the seed and the step."""

import itertools
import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from east_core.datasets.augment import AugmentConfig, Crop, make_crop
from east_core.datasets.sample import Sample
from east_core.errors import FileError
from east_core.geometry.label_maps import build_labels
from east_core.geometry.output_channels import Geometry
from east_core.geometry.quads import bounds_to_quads
from east_core.imaging.decoding import decode_image
from pipelines.dataset import Dataset, RowGroup

SHUFFLE_WINDOW_GROUPS = 8  # row groups that are shuffled together, and therefore in memory at the same time
CROPS_PER_CHUNK = 96  # a chunk is one Ray task, whose overhead is several milliseconds
REPLAY_IMAGE_SIZE = 512
REPLAY_AUGMENT = AugmentConfig(scale=(0.6, 2), blurred=0.4)  # toward the blurred text of photos
ORDER_STREAM, AUGMENTATION_STREAM = range(2)  # seed components that make the random streams independent


class TrainingSource(NamedTuple):
    """A dataset with its sampling weight and augmentation."""

    name: str
    """The key in the recipe's `sources`, or an empty string."""
    dataset: Dataset
    weight: float
    augment: AugmentConfig


class SampleIndex(NamedTuple):
    """The position of one image within the training sources."""

    source_index: int
    row_group: RowGroup
    row_index: int


class CropRequest(NamedTuple):
    """An encoded image, and the crops of one chunk that are cut from it."""

    source_index: int
    sample: Sample | int
    """Or, for replay, the seed of an image to render."""
    crop_indices: dict[int, int]
    """Maps each crop's position in the chunk to its index in the run, which seeds its augmentation."""


class TrainingExample(NamedTuple):
    """One crop and its origin."""

    image_id: str
    crop: Crop
    error: str
    """The error from decoding the image, or an empty string. After an error, the crop is black and fully ignored."""


@dataclass(frozen=True)
class CropSampler:
    """An infinite, deterministic sequence of crops. The zero-based step s uses the s-th run of `batch_size` crops."""

    sources: list[TrainingSource]
    seed: int
    batch_size: int
    crop_size: int
    geometry: Geometry
    crops_per_image: int = 1
    """The number of consecutive steps that cut different crops from the same images."""
    replay_count: int = 0
    """The number of crops at the end of each batch that are cut from rendered images, and have no labels."""

    def iter_sample_indices(self, first_draw: int) -> Iterator[SampleIndex]:
        """Yield the sequence of drawn images from position `first_draw` on, without iterating over earlier ones."""
        source_iterators: dict[int, Iterator[SampleIndex]] = {}
        for draw in itertools.count(first_draw):
            source_index, position = self._select_source(draw)
            if source_index not in source_iterators:
                source_iterators[source_index] = self._iter_source(source_index, position)
            yield next(source_iterators[source_index])

    def iter_examples(self, steps: range, batch_indices: range) -> Iterator[TrainingExample]:
        """For each of `steps` in order, yield the crops at `batch_indices` of the global batch, in this process."""
        for requests in self.read_chunks(self.split_steps(steps, len(batch_indices)), batch_indices):
            yield from (example for _, example in sorted(self.make_examples(requests), key=itemgetter(0)))

    def split_steps(self, steps: range, local_batch_size: int) -> list[range]:
        """Split `steps` into chunks of about `CROPS_PER_CHUNK` crops. Steps that share images are in one chunk."""
        chunk_steps = self.crops_per_image * math.ceil(CROPS_PER_CHUNK / (local_batch_size * self.crops_per_image))
        starts = range(steps.start - steps.start % chunk_steps, steps.stop, chunk_steps)
        return [range(max(start, steps.start), min(start + chunk_steps, steps.stop)) for start in starts]

    def read_chunks(self, chunks: Iterable[range], batch_indices: range) -> Iterator[list[CropRequest]]:
        """For each chunk of steps, yield the encoded images of the crops at `batch_indices` of the global batch.

        Over consecutive chunks, a row group is read once per epoch, or only once if its dataset fits in a window.

        Raises:
            EastError: A shard is missing or corrupt.
        """
        with ThreadPoolExecutor(SHUFFLE_WINDOW_GROUPS) as pool:  # object stores need parallel requests

            @lru_cache(2 * SHUFFLE_WINDOW_GROUPS * len(self.sources))
            def start_read(source_index: int, row_group: RowGroup) -> Future[list[Sample]]:
                return pool.submit(self.sources[source_index].dataset.read_row_group, row_group)

            for steps in chunks:
                draws = list(self._iter_draws(steps, batch_indices))
                requests = [CropRequest(0, seed, crops) for seed, crops in draws if isinstance(seed, int)]
                reads = [
                    (index, start_read(index.source_index, index.row_group), crops)
                    for index, crops in draws
                    if isinstance(index, SampleIndex)
                ]
                yield requests + [
                    CropRequest(index.source_index, read.result()[index.row_index], crops)
                    for index, read, crops in reads
                ]

    def make_examples(self, requests: Iterable[CropRequest]) -> Iterator[tuple[int, TrainingExample]]:
        """Decode or render each image once, and yield its crops, each with its position in the chunk."""
        for source_index, sample, crop_indices in requests:
            rngs = (np.random.default_rng([self.seed, AUGMENTATION_STREAM, index]) for index in crop_indices.values())
            if isinstance(sample, int):
                examples = self._make_replay_examples(sample, rngs)
            else:
                examples = self._make_labeled_examples(self.sources[source_index], sample, rngs)
            yield from zip(crop_indices, examples, strict=True)

    def _make_labeled_examples(
        self, source: TrainingSource, sample: Sample, rngs: Iterable[np.random.Generator]
    ) -> list[TrainingExample]:
        image_id = sample.id if len(self.sources) == 1 else f"{source.dataset.location.name}/{sample.id}"
        try:
            image = decode_image(sample.image)
        except FileError as error:  # otherwise the image would stop the run at the same step after every resume
            crop = self._make_ignored_crop(np.zeros((self.crop_size, self.crop_size, 3), np.uint8))
            return [TrainingExample(image_id, crop, str(error)) for _ in rngs]
        crops = (make_crop(sample, rng, source.augment, self.crop_size, self.geometry, image) for rng in rngs)
        return [TrainingExample(image_id, crop, "") for crop in crops]

    def _make_replay_examples(self, render_seed: int, rngs: Iterable[np.random.Generator]) -> list[TrainingExample]:
        """The labels are fully ignored, because the start model's output is the target."""
        from east_core.datasets.synth import Kind, render_sample  # only runs with replay need the font libraries

        kinds = (Kind.SIGN, Kind.PAGE, Kind.SIGN, Kind.SCREEN, Kind.SIGN)
        sample = render_sample(render_seed, size=REPLAY_IMAGE_SIZE, kinds=kinds)
        crops = (make_crop(sample, rng, REPLAY_AUGMENT, self.crop_size, self.geometry) for rng in rngs)
        return [TrainingExample(f"rendered/{sample.id}", self._make_ignored_crop(crop.pixels), "") for crop in crops]

    def _iter_draws(self, steps: range, batch_indices: range) -> Iterator[tuple[SampleIndex | int, dict[int, int]]]:
        """Yield each image or render seed that `steps` use at `batch_indices`, with its `CropRequest.crop_indices`."""
        labeled_count = self.batch_size - self.replay_count
        sample_indices = self.iter_sample_indices(steps.start // self.crops_per_image * labeled_count)
        for group_index, step_group in itertools.groupby(steps, lambda step: step // self.crops_per_image):
            first_seed = (self.seed << 32) + group_index * self.replay_count
            images: list[SampleIndex | int] = list(itertools.islice(sample_indices, labeled_count))
            images += range(first_seed, first_seed + self.replay_count)
            shared_steps = list(step_group)
            for local_index, batch_index in enumerate(batch_indices):
                crop_indices = {
                    (step - steps.start) * len(batch_indices) + local_index: step * self.batch_size + batch_index
                    for step in shared_steps
                }
                yield images[batch_index], crop_indices

    def _select_source(self, draw: int) -> tuple[int, int]:
        """Return the index of a draw's source, and the number of earlier draws from that source.

        Each source takes an evenly spaced fraction of the draws that the sources before it did not take.
        """
        weights = [source.weight for source in self.sources]
        for source_index, weight in enumerate(weights[:-1]):
            fraction = weight / sum(weights[source_index:])
            earlier_count = int(draw * fraction)
            if int((draw + 1) * fraction) > earlier_count:
                return source_index, earlier_count
            draw -= earlier_count
        return len(weights) - 1, draw

    def _iter_source(self, source_index: int, position: int) -> Iterator[SampleIndex]:
        """Yield a source's images from `position` on. Each epoch shuffles the row groups, then each window's rows."""
        dataset = self.sources[source_index].dataset
        first_epoch, skip_count = divmod(position, len(dataset))
        for epoch in itertools.count(first_epoch):
            epoch_seed = [self.seed, ORDER_STREAM, source_index, epoch]
            group_order = np.random.default_rng(epoch_seed).permutation(len(dataset.row_groups))
            for start in range(0, len(group_order), SHUFFLE_WINDOW_GROUPS):
                window = [dataset.row_groups[index] for index in group_order[start : start + SHUFFLE_WINDOW_GROUPS]]
                row_count = sum(group.row_count for group in window)
                if skip_count < row_count:
                    rows = [SampleIndex(source_index, group, row) for group in window for row in range(group.row_count)]
                    row_order = np.random.default_rng([*epoch_seed, 1 + start]).permutation(row_count)
                    yield from (rows[index] for index in row_order[skip_count:])
                skip_count = max(0, skip_count - row_count)

    def _make_ignored_crop(self, pixels: np.ndarray) -> Crop:
        size = self.crop_size
        covering_quad = bounds_to_quads([-size, -size, 2 * size, 2 * size]).reshape(1, 4, 2)
        labels = build_labels(covering_quad, np.array([True]), size, self.geometry)
        return Crop(pixels, labels, covering_quad)


def get_rank_batch_indices(batch_size: int, rank: int, world_size: int) -> range:
    """Return the indices of worker `rank` in the global batch. Local batch sizes differ by at most one."""
    return range(batch_size * rank // world_size, batch_size * (rank + 1) // world_size)
