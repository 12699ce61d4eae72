"""The output directory: the name of each input's document, and the record of what east wrote there.

A text file cannot carry a marker, and users correct documents in place. So each document has a record with its digest,
and only a document that still has that digest is replaced.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, NamedTuple, Self

from east_core.errors import EastError, ErrorCode, FileError
from east_core.formats.documents import DocumentFormat
from east_core.imaging.decoding import has_image_suffix
from pipelines.file_names import shorten_name
from pipelines.results import InputKey
from pipelines.storage import Location
from pipelines.storage.outputs import check_output_files

_STATE_DIRECTORY = ".east-convert"
_SUFFIXES = {"pdf": ".pdf", "text": ".txt", "hocr": ".hocr", "alto": ".xml"}
_MAX_PATH_BYTES = 700  # an object's key, with the output's prefix, has at most 1,024


class DocumentRecord(NamedTuple):
    """What east knows about a document that it wrote. The fields are SHA-256 digests, and keys of the stored JSON."""

    source: str
    """Of the input's key."""
    fingerprint: str
    """Of everything that determines the contents."""
    contents: str


@dataclass(frozen=True)
class DocumentDirectory:
    """Names documents after their inputs' paths relative to the first of the URI prefixes `roots` that matches."""

    location: Location
    document_format: DocumentFormat
    roots: tuple[str, ...]

    @classmethod
    def open(cls, location: Location, document_format: DocumentFormat, root: str) -> Self:
        """Return the directory for inputs below the prefix `root`. Earlier roots go first, so no name changes."""
        roots = _read_json(location / _STATE_DIRECTORY / "roots.json") or []
        if not root.startswith(tuple(roots)):
            roots.append(root)
        return cls(location, document_format, tuple(roots))

    def save_roots(self) -> None:
        if _read_json(file := self.location / _STATE_DIRECTORY / "roots.json") != list(self.roots):
            file.write_bytes(json.dumps(self.roots).encode())

    def get_location(self, key: InputKey) -> Location:
        """Return where the document of `key` belongs. It is inside this directory, whatever the input's name."""
        root = next(root for root in self.roots if key.uri.startswith(root))
        path = key.uri.removeprefix(root)
        if key.member is not None:
            path += "/" + key.member.removeprefix("./")
        if not self.location.is_local:
            path = os.fsencode(path).decode(errors="backslashreplace")
        parts = [part for part in path.replace("\0", "").split("/") if part not in ("", ".", "..", _STATE_DIRECTORY)]
        *directories, name = parts or ["_"]
        if len(os.fsencode(path)) > _MAX_PATH_BYTES:
            directories = directories[:1]
        if "/".join([*directories, name]) != path or key.occurrence:
            suffix = f"~{compute_digest(key)[:12]}{_SUFFIXES[self.document_format]}"
        else:
            suffix = self._choose_suffix(name)
        parts = [*(shorten_name(part, 0) for part in directories), shorten_name(name, len(suffix)) + suffix]
        return self.location / "/".join(parts)

    def _choose_suffix(self, name: str) -> str:
        """Return what follows the input's `name` in its document's name. No two names give the same result."""
        if self.document_format is not DocumentFormat.PDF:
            return _SUFFIXES[self.document_format]
        if not has_image_suffix(name):
            return ".pdf.pdf"  # scan.pdf is the document of scan.pdf, not of scan
        is_plain_pdf = name.lower().endswith(".pdf") and not has_image_suffix(PurePosixPath(name).stem)
        return "" if is_plain_pdf else ".pdf"

    def is_current(self, key: InputKey, fingerprint: str) -> bool:
        """Return whether the document of `key` exists and was made for `fingerprint`. It may have been edited since."""
        document = self.get_location(key)
        record = read_record(self.location, document)
        return record is not None and record.fingerprint == fingerprint and document.is_file()

    def check_documents(self, keys: Sequence[InputKey], new_digest: str | None = None) -> None:
        """Raise EastError unless each document of `keys` is missing, is as east wrote it, or has `new_digest`."""
        keys_by_document = {self.get_location(key): key for key in keys}

        def is_replaceable(document: Location) -> bool:
            digest = hashlib.sha256(document.read_bytes()).hexdigest()
            if digest == new_digest:
                return True
            record = read_record(self.location, document)
            if record and record.contents != digest:
                raise EastError(f"{document} was edited after east wrote it; delete it, or choose another output")
            if record and record.source != compute_digest(keys_by_document[document]):
                raise EastError(f"{document} is the document of another input; delete it, or choose another output")
            return record is not None

        check_output_files(keys_by_document, is_replaceable, (Location.parse(key.uri) for key in keys))

    def write_document(self, key: InputKey, fingerprint: str, contents: bytes) -> None:
        """Write the document, then its record. After a kill between the two, the next run finds equal contents."""
        document = self.get_location(key)
        record = DocumentRecord(compute_digest(key), fingerprint, hashlib.sha256(contents).hexdigest())
        self.check_documents([key], record.contents)
        document.write_bytes(contents)
        _get_record_location(self.location, document).write_bytes(json.dumps(record._asdict()).encode())


def read_record(directory: Location, document: Location) -> DocumentRecord | None:
    """Return the record of `document`, or None if east did not write it into `directory`."""
    fields = _read_json(_get_record_location(directory, document))
    return DocumentRecord(**fields) if fields else None


def compute_digest(value: object) -> str:
    """Return the SHA-256 of `value` as JSON."""
    return hashlib.sha256(json.dumps(value, default=bytes.hex).encode()).hexdigest()


def _get_record_location(directory: Location, document: Location) -> Location:
    digest = compute_digest(document.relative_to(directory))
    return directory / _STATE_DIRECTORY / digest[:2] / digest[2:32]


def _read_json(file: Location) -> Any:
    """Return the contents of a state file, or None if it is missing."""
    try:
        return json.loads(file.read_bytes())
    except FileError as error:
        if error.code is not ErrorCode.NOT_FOUND:
            raise
        return None
    except ValueError as error:
        raise EastError(f"{file} is corrupt; delete it") from error
