import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from east_core import Detector, Options
from east_core.datasets.options import ReadOptions
from east_core.datasets.synth import render_sample
from east_core.evaluation import score_detector
from pipelines.dataset import shards, write_dataset
from pipelines.evaluate.model import detect_locally, detect_on_cluster
from pipelines.prepare import load_sample, pair_labels
from pipelines.storage.file_sources import open_file_source
from tests.support import require_executable
from tests.support.labels import WORDS, make_sample, write_files

EXPECTED_SCORES = {"argman_east.zip": [0.8466, 0.7732, 0.8083], "pixellink.zip": [0.8289, 0.8166, 0.8227]}
HIT, IN_IGNORED, FALSE_ALARM = (
    "10,20,110,20,110,50,10,50",
    "160,105,200,105,200,130,160,130",
    "0,150,50,150,50,190,0,190",
)
RESIZED_ROW = {"uri": "a.jpg", "page": None, "width": 40, "height": 30, "detections": []}
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def run_evaluate(east):
    def run(*args):
        result = east("evaluate", *args, "--json")
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return run


@pytest.fixture
def results_arguments(tmp_path):
    """Two images of one word each, and results with a hit at 0.9 and a false alarm at 0.6 in the first."""
    write_dataset(
        [make_sample("x/a.jpg"), make_sample(f"{MARKUP}.jpg", [(WORDS[0][0], MARKUP, False)])], tmp_path / "data"
    )
    write_files(tmp_path / "results", {"res_a.txt": f"{HIT},0.9\n{IN_IGNORED},0.8\n{FALSE_ALARM},0.6\n"})
    return tmp_path / "data", "--results", tmp_path / "results"


@pytest.fixture(scope="module")
def rendered_samples():
    return [replace(render_sample(seed), id=f"{seed}.jpg") for seed in range(3)]


@pytest.mark.parametrize(
    ("format", "labels"),
    [
        ("icdar", "icdar2015_results/gt.zip"),
        ("paddleocr", "formats/icdar2015_test.paddleocr.txt"),
        ("mmocr", "formats/icdar2015_test.mmocr.json"),
        ("coco", "formats/icdar2015_test.coco.json"),
    ],
)
def test_published_results_match_competition_scores_for_any_label_format(
    shared_directory, run_evaluate, tmp_path, format, labels
):
    images, options = open_file_source(shared_directory / "data/icdar2015/test_images"), ReadOptions()
    pairs = pair_labels(format, images, open_file_source(shared_directory / "data" / labels), options).pairs
    dataset = write_dataset((load_sample(images, format, options, pair) for pair in pairs), tmp_path)

    assert str(dataset.totals) == "500 images, 2,077 words, 3,153 ignored, 0 repaired"
    for name, expected in EXPECTED_SCORES.items():
        scores = run_evaluate(tmp_path, "--results", shared_directory / "data/icdar2015_results" / name)
        assert [round(scores[key], 4) for key in ("precision", "recall", "f")] == expected


def test_scored_result_files_support_threshold_sweep(east, run_evaluate, results_arguments):
    scores = run_evaluate(*results_arguments, "--sweep")

    assert (scores["hits"], scores["misses"], scores["false_alarms"], scores["f"]) == (1, 1, 1, 0.5)
    sweep = {point["threshold"]: (point["precision"], point["recall"]) for point in scores["sweep"]}
    assert (min(sweep), sweep[0.6], sweep[0.65], sweep[0.9], sweep[0.95]) == (
        0.6,
        (0.5, 0.5),
        (1, 0.5),
        (1, 0.5),
        (0, 0),
    )
    assert run_evaluate(*results_arguments, "--threshold", 0.7)["precision"] == 1
    assert run_evaluate(*results_arguments, "--protocol", "coco-text")["recall"] == 1 / 3
    text = east("evaluate", *results_arguments, "--sweep")
    assert text.stdout.startswith("precision 0.5000  recall 0.5000  f 0.5000\n")
    assert "No results for 1 of 2 images" in text.stderr


