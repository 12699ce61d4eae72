from collections import Counter
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from east_core.datasets.augment import AugmentConfig
from pipelines.dataset import Dataset, RowGroup, Totals, write_dataset
from pipelines.train.sampler import SHUFFLE_WINDOW_GROUPS, CropSampler, TrainingSource, get_rank_batch_indices

quick_settings = settings(max_examples=40, deadline=None, derandomize=True)
group_sizes = st.lists(st.integers(1, 9), min_size=1, max_size=25)


def make_sampler(*datasets, weights=(1, 1, 1), seed=0, batch_size=6):
    sources = [
        TrainingSource("", dataset, weight, AugmentConfig()) for dataset, weight in zip(datasets, weights, strict=False)
    ]
    return CropSampler(sources, seed, batch_size, 64, "rbox")


def replace_row_groups(dataset, sizes):
    """Return `dataset` with row groups of these sizes in its manifest, which is all that index sampling reads."""
    groups = [RowGroup("shard", group_index, row_count) for group_index, row_count in enumerate(sizes)]
    return replace(dataset, row_groups=groups, totals=Totals(images=sum(sizes)))


@quick_settings
@given(sizes=group_sizes)
def test_each_epoch_has_every_image_once(rendered_dataset, sizes):
    indices = make_sampler(replace_row_groups(rendered_dataset, sizes)).iter_sample_indices(0)
    expected = [(group_index, row) for group_index, row_count in enumerate(sizes) for row in range(row_count)]
    for _ in range(3):
        assert (
            sorted((index.row_group.group_index, index.row_index) for index in islice(indices, len(expected)))
            == expected
        )


@quick_settings
@given(sizes=group_sizes, other_sizes=group_sizes, weight=st.floats(0.05, 20), first=st.integers(0, 400))
def test_seeking_equals_iterating_from_start(rendered_dataset, sizes, other_sizes, weight, first):
    sampler = make_sampler(
        replace_row_groups(rendered_dataset, sizes),
        replace_row_groups(rendered_dataset, other_sizes),
        rendered_dataset,
        weights=(weight, 1, 0.3),
    )
    assert list(islice(sampler.iter_sample_indices(first), 50)) == list(
        islice(sampler.iter_sample_indices(0), first, first + 50)
    )


def test_order_differs_between_epochs_and_seeds(rendered_dataset):
    dataset = replace_row_groups(rendered_dataset, [5] * 20)
    starts = [
        make_sampler(dataset).iter_sample_indices(0),
        make_sampler(dataset).iter_sample_indices(100),
        make_sampler(dataset, seed=1).iter_sample_indices(0),
    ]
    assert len({tuple(islice(indices, 100)) for indices in starts}) == 3


def test_late_step_of_huge_dataset_reads_few_row_groups(rendered_dataset):
    indices = make_sampler(replace_row_groups(rendered_dataset, [40] * 100_000)).iter_sample_indices(10**10 + 7)
    assert len({index.row_group for index in islice(indices, 96)}) <= 2 * SHUFFLE_WINDOW_GROUPS


def test_every_batch_mixes_the_sources_by_weight(rendered_dataset):
    indices = make_sampler(
        rendered_dataset, replace_row_groups(rendered_dataset, [50] * 4), rendered_dataset, weights=(3, 2, 1)
    ).iter_sample_indices(0)
    for _ in range(20):
        counts = Counter(index.source_index for index in islice(indices, 24))
        assert [counts[source] for source in range(3)] == pytest.approx([12, 8, 4], abs=1)


def test_each_source_has_its_own_augmentation(rendered_dataset):
    one = write_dataset([rendered_dataset.get_sample(0)], "one")
    sources = [TrainingSource("", one, 1, AugmentConfig(scale=scale, stretch=1)) for scale in (1, 2)]
    examples = CropSampler(sources, 0, 2, 64, "rbox").iter_examples(range(1), range(2))
    short, long = sorted(np.linalg.norm(np.subtract(*example.crop.quads[0, :2])) for example in examples)
    assert long == pytest.approx(2 * short)


@quick_settings
@given(batch_size=st.integers(8, 50), world_size=st.integers(1, 8))
def test_local_batches_partition_global_batch(batch_size, world_size):
    local_batches = [get_rank_batch_indices(batch_size, rank, world_size) for rank in range(world_size)]
    assert [index for local_batch in local_batches for index in local_batch] == list(range(batch_size))
    assert max(map(len, local_batches)) - min(map(len, local_batches)) <= 1


def test_corrupt_image_is_reported_and_fully_ignored(rendered_dataset):
    broken = write_dataset(
        [replace(rendered_dataset.get_sample(0), id="bad.jpg", image=b"\xff\xd8\xff\xe0 no more")], "broken"
    )
    [example] = make_sampler(broken).iter_examples(range(1), range(1))
    assert example.image_id == "bad.jpg"
    assert example.error
    assert (example.crop.labels.expand()[0] < 0).all()


@pytest.mark.parametrize("first_step", [0, 4])
def test_consecutive_steps_cut_different_crops_from_shared_images(rendered_dataset, first_step):
    single = make_sampler(rendered_dataset, batch_size=2)
    image_ids = [example.image_id for example in single.iter_examples(range(20), range(1, 2))]
    examples = list(replace(single, crops_per_image=3).iter_examples(range(first_step, 60), range(1, 2)))
    assert [example.image_id for example in examples] == [image_ids[step // 3] for step in range(first_step, 60)]
    assert len({example.crop.pixels.tobytes() for example in examples}) > 0.9 * len(examples)


def test_each_row_group_is_read_once_per_epoch(rendered_dataset, monkeypatch):
    reads, samples = [], [rendered_dataset.get_sample(0)] * 45
    monkeypatch.setattr(Dataset, "read_row_group", lambda _, row_group: reads.append(row_group) or samples)
    dataset = replace_row_groups(rendered_dataset, [45] * 40)
    sampler = make_sampler(dataset)
    chunks = list(sampler.read_chunks(sampler.split_steps(range(300), 6), range(6)))
    assert sum(map(len, chunks)) == len(dataset)
    assert sorted(reads) == dataset.row_groups


def test_replay_crops_end_each_batch_and_have_no_labels(rendered_dataset):
    sampler = replace(make_sampler(rendered_dataset, batch_size=4), replay_count=1)
    examples = list(sampler.iter_examples(range(3), range(4)))
    replayed = examples[3::4]
    assert len({example.image_id for example in replayed if example.image_id.startswith("rendered/")}) == 3
    assert all((example.crop.labels.expand()[0] < 0).all() for example in replayed)
    del examples[3::4]
    assert Counter(example.image_id for example in examples) == {sample.id: 3 for sample in rendered_dataset}

    [resumed] = sampler.iter_examples(range(2, 3), range(3, 4))
    assert np.array_equal(resumed.crop.pixels, replayed[2].crop.pixels)
