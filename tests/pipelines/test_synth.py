from pathlib import Path

import matplotlib
import numpy as np
import pytest
from PIL import Image

from east_core.datasets.synth import render_sample
from east_core.imaging.decoding import decode_image
from pipelines import synth
from pipelines.dataset import Dataset
from pipelines.storage import Location
from tests.support.pages import encode_pil_image

FONTS = Path(matplotlib.get_data_path(), "fonts", "ttf")


@pytest.mark.slow
def test_default_mix_is_rendered_and_seeds_do_not_overlap(east):
    assert "5 images" in east("synth", "--count", 5, "--size", 192, "-o", "first").stdout
    assert [sample.image for sample in Dataset.open("first")] == [render_sample(k, size=192).image for k in range(5)]
    east("synth", "--count", 5, "--size", 192, "--seed", 1, "-o", "second")
    assert len({sample.image for name in ("first", "second") for sample in Dataset.open(name)}) == 10
    assert "--overwrite" in east("synth", "--count", 1, "-o", "first").stderr


def test_ray_renders_from_assets_in_object_storage(east, ray_cluster, s3, monkeypatch):
    monkeypatch.setattr(synth, "MIN_IMAGES_FOR_RAY", 0)
    files = {
        "fonts/Serif.TTF": (FONTS / "DejaVuSerif.ttf").read_bytes(),
        "fonts/._Serif.TTF": b"a macOS resource fork",
        "fonts/symbols.ttf": (FONTS / "cmex10.ttf").read_bytes(),
        "walls/green.PNG": encode_pil_image(Image.new("RGB", (90, 60), (0, 200, 0)), "PNG"),
        "words.txt": "\r\n\r\n".join(["замок", "мост 漢字"]).encode("utf-8-sig"),
    }
    for name, data in files.items():
        (Location.parse(s3) / name).write_bytes(data)
    assets = "--fonts", f"{s3}/fonts", "--backgrounds", f"{s3}/walls", "--words", f"{s3}/words.txt"
    result = east("synth", "--count", 20, "--size", 256, "--kind", "Sign", *assets, "-o", f"{s3}/out")
    assert result.exit_code == 0, result.stderr
    assert "Skipped fonts that cannot render the words: 1." in result.stderr
    assert "Skipped words in scripts without a font: 33.3%" in result.stderr

    samples = list(Dataset.open(f"{s3}/out"))
    assert len(samples) == 20
    texts = " ".join(text for sample in samples for text in sample.texts).lower()
    assert "замок" in texts
    assert "漢" not in texts
    colors = [np.median(decode_image(sample.image), axis=(0, 1)) for sample in samples]
    assert sum(green > 120 > 40 > max(red, blue) for red, green, blue in colors) >= 5


@pytest.mark.parametrize(
    ("flag", "name", "content", "cause"),
    [
        ("--fonts", "notes.txt", b"x", "contains no fonts"),
        ("--fonts", "broken.ttf", b"x" * 99, "broken.ttf: not a TrueType or OpenType font"),
        ("--backgrounds", "broken.jpg", b"x" * 99, "broken.jpg"),
        ("--words", "words.txt", "słowo".encode("utf-16"), "save it as UTF-8"),
        ("--words", "words.txt", "漢字".encode(), "add --fonts for their script"),
        ("--words", "words.txt", b"\r\n", "contains no words"),
    ],
)
def test_invalid_assets_give_error_and_no_dataset(east, flag, name, content, cause):
    Path(name).write_bytes(content)
    result = east("synth", "--count", 8, "--size", 128, "--kind", "sign", flag, name, "-o", "out")
    assert result.exit_code == 1
    assert cause in result.stderr.splitlines()[-1]
    assert not list(Path().glob("out/*"))
