"""Read shards, which are files with many images: tar and zip archives, and Parquet files with an image column."""

import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from east_core.errors import EastError, ErrorCode, FileError
from east_core.imaging.decoding import SIGNATURE_BYTES, has_image_signature, has_image_suffix
from east_core.imaging.limits import Limits
from pipelines.batch.config import Columns
from pipelines.batch.entries import READ_ERRORS
from pipelines.storage import Location
from pipelines.storage.zip_archives import open_zip

_ZIP_ENCRYPTED_FLAG = 0x1
_READ_BYTES = 16 << 20  # per request to an object store
_FORMAT_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    pa.ArrowException,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
)


class ShardMember(NamedTuple):
    name: str
    content: bytes | FileError | None  # None if it is not an image
    section: str = "0"  # the index of its Parquet row group


class NoImageColumnError(FileError):
    """A Parquet file is not a shard."""


def is_shard(name: str) -> bool:
    return name.lower().endswith((".tar", ".tar.gz", ".tgz", ".zip", ".parquet"))


def read_shard(
    name: str, stream: BinaryIO, columns: Columns, limits: Limits, progress: Mapping[str, int] | None = None
) -> Iterator[ShardMember]:
    """Yield the members of the shard `name` in order, except the row groups that are complete in `progress`.

    Raises:
        FileError: At the point where the shard is truncated or corrupt. The errors of `stream` pass through.
    """
    format_name = {"zip": "zip archive", "parquet": "Parquet file"}.get(name.lower().rpartition(".")[2], "tar archive")
    try:
        if format_name == "Parquet file":
            yield from _read_parquet(stream, columns, progress or {})
        else:
            yield from (_read_zip if format_name == "zip archive" else _read_tar)(stream, limits)
    except (*_FORMAT_ERRORS, ValueError, NotImplementedError) as error:
        raise FileError(ErrorCode.CORRUPT, f"the {format_name} is corrupt or truncated: {error}") from error


def _read_member(name: str, source: Any, size: int, limits: Limits) -> bytes | FileError | None:
    head = source.read(SIGNATURE_BYTES)
    if not (has_image_suffix(name) or has_image_signature(head)):
        return None
    try:
        limits.check_bytes(size)
    except FileError as error:
        return error
    return head + source.read(size)  # without a size, a false zip header would not bound the memory


def _read_tar(stream: BinaryIO, limits: Limits) -> Iterator[ShardMember]:
    stream = io.BufferedReader(stream, _READ_BYTES)  # type: ignore[type-var]
    with tarfile.open(None, "r|*", stream, tarinfo=_StrictTarInfo, encoding="utf-8", errors="backslashreplace") as tar:
        for member in tar:
            if member.isfile():
                yield ShardMember(member.name, _read_member(member.name, tar.extractfile(member), member.size, limits))
            elif not member.isdir():
                error = FileError(
                    ErrorCode.UNREADABLE, "the member is a link; pack with --dereference --hard-dereference"
                )
                yield ShardMember(member.name, error if has_image_suffix(member.name) else None)


class _StrictTarInfo(tarfile.TarInfo):
    """Raises on a corrupt or missing header, which `tarfile` would silently treat as the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(str(error)) from error


def _read_zip(stream: BinaryIO, limits: Limits) -> Iterator[ShardMember]:
    with open_zip(stream) as archive:
        for member in archive.infolist():
            if not member.is_dir():
                yield ShardMember(member.filename, _read_zip_member(archive, member, limits))


def _read_zip_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, limits: Limits) -> bytes | FileError | None:
    member_error = FileError(ErrorCode.ENCRYPTED, "the member is encrypted; pack it without a password")
    try:
        if not member.flag_bits & _ZIP_ENCRYPTED_FLAG:
            with archive.open(member) as source:
                return _read_member(member.filename, source, member.file_size, limits)
    except NotImplementedError as error:
        member_error = FileError(ErrorCode.UNSUPPORTED_FORMAT, f"{error}; pack the member with Deflate")
    except _FORMAT_ERRORS as error:
        member_error = FileError(ErrorCode.CORRUPT, f"the member is corrupt or truncated: {error}")
    return member_error if has_image_suffix(member.filename) else None


def has_image_column(location: Location, columns: Columns) -> bool:
    """Return whether `location` is a Parquet shard. Raises FileError if it is unreadable, EastError if ambiguous."""
    if not location.name.lower().endswith(".parquet"):
        return False
    try:
        with location.open() as stream:
            schema = pq.read_schema(stream)
        return columns.uri_column not in schema.names and bool(_choose_columns(schema, columns))
    except NoImageColumnError:
        return False
    except FileError as error:
        if error.code in READ_ERRORS:
            raise
        raise EastError(f"{location}: {error}") from error
    except _FORMAT_ERRORS as error:
        raise FileError(ErrorCode.CORRUPT, str(error)) from error


def _choose_columns(schema: pa.Schema, columns: Columns) -> list[str]:
    """Return the name of the image column, followed by that of the ID column if there is one."""
    names = [field.name for field in schema if _is_binary(field.type)]
    if not names:
        raise NoImageColumnError(ErrorCode.UNSUPPORTED_FORMAT, "the Parquet file has no column of images")
    image_column = columns.image_column or (names[0] if len(names) == 1 else "image")
    if image_column not in names:
        raise FileError(ErrorCode.UNSUPPORTED_FORMAT, f"choose its --image-column from {', '.join(names)}")
    if columns.id_column and columns.id_column not in schema.names:
        raise FileError(ErrorCode.UNSUPPORTED_FORMAT, f"choose its --id-column from {', '.join(schema.names)}")
    id_columns = [columns.id_column] if columns.id_column else [name for name in schema.names if name.lower() == "id"]
    return [image_column, *id_columns[:1]]


def _is_binary(data_type: pa.DataType) -> bool:
    if pa.types.is_struct(data_type) and data_type.get_field_index("bytes") >= 0:  # a Hugging Face image
        data_type = data_type.field("bytes").type
    return data_type in (pa.binary(), pa.large_binary(), pa.binary_view())


def _read_parquet(stream: BinaryIO, columns: Columns, progress: Mapping[str, int]) -> Iterator[ShardMember]:
    file = pq.ParquetFile(stream, buffer_size=_READ_BYTES, pre_buffer=False)  # independent of the row group size
    names, row_index = _choose_columns(file.schema_arrow, columns), 0
    for row_group in range(file.num_row_groups):
        row_count = file.metadata.row_group(row_group).num_rows
        if progress.get(str(row_group), 0) >= row_count:
            row_index += row_count
            continue
        for batch in file.iter_batches(16, [row_group], names, use_threads=False):
            images = batch[names[0]]
            if pa.types.is_struct(images.type):
                images = pc.struct_field(images, "bytes")
            ids = batch[names[1]].to_pylist() if len(names) > 1 else [None] * len(batch)
            for image, row_id in zip(images.to_pylist(), ids, strict=True):
                yield ShardMember(str(row_index if row_id is None else row_id), image or b"", str(row_group))
                row_index += 1
