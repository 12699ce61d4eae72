"""The recipes in docs/image-datasets.md run unchanged."""

import io
import tarfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from east_core import Detector
from tests.support.pages import RenderedPage, encode_pil_image
from tests.test_docs import run_snippet

RECIPES = "docs/image-datasets.md"
TEXT_IMAGE, BLANK_IMAGE = RenderedPage(320, 192).fill(28).image, Image.new("RGB", (320, 192), "skyblue")


@pytest.mark.slow
def test_filtered_webdataset_has_only_the_unchanged_samples_without_text(ray_cluster):
    expected = {"sky.jpg": encode_pil_image(BLANK_IMAGE, "JPEG"), "sky.txt": "a sky, café".encode()}
    dropped = {"sign.jpg": encode_pil_image(TEXT_IMAGE, "JPEG"), "sign.txt": b"a sign"}
    dropped |= {"broken.jpg": b"?", "broken.txt": b"a broken image", "missing.txt": b"no image"}
    Path("shards").mkdir()
    with tarfile.open("shards/0.tar", "w") as shard:
        for name, content in (dropped | expected).items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            shard.addfile(member, io.BytesIO(content))

    run_snippet(RECIPES, "read_webdataset")

    members = {}
    for path in Path("filtered").iterdir():
        with tarfile.open(path) as shard:
            members |= {member.name: shard.extractfile(member).read() for member in shard}
    assert members == expected


@pytest.mark.slow
def test_blurring_removes_the_text_and_keeps_the_rest():
    variables = run_snippet(RECIPES, "text_mask")
    [original], [blurred] = (Detector().detect(path) for path in ("examples/street.jpg", "blurred.jpg"))
    assert len(blurred.quads) <= len(original.quads) / 4
    assert np.abs(blurred.pixels.astype(int) - original.pixels)[~variables["mask"]].mean() < 5


def test_video_is_sampled_once_per_second(capsys):
    video = cv2.VideoWriter("video.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 5, TEXT_IMAGE.size)
    for image in [BLANK_IMAGE] * 5 + [TEXT_IMAGE] * 5:
        video.write(np.array(image))
    video.release()

    run_snippet(RECIPES, "VideoCapture")

    [blank_frame, text_frame] = np.loadtxt(capsys.readouterr().out.splitlines()).tolist()
    assert (blank_frame, text_frame[0]) == ([0, 0], 5)
    assert text_frame[1] > 0.1
