import json
import re

import pyarrow.parquet as pq
import pytest

from east_core.datasets.options import ReadOptions
from east_core.detection.result_schema import rows_to_table
from east_core.imaging.decoding import decode_image
from pipelines.dataset import Dataset
from pipelines.prepare import load_sample, pair_labels
from pipelines.storage import Location
from pipelines.storage.file_sources import open_file_source
from tests.support.batch import make_zip
from tests.support.labels import LABEL_FILES, make_blank_jpeg, write_files

ICDAR = LABEL_FILES["icdar"][1]


def load_samples(format, images, labels):
    source, options = open_file_source(images), ReadOptions()
    pairing = pair_labels(format, source, open_file_source(labels), options)
    return [load_sample(source, format, options, pair) for pair in pairing.pairs]


@pytest.fixture
def force_ray(ray_cluster, monkeypatch):
    monkeypatch.setattr("pipelines.prepare.MIN_IMAGES_FOR_RAY", 0)


@pytest.fixture
def run_prepare(east, tmp_path):
    def run(files, *flags):
        source = write_files(tmp_path / "in", files)
        return east(
            "prepare", "--format", "icdar", "--images", source, "--labels", source, "-o", tmp_path / "out", *flags
        )

    return run


@pytest.mark.slow
def test_directory_is_sharded_in_image_order(run_prepare, tmp_path, request):
    names = [f"{number:02d}" for number in range(40)]
    files = {f"{name}.JPG": make_blank_jpeg() for name in names} | {f"gt/GT_{name}.TXT": ICDAR for name in names}
    files |= {"gt/GT_07.TXT": "", "gt/GT_33.TXT": "\n1,1,1,9,9,9,9,1,a", "unlabeled.jpg": make_blank_jpeg()}

    result = run_prepare(files)

    assert (result.exit_code, result.stdout) == (0, f"{tmp_path}/out: 40 images, 39 words, 38 ignored, 1 repaired\n")
    assert "GT_33.TXT, line 2: counterclockwise" in result.stderr
    assert "Skipped images without labels: 1 (unlabeled.jpg)" in result.stderr
    dataset = Dataset.open(tmp_path / "out")
    assert [(sample.id, sample.image) for sample in dataset] == [(f"{name}.JPG", make_blank_jpeg()) for name in names]
    assert len({group.shard for group in dataset.row_groups}) > 1
    assert "already contains a dataset" in run_prepare(files).stderr

    request.getfixturevalue("force_ray")
    assert run_prepare(files, "--overwrite").stdout == result.stdout
    assert Dataset.open(tmp_path / "out").fingerprint == dataset.fingerprint


def test_split_of_zip_archive_is_prepared_in_object_storage(force_ray, east, s3):
    files = {"__MACOSX/dataset/training_data/annotations/._a.json": b"\0\5\26\7"}
    for split in ("training_data", "testing_data"):
        files[f"dataset/{split}/annotations/a.json"] = LABEL_FILES["funsd"][1]
        files[f"dataset/{split}/images/a.png"] = make_blank_jpeg()
    Location.parse(f"{s3}/dataset.zip").write_bytes(make_zip(files))

    sources = ["--images", f"{s3}/dataset.zip", "--labels", f"{s3}/dataset.zip"]
    result = east("prepare", "--format", "FUNSD", *sources, "--split", "train", "-o", f"{s3}/out")

    assert result.exit_code == 0, result.stderr
    [sample] = Dataset.open(f"{s3}/out")
    assert (sample.id, sample.ignored.tolist()) == ("dataset/training_data/images/a.png", [False, True])


