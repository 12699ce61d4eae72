"""The overwrite rule holds for every output option of every command."""

import json
import shlex
import shutil
import zipfile
from pathlib import Path
from typing import NamedTuple

import pytest
import typer.main

from pipelines.cli import COMMANDS, build_app
from pipelines.dataset import write_dataset
from pipelines.storage import Location, output_formats
from pipelines.storage.model_outputs import MODEL_FILE_CHECKS
from tests.support import ROOT
from tests.support.documents import make_row
from tests.support.labels import WORDS, make_sample
from tests.support.pages import RenderedPage, encode_pil_image

PAGE_IMAGE = RenderedPage(300, 100).fill(22).image
RELEASED_OUTPUTS = ROOT / "tests/fixtures/format_v1"


class OutputOption(NamedTuple):
    arguments: str
    """The command's other arguments."""
    inputs: tuple
    """Paths that the command reads."""
    written_paths: tuple = ()
    """For a directory: the paths below it that the command writes or deletes."""


MODEL_FILES = ("config.json", "model.safetensors", "model.onnx")
RUN_FILES = ("checkpoint.pt", "resolved-recipe.yaml", "model/my_model.py", "model/config.json", "_ray/notes.txt")
DETECT_INPUTS = ("photos", "photos/a.png")
OUTPUT_OPTIONS = {
    ("detect", "--output"): OutputOption("photos", DETECT_INPUTS),
    ("detect", "--icdar"): OutputOption("photos", DETECT_INPUTS),
    ("detect", "--draw"): OutputOption("photos", DETECT_INPUTS, ("a.png.png", "a.png.0.png")),
    ("detect", "--crops"): OutputOption("photos", DETECT_INPUTS, ("a.png/0-0000.png",)),
    ("detect", "--cvat"): OutputOption("photos", DETECT_INPUTS, ("labels.json", "images/a.png")),
    ("detect", "--label-studio"): OutputOption("photos", DETECT_INPUTS, ("tasks.json", "images/a.png")),
    ("detect", "--pdf"): OutputOption("photos --recognizer tesseract", ("photos/a.png",), ("a.png.pdf",)),
    ("convert", "--output"): OutputOption("words.jsonl --to pdf", ("words.jsonl", "photos/a.png"), ("a.png.pdf",)),
    ("train-orientation", "--output"): OutputOption("--data dataset --model model", ("dataset", "model"), MODEL_FILES),
    ("batch", "--output"): OutputOption("photos --overwrite", DETECT_INPUTS, ("_job.json", "_summary.json")),
    ("prepare", "--output"): OutputOption(
        "--format icdar --images photos --labels labels --overwrite", ("photos", "labels"), ("_dataset.json",)
    ),
    ("synth", "--output"): OutputOption("--count 1 --backgrounds photos --overwrite", ("photos",), ("_dataset.json",)),
    ("preview", "--output"): OutputOption("dataset", ("dataset", "dataset/_dataset.json")),
    ("train", "--output"): OutputOption(
        "run/resolved-recipe.yaml --data dataset --overwrite", ("dataset", "run", "run/resolved-recipe.yaml"), RUN_FILES
    ),
    ("report", "--output"): OutputOption("words.jsonl", ("words.jsonl", "photos/a.png")),
    ("evaluate", "--report"): OutputOption("dataset --results rows.jsonl", ("rows.jsonl", "dataset/_dataset.json")),
    ("export", "--output"): OutputOption(
        "model --int8 --data dataset --overwrite", ("dataset", "model/model.safetensors"), MODEL_FILES
    ),
}
# Options that take free text but name nothing that the command writes.
OTHER_OPTIONS = {
    *("--model", "--recognizer", "--scale", "--uri-column", "--image-column", "--id-column", "--host", "--images"),
    *("--labels", "--split", "--category", "--fonts", "--backgrounds", "--words", "--recipe", "--set", "--data"),
    *("--val", "--register", "--results", "--address", "--env", "--working-dir", "--runtime-env"),
    *("--handwriting-fonts", "--find"),
}


def find_text_options():
    """Return (command, flag) for each option of the CLI that accepts a path."""
    return [
        (name, max(option.opts, key=len))
        for name in COMMANDS
        for option in typer.main.get_command(build_app(name)).commands[name].params
        if option.opts[0].startswith("-") and option.type_descriptor.annotation in (str, Path, list[str], list[Path])
    ]


def write_file(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data)


def read_all_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def _input_files(_temporary_working_directory):
    image = encode_pil_image(PAGE_IMAGE, "PNG")
    write_file("photos/a.png", image)
    write_file("labels/gt_a.txt", b"1,1,50,1,50,20,1,20,word\n")
    write_file("rows.jsonl", b'{"uri":"a.png","member":null,"page":0,"detections":[],"error":null}\n')
    write_file(
        "words.jsonl", json.dumps(make_row([], PAGE_IMAGE.size, uri=str(Path("photos/a.png").absolute()))).encode()
    )
    write_dataset([make_sample("a.png", WORDS, image)], "dataset")
    for name in ("model", "run"):
        shutil.copytree(RELEASED_OUTPUTS / name, name)


