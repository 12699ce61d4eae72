"""Parts as other tools and later versions read them."""

import pickle
import shutil
import tracemalloc
from contextlib import closing
from itertools import count

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import ray.data

from east_core.detection.result_schema import RESULT_SCHEMA
from pipelines.batch.output_settings import OutputSettings
from pipelines.batch.parts import PartWriter
from pipelines.batch.row_buffer import RowBuffer
from pipelines.storage import Location
from tests.support import ROOT
from tests.support.batch import find_duplicate_rows, make_word_image, make_word_images, read_rows, write_files
from tests.support.batch_run import run_until_killed
from tests.support.object_stores import BUCKET

FIXTURES = ROOT / "tests/fixtures/format_v1"
RELEASED_SMALL_DIGEST = "6da93b9e09ee24121e63ee8f4fd376eccd1de6f6728e5bf54b21dcb5d2f6105e"


def test_documented_readers_see_each_row_once(start_run, ray_cluster, tmp_path, output_directory):
    """The output has a part with only an error row, and one that is empty after pruning."""
    source = write_files(tmp_path / "in", make_word_images(3) | {"bad.png": b"?"})
    start_run([source], output_directory, part_files=1).finish()
    (source / "000.png").unlink()
    start_run([source], output_directory, prune=True).finish().output.write_summary({})
    path = str(output_directory)
    tables = {
        "pyarrow": pyarrow.dataset.dataset(path).to_table().to_pylist(),
        "pandas": pd.read_parquet(path).to_dict("records"),
        "DuckDB": duckdb.read_parquet(path).df().to_dict("records"),
        "DuckDB glob": duckdb.sql(f"FROM '{path}/*.parquet'").df().to_dict("records"),
        "Polars": pl.read_parquet(f"{path}/*.parquet").to_dicts(),
        "Ray Data": ray.data.read_parquet(path).take_all(),
    }
    expected = [(f"{source}/001.png", 1), (f"{source}/002.png", 1), (f"{source}/bad.png", 0)]
    for reader, rows in tables.items():
        assert sorted((row["uri"], len(row["detections"])) for row in rows) == expected, reader


@pytest.mark.parametrize("flags", [{}, {"limit": 1}], ids=str)
def test_version_1_output_upgrades_at_every_kill_point(start_run, s3_server, output_directory, flags):
    source = Location.parse(f"s3://{BUCKET}/format-v1/batch_inputs")  # the stored rows and plans contain this URI
    source.upload(FIXTURES / "batch_inputs")
    write_files(source, {"1.png": make_word_image(30)})  # the stored plan implies another size
    settings = OutputSettings({"model_hash": "new digest"}, bundled_model="small")

    for write_count in count():
        shutil.rmtree(output_directory, ignore_errors=True)
        shutil.copytree(FIXTURES / "batch_output", output_directory)
        is_complete = run_until_killed(
            lambda: start_run([source], output_directory, settings, **flags).finish(), write_count
        )
        assert not find_duplicate_rows(read_rows(output_directory))
        run = start_run([source], output_directory, settings).finish()
        assert [row["width"] for row in read_rows(output_directory)] == [160, 190, 162, 163, 164, 165]
        assert run.sum_counts().files_by_model == {RELEASED_SMALL_DIGEST: 3, "new digest": 3}
        assert [pq.read_schema(path) for path in output_directory.rglob("*.parquet")] == [RESULT_SCHEMA] * 3
        if is_complete:
            break
    assert write_count > 5
    assert not start_run([source], output_directory, settings).tasks


def test_memory_is_bounded_for_rows_with_crops(tmp_path):
    generator, pool = np.random.default_rng(0), pyarrow.default_memory_pool()
    initial_bytes, peak_arrow_bytes = pool.bytes_allocated(), 0
    tracemalloc.start()
    with closing(RowBuffer()) as rows, (tmp_path / "part.parquet").open("wb") as file:
        for page in range(200):
            detection = {"quad": [[0, 0]] * 4, "score": 1, "line": 0, "crop": generator.bytes(1 << 20)}
            rows.append(pickle.dumps({"uri": "a.pdf", "page": page, "detections": [detection]}))
        writer = PartWriter(file)
        for row, pickled_size in rows:
            writer.write_row(row, pickled_size)
            peak_arrow_bytes = max(peak_arrow_bytes, pool.bytes_allocated() - initial_bytes)
        writer.finish([], [])
    _, peak_python_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_arrow_bytes + peak_python_bytes < 120 << 20
    assert pq.read_table(tmp_path / "part.parquet", columns=["page"])["page"].to_pylist() == list(range(200))
