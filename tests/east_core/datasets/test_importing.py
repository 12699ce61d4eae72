import io

import numpy as np
import pytest
from PIL import Image

from east_core.datasets.annotations import AnnotatedBox, Annotation, make_rectangle_outline
from east_core.datasets.importing import import_sample
from east_core.errors import FileError
from east_core.imaging.decoding import decode_image
from tests.support.labels import make_blank_jpeg


def make_oriented_photo(orientation):
    """A 96x64 photo, as stored, with a black block at (8, 16, 40, 24)."""
    image, exif, file = Image.new("L", (96, 64), 255), Image.Exif(), io.BytesIO()
    image.paste(0, (8, 16, 40, 24))
    exif[0x0112] = orientation
    image.save(file, "JPEG", exif=exif)
    return file.getvalue()


def find_block_outline(image):
    rows, columns = np.nonzero(decode_image(image)[..., 0] < 128)
    return make_rectangle_outline(columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)


def import_outline(image, outline, uses_stored_pixels=False, **fields):
    return import_sample(
        "a.jpg", image, Annotation("a.jpg", "a.json", [AnnotatedBox("", outline)], **fields), uses_stored_pixels
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_labels_are_mapped_to_displayed_pixels(orientation):
    image = make_oriented_photo(orientation)
    for sample in (
        import_outline(image, make_rectangle_outline(8, 16, 40, 24), uses_stored_pixels=True),
        import_outline(image, find_block_outline(image)),
    ):
        assert sample.quads.ravel().tolist() == find_block_outline(image)
        assert (sample.height, sample.width) == decode_image(image).shape[:2]
        assert sample.repairs == []


def test_stated_size_selects_stored_or_displayed_pixels():
    image = make_oriented_photo(6)
    assert import_outline(
        image, make_rectangle_outline(8, 16, 40, 24), size=(96, 64)
    ).quads.ravel().tolist() == find_block_outline(image)


@pytest.mark.parametrize(
    ("boxes", "fields", "message"),
    [
        ([], {"size": (640, 400)}, "are for 640x400 pixels, not 320x200"),
        ([AnnotatedBox("", make_rectangle_outline(400, 300, 500, 350))] * 3, {}, "lie mostly outside"),
        ([AnnotatedBox("", make_rectangle_outline(0.1, 0.2, 0.5, 0.3))], {}, "are fractions"),
        ([], {"page": 1}, "are for page 1"),
    ],
)
def test_labels_that_do_not_match_image_are_rejected(boxes, fields, message):
    with pytest.raises(FileError, match=f"its labels in a.json {message}"):
        import_sample(
            "a.jpg", make_blank_jpeg(), Annotation("a.jpg", "a.json", boxes, **fields), uses_stored_pixels=False
        )


def test_pdf_page_is_rendered_at_labeled_dpi():
    file = io.BytesIO()
    first, second = (Image.new("L", (144, 72), shade) for shade in (255, 0))
    first.save(file, "PDF", save_all=True, append_images=[second])

    sample = import_sample("a.pdf", file.getvalue(), Annotation("a.pdf", "r", [], (200, 100), page=1, dpi=100), False)

    assert (sample.id, sample.width, sample.height) == ("a.pdf#page=1", 200, 100)
    assert decode_image(sample.image).mean() < 5
