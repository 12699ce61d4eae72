"""Recognition of the files that east writes, as the `is_own` argument of the overwrite rule in `outputs`.

Each function looks at a file's contents: a name alone does not show who wrote a file.
"""

import re
import zipfile
from typing import TYPE_CHECKING

from pipelines.storage.location import Location
from pipelines.storage.outputs import get_marker, has_marker, read_head, read_tail

if TYPE_CHECKING:
    import numpy as np

_HEADER_BYTES = 1 << 20  # more than the tensor index of any model or checkpoint
_EXIF_SOFTWARE_TAG = 0x0131
_SUBMISSION_MEMBER = re.compile(rb"((-?\d+,){7}-?\d+\r\n)*")


def is_result_rows(file: Location) -> bool:
    """Return whether `file` is the JSON Lines output of `east detect`."""
    return bool(re.match(rb'\{"uri":".*?","member":null,"page":', read_head(file, _HEADER_BYTES)))


def is_submission(file: Location) -> bool:
    """Return whether `file` is a zip with only `res_NAME.txt` members, as `write_submission` creates them."""
    try:
        with file.open() as stream, zipfile.ZipFile(stream) as archive:
            return all(
                re.fullmatch(r"res_[^/]*\.txt", member.filename)
                and member.external_attr == 0o600 << 16  # set by `writestr`; an archived file would have a file type
                and _SUBMISSION_MEMBER.fullmatch(archive.read(member))
                for member in archive.infolist()
            )
    except zipfile.BadZipFile:
        return False


def is_evaluation_report(file: Location) -> bool:
    return "· east evaluation</title>".encode() in read_head(file)


def is_dataset_manifest(file: Location) -> bool:
    return _has_all(read_head(file), '"format_version"', '"totals"')


def is_model_config(file: Location) -> bool:
    return _has_all(read_head(file), '"format_version"', '"network"', '"backbone"')


def is_model_weights(file: Location) -> bool:
    return _has_all(read_head(file, _HEADER_BYTES), '"backbone.', '"merge.', '"final.', '"head.')


def is_model_graph(file: Location) -> bool:
    return _has_all(read_tail(file), "east.network_digest")


def is_orientation_weights(file: Location) -> bool:
    return _has_all(read_head(file), '"0.weight"', '"16.running_mean"', '"20.bias"', '"shape":[15,128]')


def is_orientation_graph(file: Location) -> bool:
    return _has_all(read_tail(file), "patches", "logits", "count")


def is_checkpoint(file: Location) -> bool:
    """Return whether `file` starts like a training checkpoint, so that a truncated one is recognized too."""
    return _has_all(read_head(file, _HEADER_BYTES), "data.pkl", "identity", "--data", "model_config")


def is_resolved_recipe(file: Location) -> bool:
    """Return whether `file` has the top-level keys of the resolved recipe that `east train` writes."""
    return _has_all(read_head(file, _HEADER_BYTES), "\nfreeze_batch_norm:", "\naverage_steps:", "\nlog_every:")


def is_preview(file: Location) -> bool:
    return has_marker(file, "preview")


def encode_marked_image(pixels: "np.ndarray", kind: str, suffix: str = ".png") -> bytes:
    """Encode (H, W, 3) RGB `pixels` in the format of `suffix`, with the marker of `kind` as the EXIF Software tag."""
    from PIL import Image

    from east_core.imaging.drawing import encode_image

    exif = Image.Exif()
    exif[_EXIF_SOFTWARE_TAG] = get_marker(kind)
    return encode_image(pixels, suffix, exif.tobytes().removeprefix(b"Exif\0\0"))


def _has_all(data: bytes, *texts: str) -> bool:
    return all(text.encode() in data for text in texts)
