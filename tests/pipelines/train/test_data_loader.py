import numpy as np
import pytest
import torch

from east_core.datasets.augment import AugmentConfig
from pipelines.dataset import write_dataset
from pipelines.train.data_loader import LabelWorkerConfig, collate_examples, iter_batches
from pipelines.train.device_prefetch import prefetch_to_device
from pipelines.train.sampler import CropSampler, TrainingSource, get_rank_batch_indices


def make_sampler(datasets, geometry="rbox"):
    sources = [TrainingSource("", dataset, 1, AugmentConfig()) for dataset in datasets]
    return CropSampler(sources, seed=0, batch_size=7, crop_size=64, geometry=geometry, crops_per_image=2)


def assert_batches_match(batches, examples, device="cpu"):
    batches, pixels, labels = zip(*prefetch_to_device(batches, torch.device(device)), strict=True)
    assert [image_id for batch in batches for image_id in batch.image_ids] == [example.image_id for example in examples]
    assert np.array_equal(torch.cat(pixels).cpu(), [example.crop.pixels for example in examples])
    expected_labels = np.stack([example.crop.labels.expand() for example in examples])
    assert (expected_labels[:, 0] > 0).any()
    np.testing.assert_allclose(torch.cat(labels).cpu(), expected_labels, atol=1e-4)


@pytest.mark.parametrize("geometry", ["rbox", "quad"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_labels_expanded_on_device_equal_label_maps(rendered_dataset, geometry, device):
    examples = list(make_sampler([rendered_dataset], geometry).iter_examples(range(4), range(7)))
    chunk = collate_examples(reversed(list(enumerate(examples))), len(examples), 64)
    assert_batches_match([chunk.select_crops(slice(start, start + 7)) for start in range(0, 28, 7)], examples, device)


@pytest.mark.parametrize(
    ("first_step", "rank", "world_size", "label_workers"),
    [(0, 0, 1, LabelWorkerConfig.for_cores(1)), (11, 1, 2, LabelWorkerConfig(1, cpus_per_task=0))],
)
def test_crops_are_independent_of_workers_and_resume_step(
    rendered_dataset, ray_cluster, s3, monkeypatch, first_step, rank, world_size, label_workers
):
    monkeypatch.setattr("pipelines.train.data_loader.CHUNKS_PER_SEGMENT", 2)
    sampler = make_sampler([rendered_dataset, write_dataset(rendered_dataset, s3)])
    examples = list(sampler.iter_examples(range(61), range(7)))
    assert len({example.crop.pixels.tobytes() for example in examples}) > 0.95 * len(examples)

    batch_indices = get_rank_batch_indices(7, rank, world_size)
    batches = list(iter_batches(sampler, range(first_step, 61), batch_indices, label_workers))
    assert {len(batch.pixels) for batch in batches} == {len(batch_indices)}
    assert_batches_match(
        batches, [examples[7 * step + index] for step in range(first_step, 61) for index in batch_indices]
    )
