import io
import json
import os
import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from PIL import Image

from east_core import Detector
from east_core.detection.result_schema import rows_to_table
from east_core.imaging.drawing import encode_image
from tests.support import EAST
from tests.support.pages import RenderedPage, encode_pil_image

PAGE = RenderedPage(300, 100).fill(22)


@pytest.fixture
def input_directory():
    for name in "in/a/x.png", "in/b/x.png", "in/no suffix":
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        PAGE.image.save(name, "PNG")
    Path("in/two.pdf").write_bytes(
        encode_pil_image(PAGE.image, "PDF", save_all=True, append_images=[PAGE.image.copy()], resolution=200)
    )
    Path("in/notes.txt").write_text("not an image")
    Path("in/a/._x.png").write_bytes(b"\0\5\26\7")
    Path("in/b/loop").symlink_to("..")
    return Path("in").absolute()


def parse_rows(text):
    return [json.loads(line) for line in text.splitlines()]


def test_directory_gives_the_same_rows_as_the_python_api(east, input_directory):
    result = east("detect", "in")
    files = [input_directory / name for name in ("a/x.png", "b/x.png", "no suffix", "two.pdf")]
    assert parse_rows(result.stdout) == [row for file in files for row in Detector().rows(file, str(file))]
    assert (result.exit_code, result.stderr) == (0, "Skipped 2 files of other types.\n")
    assert rows_to_table(parse_rows(result.stdout)).num_rows == 5


def test_unreadable_file_gets_an_error_row_and_does_not_stop_the_run(east, input_directory):
    Path("empty.jpg").touch()
    result = east("detect", "empty.jpg", "missing.png", "in/a/x.png", "-o", "new/rows.jsonl")
    assert [row["error_code"] for row in parse_rows(Path("new/rows.jsonl").read_text())] == ["empty", "not_found", None]
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (1, "", 2)


def test_output_images_have_unique_names_and_are_not_read_as_inputs(east, input_directory):
    for _ in range(2):
        rows = parse_rows(east("detect", "in", "--draw", "in/drawn", "--crops", "crops", "--crop-height", 32).stdout)
    drawn = sorted(str(path.relative_to("in/drawn")) for path in Path("in/drawn").rglob("*.png"))
    assert drawn == ["a/x.png.png", "b/x.png.png", "no suffix.png", "two.pdf.0.png", "two.pdf.1.png"]
    crops = [path for path in Path("crops").rglob("*.png") if path.is_file()]
    assert len(crops) == sum(len(row["detections"]) for row in rows) > 0
    assert {Image.open(path).height for path in crops} == {32}


def test_icdar_submission_contains_the_quads(east, input_directory):
    [row] = parse_rows(east("detect", "in/a", "--icdar", "results.zip").stdout)
    assert len(zipfile.ZipFile("results.zip").read("res_x.txt").splitlines()) == len(row["detections"]) > 0


def test_unreadable_directory_and_symlink_loop_do_not_stop_the_run(east, input_directory, deny_listing):
    Path("in/a/lost+found").mkdir()
    deny_listing("lost+found")
    for name in "self", "self.png":
        Path("in/a", name).symlink_to(name)
    result = east("detect", "in/a", "--draw", "drawn")
    error_codes = {Path(row["uri"]).name: row["error_code"] for row in parse_rows(result.stdout)}
    assert error_codes == {"lost+found": "forbidden", "self.png": "unreadable", "x.png": None}
    assert result.exit_code == 1


@pytest.mark.parametrize("drawing_directory", ["in", "in/b"])
def test_drawings_among_the_inputs_are_skipped_and_hide_no_input(east, input_directory, drawing_directory):
    expected = east("detect", "in").stdout
    for arguments in ["--draw", drawing_directory], ["--draw", drawing_directory], []:
        result = east("detect", "in", *arguments)
        assert result.stdout == expected
    assert "Skipped 5 files that east wrote" in result.stderr


def test_crops_of_an_earlier_run_are_replaced_and_other_files_are_kept(east, input_directory):
    east("detect", "in/a", "--crops", "crops")
    Path("crops/x.png/notes.txt").write_text("user data")
    word_count = len(list(Path("crops/x.png").glob("*.png")))
    [row] = parse_rows(east("detect", "in/a", "--lines", "--crops", "crops").stdout)
    assert len(list(Path("crops/x.png").glob("*.png"))) == len(row["detections"]) < word_count
    assert Path("crops/x.png/notes.txt").exists()


