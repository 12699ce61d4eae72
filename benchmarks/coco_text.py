"""`east prepare` on a generated COCO-Text of the real size: memory with small images, and with ten times the bytes."""

import io
import json
import random
import shutil
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from benchmarks.harness import EAST, Comparison, Usage, run_command

IMAGES, WORDS = 63_686, 240_000
WIDTH, HEIGHT = 320, 240


def _generate_labels() -> dict:
    rng = random.Random(0)
    images = {
        str(number): {"id": number, "file_name": f"COCO_train2014_{number:012d}.jpg", "width": WIDTH, "height": HEIGHT}
        | {"set": "train" if number < 43_686 else "val"}
        for number in range(IMAGES)
    }
    words, word_ids_by_image = {}, {key: [] for key in images}
    for number in range(WORDS):
        image = rng.randrange(IMAGES // 2) * 2  # as in the real set, half the images have no text
        x, y, w, h = (round(rng.uniform(4, limit), 1) for limit in (WIDTH - 80, HEIGHT - 30, 80, 30))
        word_ids_by_image[str(image)].append(number)
        words[str(number)] = {
            "id": number,
            "image_id": image,
            "bbox": [x, y, w, h],
            "mask": [x, y, x + w, y, x + w, y + h, x, y + h],
            "area": w * h,
            "legibility": rng.choice(["legible", "illegible"]),
            "class": "machine printed",
            "language": "english",
            "utf8_string": f"word{number}",
        }
    return {"imgs": images, "anns": words, "imgToAnns": word_ids_by_image}


def _measure_prepare(work_directory: Path, names: list[str], kilobytes: int) -> Usage:
    images, dataset, jpeg = work_directory / f"images-{kilobytes}", work_directory / "dataset", io.BytesIO()
    images.mkdir()
    Image.new("L", (WIDTH, HEIGHT)).save(jpeg, "JPEG", comment=random.randbytes(kilobytes * 1000))
    (image := work_directory / "image.jpg").write_bytes(jpeg.getvalue())
    for name in names:
        (images / name).symlink_to(image)
    sources = ["--images", images, "--labels", work_directory / "cocotext.json"]
    usage = run_command(EAST, "prepare", "--format", "coco-text", "--split", "train,val", *sources, "-o", dataset)
    shutil.rmtree(dataset)
    return usage


def run(work_directory: Path) -> Iterator[Comparison]:
    labels = _generate_labels()
    (work_directory / "cocotext.json").write_text(json.dumps(labels))
    names = [image["file_name"] for image in labels["imgs"].values()]
    baseline, usage = (_measure_prepare(work_directory, names, kilobytes) for kilobytes in (6, 60))
    note = f"{usage.stdout.strip().partition(': ')[2]}; {usage.seconds:.0f} s against {baseline.seconds:.0f} s"
    yield Comparison("3.9 GB of images", usage.peak_mb, baseline.peak_mb, "0.4 GB of images", "MB", usage.peak_mb, note)
