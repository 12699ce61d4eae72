"""`BatchDetector` and pickling. tests/test_docs.py runs them inside Ray Data."""

import pickle
import shutil

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from east_core import RESULT_SCHEMA, BatchDetector, Detector, EastError, Limits
from east_core.detection.result_schema import rows_to_table
from east_core.model.directory import BUNDLED_MODELS
from tests.support import ROOT
from tests.support.pages import encode_pil_image

RECEIPT = (ROOT / "examples/receipt.jpg").read_bytes()
BLANK_IMAGE = Image.new("RGB", (96, 64), "white")
FILES = pa.table({"bytes": [b"", RECEIPT, None], "path": ["empty.jpg", "receipt.jpg", "missing.jpg"]})


def recognize_widths(crops, script):
    return [(str(crop.shape[1]), 1.0) for crop in crops]


def convert_to_numpy(table):
    return {name: np.array(column, object) for name, column in table.to_pydict().items()}


each_batch_format = pytest.mark.parametrize(
    "convert_batch", [pa.table, pa.Table.to_pandas, convert_to_numpy], ids=["pyarrow", "pandas", "numpy"]
)


@each_batch_format
def test_every_batch_format_gives_the_rows_of_the_detector(convert_batch):
    table = BatchDetector(lines=True)(convert_batch(FILES))
    assert table.schema.equals(RESULT_SCHEMA, check_metadata=True)
    assert table["uri"].to_pylist() == FILES["path"].to_pylist()
    assert table["error_code"].to_pylist() == ["empty", None, "unreadable"]
    assert table.slice(1, 1) == rows_to_table(Detector(lines=True).rows(RECEIPT, "receipt.jpg"))


@each_batch_format
def test_kept_columns_are_repeated_for_each_page_and_renamed(convert_batch):
    two_pages = encode_pil_image(BLANK_IMAGE, "TIFF", save_all=True, append_images=[BLANK_IMAGE])
    batch = pa.table({"id": [7, 8, 9], "tif": [two_pages, None, b"?"], "text": ["a cat", "a dog", None]})
    detector = BatchDetector(image_column="tif", uri_column="id", keep_columns={"text": "caption", "tif": "tif"})

    table = detector(convert_batch(batch))

    assert table.column_names == [*RESULT_SCHEMA.names, "caption", "tif"]
    assert table.select(["uri", "page", "error_code", "caption", "tif"]).to_pydict() == {
        "uri": ["7", "7", "8", "9"],
        "page": [0, 1, None, None],
        "error_code": [None, None, "unreadable", "unsupported_format"],
        "caption": ["a cat", "a cat", "a dog", None],
        "tif": [two_pages, two_pages, None, b"?"],
    }


@pytest.mark.parametrize(
    "batch",
    [
        pa.table({"image": [{"bytes": encode_pil_image(BLANK_IMAGE, "PNG"), "path": None}]}),
        pa.table({"image": pa.FixedShapeTensorArray.from_numpy_ndarray(np.array([BLANK_IMAGE]))}),
        {"image": np.array([BLANK_IMAGE])},
    ],
    ids=["hugging-face-struct", "arrow-tensor", "numpy-tensor"],
)
def test_image_column_may_hold_structs_or_pixels(batch):
    [row] = BatchDetector(image_column="image", uri_column=None)(batch).to_pylist()
    assert (row["uri"], row["error"], row["width"], row["height"]) == (None, None, *BLANK_IMAGE.size)


def test_empty_batch_keeps_the_schema():
    assert BatchDetector()(FILES.slice(0, 0)) == RESULT_SCHEMA.empty_table()
    table = BatchDetector(keep_columns="path")(FILES.slice(0, 0))
    assert table.schema == RESULT_SCHEMA.append(FILES.field("path"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"uri_column": "url"}, "no column 'url'.*bytes, path.*include_paths=True"),
        ({"keep_columns": ["caption"]}, "no column 'caption'"),
        ({"keep_columns": ["width"]}, "two columns named 'width'"),
        ({"image_column": "path"}, "'path' has a value of type str"),
    ],
)
def test_invalid_column_is_named_in_the_error(arguments, message):
    with pytest.raises(EastError, match=message):
        BatchDetector(**arguments)(FILES)


def test_pickled_detector_keeps_its_arguments(monkeypatch, tmp_path):
    shutil.copytree(BUNDLED_MODELS["small"], "model")
    detector = Detector("model", limits=Limits(max_pages=3), recognizer=recognize_widths, lines=True, scale=0.75)
    data = pickle.dumps(detector)
    monkeypatch.chdir(tmp_path)
    copy = pickle.loads(data)
    assert copy.limits == detector.limits
    assert list(copy.rows(RECEIPT)) == list(detector.rows(RECEIPT))


def test_pickle_refers_to_a_bundled_model_by_name():
    assert b"weights" not in pickle.dumps(Detector())
