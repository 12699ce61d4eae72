import io
import zipfile

import pytest

from east_core.errors import EastError
from east_core.evaluation.submission import encode_submission
from east_core.geometry.quads import bounds_to_quads


def test_submission_has_clockwise_integer_quads_and_file_for_every_image():
    thin_quad = [[0, 0.1], [9, 0.1], [9, 0.3], [0, 0.3]]
    content = encode_submission(
        [("x/img_1.jpg", [bounds_to_quads([(0.4, 0, 20.6, 10)])[0], thin_quad]), ("img_2.jpg", [])]
    )

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    assert files == {"res_img_1.txt": b"0,0,21,0,21,10,0,10\r\n", "res_img_2.txt": b""}


def test_submission_with_duplicate_image_names_is_rejected():
    with pytest.raises(EastError, match=r"a/1\.jpg and b/1\.png would both be res_1\.txt"):
        encode_submission([("a/1.jpg", []), ("b/1.png", [])])
