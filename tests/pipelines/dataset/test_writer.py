import json
import pickle
import shutil

import numpy as np
import pyarrow.dataset
import pytest

from east_core.errors import EastError
from pipelines.dataset import Dataset, shards, write_dataset
from tests.support.labels import WORDS, make_sample


def make_samples(count):
    return [make_sample(f"{index}.jpg", WORDS[: index % 3], bytes([index]) * 1000) for index in range(count)]


def get_fields(sample):
    return {name: value.tolist() if isinstance(value, np.ndarray) else value for name, value in vars(sample).items()}


def iter_samples_then_interrupt(count):
    yield from make_samples(count)
    raise KeyboardInterrupt


@pytest.fixture(autouse=True)
def _small_shards(monkeypatch):
    monkeypatch.setattr(shards, "ROW_GROUP_BYTES", 3000)
    monkeypatch.setattr(shards, "SHARD_BYTES", 6000)


def test_samples_round_trip(tmp_path):
    written = make_samples(20)
    dataset = pickle.loads(pickle.dumps(write_dataset(written, tmp_path)))

    assert list(map(get_fields, dataset)) == list(map(get_fields, written))
    assert list(map(get_fields, dataset.iter_labels())) == [get_fields(sample) | {"image": b""} for sample in written]
    assert [(sample.quads.dtype, sample.quads.shape[1:]) for sample in dataset] == [(np.float32, (4, 2))] * 20
    assert [group.row_count for group in dataset.row_groups] == [3] * 6 + [2]
    assert len({group.shard for group in dataset.row_groups}) == 4
    assert dataset.get_sample(13).id == "13.jpg"
    assert str(dataset.totals) == "20 images, 13 words, 6 ignored, 0 repaired"
    assert pyarrow.dataset.dataset(tmp_path).count_rows() == len(dataset) == 20


def test_fingerprint_depends_only_on_contents(tmp_path):
    a, b, c = (
        write_dataset(make_samples(count), tmp_path / name) for name, count in zip("abc", [4, 4, 5], strict=True)
    )
    assert a.fingerprint == b.fingerprint != c.fingerprint


def test_replacement_requires_overwrite_and_is_atomic(tmp_path):
    write_dataset(make_samples(8), tmp_path)
    (tmp_path / "notes.txt").write_text("user data")

    with pytest.raises(EastError, match=r"already contains a dataset.*--overwrite"):
        write_dataset(make_samples(2), tmp_path)
    with pytest.raises(KeyboardInterrupt):
        write_dataset(iter_samples_then_interrupt(20), tmp_path, overwrite=True)
    assert (
        len(list(Dataset.open(tmp_path)))
        == pyarrow.dataset.dataset(tmp_path, exclude_invalid_files=True).count_rows()
        == 8
    )

    assert len(write_dataset(make_samples(2), tmp_path, overwrite=True)) == 2
    assert sorted(file.suffix for file in tmp_path.iterdir()) == [".json", ".parquet", ".txt"]


def test_uncommitted_shards_are_not_a_dataset_and_are_deleted_by_the_next_run(tmp_path):
    def iter_samples_then_copy_output():
        yield from make_samples(20)
        shutil.copytree(tmp_path / "running", tmp_path / "killed")

    write_dataset(iter_samples_then_copy_output(), tmp_path / "running")
    with pytest.raises(EastError, match="is unfinished"):
        Dataset.open(tmp_path / "killed")

    write_dataset(make_samples(2), tmp_path / "killed")
    assert pyarrow.dataset.dataset(tmp_path / "killed").count_rows() == 2


def test_directory_with_other_files_is_rejected(tmp_path):
    (tmp_path / "photo.jpg").write_text("user data")
    with pytest.raises(EastError, match=r"contains other files, such as photo\.jpg"):
        write_dataset(make_samples(1), tmp_path, overwrite=True)
    with pytest.raises(EastError, match="is not a dataset"):
        Dataset.open(tmp_path)
    with pytest.raises(EastError, match="no such dataset"):
        Dataset.open(tmp_path / "typo")


def test_corrupt_files_and_newer_format_versions_are_reported(tmp_path):
    dataset = write_dataset(make_samples(1), tmp_path)
    shard, manifest = tmp_path / dataset.row_groups[0].shard, tmp_path / "_dataset.json"

    shard.write_bytes(shard.read_bytes()[:-100])
    with pytest.raises(EastError, match=f"{shard.name} is corrupt"):
        list(dataset)
    manifest.write_text(json.dumps({"format_version": 2}))
    with pytest.raises(EastError, match="format version 2"):
        Dataset.open(tmp_path)
    manifest.write_text("{")
    with pytest.raises(EastError, match=r"_dataset\.json is corrupt"):
        Dataset.open(tmp_path)
