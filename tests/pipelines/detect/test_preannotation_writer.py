import io
import json
from pathlib import Path

import numpy as np
import pytest

from east_core.imaging.decoding import decode_image
from pipelines.dataset import Dataset
from tests.support.labels import submit_predictions, write_files
from tests.support.pages import RenderedPage, encode_pil_image

PAGE_IMAGE = RenderedPage(400, 160).fill(22).image


@pytest.fixture
def scans():
    pdf, tilted = io.BytesIO(), PAGE_IMAGE.rotate(15, expand=True, fillcolor="white")
    PAGE_IMAGE.save(pdf, "PDF", save_all=True, append_images=[tilted], resolution=200)
    files = {
        "A.jpg": encode_pil_image(tilted, "JPEG"),
        "a.png": encode_pil_image(PAGE_IMAGE, "PNG"),
        "sub dir/r&d #1.pdf": pdf.getvalue(),
    }
    return write_files(Path("scans"), files)


@pytest.mark.parametrize("tool", ["cvat", "label-studio"])
def test_uncorrected_preannotations_prepare_to_detected_boxes(east, scans, tool):
    result = east("detect", scans, f"--{tool}", "review")
    assert result.exit_code == 0, result.stderr
    labels = Path("review/preannotations.xml")
    if tool == "label-studio":
        labels = Path("export.json")
        labels.write_text(json.dumps(submit_predictions(Path("review/tasks.json").read_bytes())))

    east("prepare", "--format", tool, "--images", "review/images", "--labels", labels, "-o", "data")

    samples, rows = list(Dataset.open("data")), list(map(json.loads, result.stdout.splitlines()))
    assert [sample.id for sample in samples] == ["A.jpg", "a-2.png", "sub_dir_r_d_1.0000.png", "sub_dir_r_d_1.0001.png"]
    np.testing.assert_array_equal(decode_image(samples[1].image), PAGE_IMAGE.convert("RGB"))
    for sample, row in zip(samples, rows, strict=True):
        assert len(sample.quads) > 5
        expected = [detection["quad"] for detection in row["detections"]]
        np.testing.assert_allclose(sample.quads, expected, atol=4)  # a detected quad is only nearly a rectangle


def test_later_run_skips_preannotation_images_and_keeps_them(east, scans):
    first = east("detect", scans, "--cvat", scans / "review")
    assert "not an empty directory" in east("detect", scans, "--cvat", scans / "review").stderr
    second = east("detect", scans)
    assert second.stdout == first.stdout
    assert "Skipped 4 files that east wrote" in second.stderr
