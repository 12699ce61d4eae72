"""`BatchDetector` and pickling. tests/test_docs.py runs them inside Ray Data."""

import pickle
import shutil

import numpy as np
import pyarrow as pa
import pytest

from east_core import RESULT_SCHEMA, BatchDetector, Detector, EastError, Limits
from east_core.detection.result_schema import rows_to_table
from east_core.model.directory import BUNDLED_MODELS
from tests.support import ROOT

RECEIPT = (ROOT / "examples/receipt.jpg").read_bytes()
FILES = pa.table({"bytes": [b"", RECEIPT, None], "path": ["empty.jpg", "receipt.jpg", "missing.jpg"]})


def recognize_widths(crops, script):
    return [(str(crop.shape[1]), 1.0) for crop in crops]


@pytest.mark.parametrize(
    "batch",
    [FILES, FILES.to_pandas(), {name: np.array(column, object) for name, column in FILES.to_pydict().items()}],
    ids=["pyarrow", "pandas", "numpy"],
)
def test_every_batch_format_gives_the_rows_of_the_detector(batch):
    table = BatchDetector(lines=True)(batch)
    assert table.schema.equals(RESULT_SCHEMA, check_metadata=True)
    assert table["uri"].to_pylist() == FILES["path"].to_pylist()
    assert table["error_code"].to_pylist() == ["empty", None, "unreadable"]
    assert table.slice(1, 1) == rows_to_table(Detector(lines=True).rows(RECEIPT, "receipt.jpg"))


def test_empty_batch_keeps_the_schema():
    assert BatchDetector()(FILES.slice(0, 0)) == RESULT_SCHEMA.empty_table()


def test_missing_path_column_names_the_fix():
    with pytest.raises(EastError, match="include_paths=True"):
        BatchDetector()(FILES.select(["bytes"]))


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
