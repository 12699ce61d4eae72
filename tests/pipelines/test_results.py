import json
import pickle
from pathlib import Path

import pytest

from east_core.detection.result_schema import RESULT_SCHEMA
from east_core.errors import EastError
from pipelines import results
from pipelines.results import list_result_chunks
from pipelines.storage import Location
from tests.support import ROOT


def make_row(uri, page=0):
    detection = {"quad": [[0, 0], [9, 0], [9, 5], [0, 5]], "score": 0.5, "line": 0}
    size = {"width": 10, "height": 10, "dpi": None}
    return {
        "uri": uri,
        "member": None,
        "page": page,
        **size,
        "detections": [detection],
        "error": None,
        "error_code": None,
    }


def write_lines(lines, line_end="\n", encoding="utf-8"):
    Path("rows.jsonl").write_bytes("".join(line + line_end for line in lines).encode(encoding))
    return Location.parse("rows.jsonl")


@pytest.mark.parametrize("chunk_bytes", [1, 150, 700, 10**6])
@pytest.mark.parametrize(("line_end", "encoding"), [("\n", "utf-8"), ("\r\n\r\n", "utf-8-sig")])
def test_json_lines_chunks_hold_each_row_once_and_each_input_whole(monkeypatch, chunk_bytes, line_end, encoding):
    monkeypatch.setattr(results, "JSON_CHUNK_BYTES", chunk_bytes)
    expected = [[(f"/{index}.pdf", page) for page in range(1 + index % 4)] for index in range(20)]
    file = write_lines((json.dumps(make_row(*key)) for keys in expected for key in keys), line_end, encoding)
    chunks = pickle.loads(pickle.dumps(list_result_chunks(file)))
    assert (len(chunks) > 1) == (chunk_bytes < 10**6)
    inputs = [rows for chunk in chunks for _, rows in chunk.iter_inputs()]
    assert [[(row["uri"], row["page"]) for row in rows] for rows in inputs] == expected


def test_json_lines_become_tables_even_with_a_name_that_is_not_utf8():
    [chunk] = list_result_chunks(write_lines([json.dumps(make_row("/caf\udce9.png") | {"text": None})]))
    [table] = chunk.iter_tables(["uri", "rotation"])
    assert table.to_pylist() == [{"uri": "/caf\\xe9.png", "rotation": None}]


def test_batch_output_of_the_first_format_has_the_current_schema():
    chunks = list_result_chunks(Location.parse(ROOT / "tests/fixtures/format_v1/batch_output"))
    assert all(table.schema.equals(RESULT_SCHEMA) for chunk in chunks for table in chunk.iter_tables())
    assert [len(row["detections"]) for chunk in chunks for row in chunk.iter_rows()] == [1] * 4


@pytest.mark.parametrize("line", ['{"uri": "/a.png", "mem', "[1]", json.dumps(make_row("/a.png") | {"width": "wide"})])
def test_invalid_line_is_named(line):
    [chunk] = list_result_chunks(write_lines([json.dumps(make_row("/a.png")), "", line]))
    with pytest.raises(EastError, match=r"rows\.jsonl, line 3: expected a result row"):
        list(chunk.iter_rows())


def test_missing_empty_and_foreign_results_are_rejected():
    with pytest.raises(EastError, match="no such file"):
        list_result_chunks(Location.parse("missing"))
    for location in (write_lines([""]), Location.parse(".")):
        with pytest.raises(EastError, match="has no result rows"):
            list_result_chunks(location)