@pytest.mark.parametrize("target_kind", ["user file", "user directory", "input"])
@pytest.mark.parametrize(("command", "flag"), [item for item in find_text_options() if item[1] not in OTHER_OPTIONS])
def test_output_option_loses_no_file(east, command, flag, target_kind):
    assert (command, flag) in OUTPUT_OPTIONS, "add the new option to OUTPUT_OPTIONS, or else to OTHER_OPTIONS"
    option, user_image = OUTPUT_OPTIONS[command, flag], encode_pil_image(PAGE_IMAGE.rotate(180), "PNG")
    targets = {"user file": ["user.png", "user.json"], "input": option.inputs}.get(target_kind)
    if target_kind == "user file":
        write_file("user.png", user_image)
        write_file("user.json", b'{"uri": "notes"}')
    elif target_kind == "user directory":  # one directory for each conflict, so that no check hides another
        paths = option.written_paths or ("notes.txt",)
        targets = [f"user-{index}.png" for index in range(len(paths))]
        for directory, path in zip(targets, paths, strict=True):
            write_file(f"{directory}/{path}", user_image if path.endswith(".png") else b'{"notes": 1}')

    files_before = read_all_files()
    for target in targets:
        result = east(command, *shlex.split(option.arguments), flag, target)
        assert files_before.items() <= read_all_files().items(), target
        if (flag, target) != ("--draw", "photos"):  # drawings may be stored next to the inputs
            assert result.exit_code != 0, target
            assert target in result.stderr or "must end in" in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "detect photos -o photos/rows.jsonl --icdar out/results.zip --draw out --crops out",
        "evaluate dataset --results rows.jsonl --report report.html",
        "report words.jsonl -o report.html",
        *(f"preview dataset --count 1 --set crop_size=64 -o preview.{suffix}" for suffix in ("jpg", "png", "webp")),
    ],
)
def test_repeated_command_replaces_its_own_outputs(east, arguments):
    assert east(*arguments.split()).exit_code == 0
    paths = read_all_files().keys()
    result = east(*arguments.split())
    assert result.exit_code == 0, result.stderr
    assert read_all_files().keys() == paths


def test_input_is_recognized_through_links(east):
    Path("symlink.jsonl").symlink_to("rows.jsonl")
    Path("hardlink.jsonl").hardlink_to("rows.jsonl")
    for name in ("symlink.jsonl", "hardlink.jsonl"):
        assert "both an input and an output" in east("detect", "rows.jsonl", "-o", name).stderr


def test_empty_file_and_device_are_valid_outputs(east):
    Path("empty").touch()
    for name in ("empty", "/dev/null"):
        assert east("detect", "photos", "-o", name).exit_code == 0
    assert Path("empty").stat().st_size


def test_two_outputs_cannot_share_a_path(east):
    assert "given for two outputs" in east("detect", "photos", "-o", "out", "--icdar", "./out").stderr


def test_submission_of_another_detector_is_kept(east):
    write_file("res_a.txt", b"1,1,50,1,50,20,1,20\r\n")
    with zipfile.ZipFile("other.zip", "w") as archive:
        archive.write("res_a.txt")
    assert "not an earlier output" in east("detect", "photos", "--icdar", "other.zip").stderr


@pytest.mark.parametrize(
    ("is_own", "path"),
    [
        (output_formats.is_checkpoint, RELEASED_OUTPUTS / "run/checkpoint.pt"),
        (output_formats.is_resolved_recipe, RELEASED_OUTPUTS / "run/resolved-recipe.yaml"),
        (output_formats.is_dataset_manifest, RELEASED_OUTPUTS / "dataset/_dataset.json"),
        *((MODEL_FILE_CHECKS[name], RELEASED_OUTPUTS / "model" / name) for name in MODEL_FILES),
        *((MODEL_FILE_CHECKS[path.name], path) for path in sorted(ROOT.glob("east_core/weights/orientation.*"))),
    ],
)
def test_file_that_only_quotes_an_output_is_not_recognized(is_own, path):
    write_file("notes", b"Notes on this file\n" + path.read_bytes())
    assert is_own(Location.parse(path))
    assert not is_own(Location.parse("notes"))


def test_rows_with_a_field_that_a_user_added_are_kept(east):
    write_file("words.jsonl", json.dumps(make_row([]) | {"label": 1}).encode())
    assert "not an earlier output" in east("detect", "photos", "-o", "words.jsonl").stderr


def test_train_does_not_overwrite_its_start_model(east):
    shutil.copytree("model", "run/model")
    result = east("train", "finetune", "--data", "dataset", "--set", "start=run/model", "-o", "run", "--overwrite")
    assert "run/model is both an input and an output" in result.stderr