@pytest.mark.parametrize(("flag", "path"), [("--draw", "out/x.png.png"), ("--crops", "out/x.png/0-0000.png")])
def test_image_that_a_user_wrote_with_opencv_is_kept(east, input_directory, flag, path):
    [page] = Detector().detect("in/a/x.png")
    user_image = encode_image(page.draw()) + b"east-ray:drawing east-ray:crop"
    Path(path).parent.mkdir(parents=True)
    Path(path).write_bytes(user_image)
    assert "not an earlier output" in east("detect", "in/a", flag, "out").stderr
    assert Path(path).read_bytes() == user_image


def test_run_without_a_readable_page_keeps_earlier_results(east, input_directory):
    outputs = "-o", "rows.jsonl", "--icdar", "results.zip", "--draw", "drawn"
    east("detect", "in/a/x.png", *outputs)
    expected = {name: Path(name).read_bytes() for name in ("rows.jsonl", "results.zip", "drawn/x.png.png")}
    result = east("detect", "mistyped/x.png", *outputs)
    assert (result.exit_code, "keeps its earlier results" in result.stderr) == (1, True)
    assert {name: Path(name).read_bytes() for name in expected} == expected

    east("detect", "mistyped", "in/b/x.png", "-o", "rows.jsonl")
    assert [row["error_code"] for row in parse_rows(Path("rows.jsonl").read_text())] == ["not_found", None]


def test_icdar_submission_is_written_into_a_pipe(east, input_directory):
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        assert east("detect", "in/a", "--icdar", "pipe").exit_code == 0
        assert Path("pipe").is_fifo()
        assert zipfile.ZipFile(io.BytesIO(reader.read())).namelist() == ["res_x.txt"]


def test_every_page_has_its_own_drawing_whatever_the_names(east, input_directory):
    for name in "two.pdf.1", "n" * 249 + ".png", "n" * 249 + ".jpg", "caf\udce9.png":
        PAGE.image.save(Path("in", name), "PNG")
    for _ in range(2):
        result = east("detect", "in", "--draw", "drawn")
        assert (result.exit_code, len(list(Path("drawn").rglob("*.png")))) == (0, len(parse_rows(result.stdout)))
    assert east("detect", "in/caf\udce9.png", "--icdar", "results.zip").exit_code == 0
    assert zipfile.ZipFile("results.zip").namelist() == ["res_caf%E9.txt"]


def test_escape_sequence_in_a_name_does_not_reach_the_terminal(east):
    for name in "\x1b]0;title\x07.png", "s3://\x1b]0;title\x07":  # an error row, and an error of the command
        assert "\\x1b]0;title\\x07" in east("detect", name).stderr


def test_page_over_the_crop_limit_gets_an_error_row(east, input_directory):
    [row] = parse_rows(east("detect", "in/a", "--crops", "crops", "--max-crop-pixels", 100).stdout)
    assert (row["error_code"], row["page"], Path("crops").exists()) == ("too_many_pixels", 0, False)


@pytest.mark.slow
def test_detection_does_not_import_torch_ray_or_mlflow(input_directory):
    code = "import sys; from pipelines.cli import main; main(['detect', 'in', '--engine', 'onnx']); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "onnxruntime" in modules
    assert not {"torch", "ray", "mlflow", "scipy.linalg"} & set(modules)


def test_invalid_files_are_rejected_within_two_gigabytes(shared_directory):
    codes = {
        "empty.jpg": "empty",
        "truncated.jpg": "corrupt",
        "not_found.jpg": "unsupported_format",
        "60000x60000.png": "too_many_pixels",
        "locked.pdf": "encrypted",
    }
    result = subprocess.run(
        [EAST, "detect", "--engine", "onnx", *(shared_directory / "cases" / name for name in codes)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9,) * 2),
        capture_output=True,
        text=True,
    )
    assert [row["error_code"] for row in parse_rows(result.stdout)] == list(codes.values())
