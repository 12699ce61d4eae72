"""`east prepare` on ICDAR 2015's photos, against the script that a user would otherwise write."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import EAST, Comparison, get_icdar_directory, list_icdar_images, run_command

SIZES = {1000: "threads", 10_000: "Ray Data, its start included"}

# Like `east prepare`, it decodes each image to find the corrupt ones.
PLAIN_SCRIPT = """
import pathlib, sys
import pyarrow, pyarrow.parquet
from PIL import Image

rows = []
for path in sorted(pathlib.Path(sys.argv[1]).glob("*.jpg")):
    image = Image.open(path)
    image.load()
    lines = [line.split(",", 8) for line in path.with_name(f"gt_{path.stem}.txt").read_text("utf-8-sig").splitlines()]
    words = [{"quad": list(map(float, line[:8])), "text": line[8]} for line in lines]
    rows.append({"id": path.name, "image": path.read_bytes(), "size": image.size, "words": words})
pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), sys.argv[2], compression="none")
"""


def link_labeled_photos(directory: Path, count: int) -> Path:
    """Symlink `count` test images and their labels into `directory`. After 500 they repeat as `1_img_1` and so on."""
    directory.mkdir()
    for number, image in enumerate(list_icdar_images(count)):
        name = f"{number // 500}_{image.stem}"
        (directory / f"{name}.jpg").symlink_to(image)
        (directory / f"gt_{name}.txt").symlink_to(get_icdar_directory() / f"test_gt/gt_{image.stem}.txt")
    return directory


def build_prepare_command(photos: Path, output: Path) -> list[object]:
    return [EAST, "prepare", "--format", "icdar", "--images", photos, "--labels", photos, "-o", output]


def run(work_directory: Path) -> Iterator[Comparison]:
    for count, executor in SIZES.items():
        photos = link_labeled_photos(work_directory / f"photos-{count}", count)
        usage = run_command(*build_prepare_command(photos, work_directory / f"dataset-{count}"))
        baseline_usage = run_command(sys.executable, "-c", PLAIN_SCRIPT, photos, work_directory / "baseline.parquet")
        note = f"on {executor}; the script peaks at {baseline_usage.peak_mb:,.0f} MB"
        yield Comparison(
            f"{count:,} photos", usage.seconds, baseline_usage.seconds, "plain script", "s", usage.peak_mb, note
        )