@pytest.mark.parametrize(
    ("files", "flags", "message"),
    [
        ({"res_b.txt": HIT}, [], "res_b.txt: the dataset has no image b"),
        ({"a.txt": HIT}, [], "both have results for x/a.jpg"),
        ({"rows.jsonl": json.dumps(RESIZED_ROW)}, [], "are for 40x30 pixels, not"),
        ({"res_a.txt": "1,2,3"}, [], "res_a.txt, line 1: expected 8 numbers, found 3"),
        ({"res_a.txt": f"{HIT},2015"}, ["--sweep"], "--sweep requires a score"),
        ({"res_a.txt": HIT}, ["--threshold", 0.5], "--threshold requires a score"),
        ({}, ["--scale", 2], "no detection option"),
    ],
)
def test_invalid_results_are_rejected(east, results_arguments, files, flags, message):
    write_files(results_arguments[2], files)
    result = east("evaluate", *results_arguments, *flags)

    assert (result.exit_code > 0, result.stdout) == (True, "")
    assert message in result.stderr


def test_scoring_result_files_imports_no_detector(results_arguments):
    script = "import sys, pipelines.cli as cli; cli.main(sys.argv[1:]); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script, "evaluate", *results_arguments], text=True).split()

    assert "precision" in output
    assert {"ray", "torch", "numba", "cv2", "onnxruntime", "pandas"}.isdisjoint(output)


@pytest.mark.slow
def test_report_draws_errors_and_makes_no_requests(run_evaluate, results_arguments, tmp_path):
    run_evaluate(*results_arguments, "--report", tmp_path / "new/report.html")

    requests = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=require_executable("chromium")).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "new/report.html").as_uri())

        assert page.inner_text("#f") == "0.5000"
        assert [page.locator(f"g.{kind} polygon").count() for kind in ("hit", "miss", "alarm", "ignored")] == [1] * 4
        assert page.text_content("g.miss polygon") == f"Miss: {MARKUP}"
        assert page.locator("img").count() == 0
        page.get_by_role("checkbox", name="False alarm").uncheck()
        assert page.locator("g.alarm polygon").is_hidden()
    assert [url for url in requests if not url.startswith("data:")] == [(tmp_path / "new/report.html").as_uri()]


@pytest.mark.slow
def test_model_score_is_same_through_every_interface(east, run_evaluate, rendered_samples, tmp_path):
    write_files(tmp_path / "images", {item.id: item.image for item in rendered_samples})
    dataset = write_dataset(rendered_samples, "data")
    flags = ["--scale", "0.7,1", "--threshold", 0.8]
    east("detect", tmp_path / "images", *flags, "-o", "rows.jsonl", "--icdar", "submission.zip")

    direct = run_evaluate("data", *flags, "--sweep")

    assert direct["f"] > 0.5
    assert direct["f"] == next(point["f"] for point in direct["sweep"] if point["threshold"] == 0.8)
    assert direct["f"] == run_evaluate("data", "--results", "rows.jsonl")["f"]
    assert direct["f"] == score_detector(Detector(scale="0.7,1", threshold=0.8), dataset).f
    assert direct["f"] == pytest.approx(run_evaluate("data", "--results", "submission.zip")["f"], abs=0.05)  # rounded


def test_cluster_predictions_equal_local_predictions(ray_cluster, s3, rendered_samples, monkeypatch):
    monkeypatch.setattr(shards, "ROW_GROUP_ROWS", 2)
    arguments = write_dataset(rendered_samples, s3), "small", "onnx", Options(scale=1)

    local, remote = dict(detect_locally(*arguments)), dict(detect_on_cluster(*arguments))

    assert sorted(local) == sorted(remote) == [0, 1, 2]
    assert sum(len(predictions.quads) for predictions in local.values()) > 0
    for index, predictions in local.items():
        np.testing.assert_array_equal(predictions.quads, remote[index].quads)