def test_bad_images_fail_job_unless_skipped(force_ray, run_prepare, tmp_path):
    files = {"a.jpg": make_blank_jpeg(), "gt_a.txt": ICDAR, "b.jpg": make_blank_jpeg()[:300], "gt_b.txt": ICDAR}

    failed = run_prepare(files)
    assert failed.exit_code == 1
    assert re.search(r"b\.jpg: .*corrupt or truncated", failed.stderr)
    assert "Traceback" not in failed.stderr
    assert not (tmp_path / "out/_dataset.json").exists()

    skipped = run_prepare({"gt_c.txt": ICDAR}, "--skip-bad-images")
    assert "Skipped bad images: 1." in skipped.stderr
    assert "Skipped labels without an image: 1" in skipped.stderr
    assert [sample.id for sample in Dataset.open(tmp_path / "out")] == ["a.jpg"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jpg": "", "gt_a.txt": "1,2,3,4,5,6,x"}, "gt_a.txt, line 1: expected 8 numbers, found 6"),
        ({"a.jpg": "", "gt_a.txt": "", "gt_b.txt": ""}, "has no image for b"),
        ({"a.jpg": "", "gt_a.txt": "", "a.txt": ""}, "a.jpg is labeled twice"),
        ({"a.jpg": "", "a.json": ""}, "contains no .txt or .csv or .tsv files"),
        ({"gt_a.txt": ""}, "contains no images"),
        ({}, "no such file or directory"),
    ],
)
def test_invalid_input_gives_one_line_error_and_no_output(run_prepare, tmp_path, files, message):
    result = run_prepare(files)

    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_splits_come_from_directory_names_and_mix_is_reported(run_prepare, tmp_path):
    files = {
        "train_images/1.jpg": make_blank_jpeg(),
        "train_gt/1.txt": ICDAR,
        "test_images/1.jpg": make_blank_jpeg(),
        "test_gt/1.txt": "",
    }

    assert "mixes the splits train and test" in run_prepare(files).stderr
    assert "mixes" not in run_prepare(files, "--split", "training", "--overwrite").stderr
    assert [(sample.id, len(sample.quads)) for sample in Dataset.open(tmp_path / "out")] == [("train_images/1.jpg", 2)]


def test_batch_output_labels_only_pages_without_errors(tmp_path):
    row = json.loads(LABEL_FILES["east"][1])
    failed = {"uri": "/scans/b.jpg", "detections": [], "error": "the file is empty", "error_code": "empty"}
    write_files(tmp_path, {"a.jpg": make_blank_jpeg(), "b.jpg": "", "out/_state/files.parquet": "bookkeeping"})
    pq.write_table(rows_to_table([row, failed]), tmp_path / "out/part-0.parquet")

    [sample] = load_samples("east", tmp_path, tmp_path / "out")

    assert (sample.id, sample.ignored.tolist()) == ("a.jpg", [False, True])


def test_td500_labels_follow_exif_orientation(shared_directory):
    samples = {
        sample.id: sample
        for sample in load_samples("td500", shared_directory / "data/td500", shared_directory / "data/td500")
    }

    assert len(samples) == 27
    for name in ("test/IMG_2120.JPG", "test/IMG_2177.JPG"):
        sample = samples[name]
        assert (sample.height, sample.width) == decode_image(sample.image).shape[:2]
        x, y, width, height, _ = map(
            float, (shared_directory / "data/td500" / name).with_suffix(".gt").read_text().split()[2:]
        )
        assert sample.quads[0].mean(axis=0) == pytest.approx([sample.width - y - height / 2, x + width / 2], abs=0.1)


@pytest.mark.parametrize(
    "labels",
    [
        {"box/a.csv": ICDAR, "box/b.CSV": ICDAR, "README.txt": "Scanned receipts"},
        {"a.txt": ICDAR, "b.txt": ICDAR, "index.csv": "1,a.jpg", "a.csv": "total,9.50"},
        {"a.txt": ICDAR, "b.tsv": ICDAR},
    ],
)
def test_icdar_labels_may_be_csv_files_beside_unrelated_files(tmp_path, labels):
    write_files(tmp_path, {"a.jpg": make_blank_jpeg(), "b.jpg": make_blank_jpeg(), **labels})
    samples = load_samples("icdar", tmp_path, tmp_path)
    assert [(sample.id, len(sample.quads)) for sample in samples] == [("a.jpg", 2), ("b.jpg", 2)]
