"""Parts as other tools and later versions read them."""

import pickle
import tracemalloc
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import ray.data

from pipelines.batch.state.parts import PartWriter
from pipelines.batch.workers.isolated_detector import RowBuffer
from tests.support.batch import make_word_image, make_word_images, write_files


@pytest.mark.slow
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


def test_reader_with_the_footer_of_a_replaced_part_fails_instead_of_reading_other_rows(
    start_run, tmp_path, output_directory
):
    """DuckDB and Arrow's datasets open a file once for its footer and again for its data."""
    source = write_files(tmp_path / "in", make_word_images(3))
    start_run([source], output_directory).finish()
    [part] = output_directory.glob("part-*")
    for index in range(10):
        old_footer = pq.read_metadata(part)
        write_files(source, {f"00{index % 3}.png": make_word_image(index + 3)})
        start_run([source], output_directory).finish()
        for column in ("uri", "width", "detections"):
            with pytest.raises((OSError, pa.ArrowException)):
                pq.ParquetFile(part, metadata=old_footer).read([column])


@pytest.mark.slow
def test_memory_is_bounded_for_rows_with_crops(monkeypatch):
    monkeypatch.setattr("pipelines.batch.state.parts._MAX_IN_MEMORY_PART_BYTES", 1)  # exclude the encoded part
    generator, pool = np.random.default_rng(0), pyarrow.default_memory_pool()
    initial_bytes, peak_arrow_bytes = pool.bytes_allocated(), 0
    tracemalloc.start()
    with closing(RowBuffer()) as rows:
        for page in range(200):
            detection = {"quad": [[0, 0]] * 4, "score": 1, "line": 0, "crop": generator.bytes(1 << 20)}
            rows.append(pickle.dumps({"uri": "a.pdf", "page": page, "detections": [detection]}), None)
        writer = PartWriter()
        for pickled_row, _ in rows:
            writer.write_row(pickle.loads(pickled_row), len(pickled_row))
            peak_arrow_bytes = max(peak_arrow_bytes, pool.bytes_allocated() - initial_bytes)
        encoded_part = writer.finish([])
    _, peak_python_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_arrow_bytes + peak_python_bytes < 120 << 20
    assert pq.read_table(encoded_part, columns=["page"])["page"].to_pylist() == list(range(200))
