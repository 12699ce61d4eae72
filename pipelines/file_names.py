"""Names of output files that are derived from the names of inputs."""

import hashlib
import os

MAX_NAME_BYTES = 255


def shorten_name(name: str, suffix_bytes: int) -> str:
    """Return the file name `name`, cut and made unique by a hash if a suffix of `suffix_bytes` would not fit."""
    encoded, max_bytes = os.fsencode(name), MAX_NAME_BYTES - suffix_bytes
    if len(encoded) <= max_bytes:
        return name
    digest = hashlib.sha256(encoded).hexdigest()[:12]
    return f"{encoded[: max_bytes - len(digest) - 1].decode(errors='ignore')}~{digest}"
