"""Recognition of the files that east writes, by parsing them: the `is_own` argument of the rule in `outputs`."""

import json
import pickletools
import re
import struct
import zipfile
from collections.abc import Callable
from typing import Any, BinaryIO

from east_core.detection.rows import Row
from east_core.errors import EastError
from pipelines.storage.location import Location

FIRST_RELEASE_ROW_FIELDS = {"uri", "member", "page", "width", "height", "dpi", "detections", "error", "error_code"}
_MAX_PARSED_BYTES = 64 << 20


def make_format_check(check_stream: Callable[[BinaryIO], Any]) -> Callable[[Location], Any]:
    """Return a function that applies `check_stream` to a file, and returns False if that cannot be parsed."""

    def check_file(file: Location) -> Any:
        with file.open() as stream:
            try:
                return check_stream(stream)
            except (EastError, ImportError):
                raise
            except Exception:  # parsers raise many unrelated exception types for another format
                return False

    return check_file


@make_format_check
def is_result_rows(stream: BinaryIO) -> bool:
    return FIRST_RELEASE_ROW_FIELDS <= json.loads(stream.readline(_MAX_PARSED_BYTES)).keys() <= set(Row.__annotations__)


@make_format_check
def is_submission(stream: BinaryIO) -> bool:
    with zipfile.ZipFile(stream) as archive:
        return all(
            re.fullmatch(r"res_[^/]*\.txt", member.filename)
            and member.external_attr == 0o600 << 16  # set by `writestr`; an archived file would have a file type
            and re.fullmatch(rb"((-?\d+,){7}-?\d+\r\n)*", archive.read(member))
            for member in archive.infolist()
        )


@make_format_check
def read_report_kind(stream: BinaryIO) -> str:
    """Return KIND for an HTML page whose title ends in "· east KIND"."""
    from lxml import html

    return html.document_fromstring(stream.read(4096)).findtext("head/title").rsplit("· east ", 1)[1]


def is_evaluation_report(file: Location) -> bool:
    return read_report_kind(file) == "evaluation"


@make_format_check
def is_dataset_manifest(stream: BinaryIO) -> bool:
    return {"format_version", "totals", "shards"} <= json.loads(stream.read(_MAX_PARSED_BYTES)).keys()


@make_format_check
def is_checkpoint(stream: BinaryIO) -> bool:
    """Read the pickle in the zip's first member without running it. A truncated checkpoint is recognized too."""
    signature, name_size, extra_size = struct.unpack("<4s22xHH", stream.read(30))
    stream.read(name_size + extra_size)
    strings = (argument for _, argument, _ in pickletools.genops(stream))  # `in` consumes them: the keys are in order
    return signature == b"PK\3\4" and all(key in strings for key in ("identity", "--data", "model_config"))


@make_format_check
def is_resolved_recipe(stream: BinaryIO) -> bool:
    import yaml

    return {"freeze_batch_norm", "average_steps", "log_every"} <= yaml.safe_load(stream.read(1 << 20)).keys()


@make_format_check
def read_image_kind(stream: BinaryIO) -> str | None:
    from east_core.imaging.markers import read_marker

    return read_marker(stream)


def is_preview(file: Location) -> bool:
    return read_image_kind(file) == "preview"
