"""Amazon S3 and compatible stores. An object's version is its ETag."""

import contextlib
import io
from collections.abc import Iterator
from functools import cached_property
from typing import Any, BinaryIO

import pyarrow.fs

from pipelines.storage.backends.flat_store import FlatStoreBackend, KeyListing, make_os_error
from pipelines.storage.backends.object_reader import RemoteObject
from pipelines.storage.backends.object_store import write_stream

# With `allow_delayed_open`, Arrow uploads less than 10 MiB in one request instead of three. It is unsafe for more:
# if the multipart upload fails to start, closing the stream replaces the object with an empty one.
MAX_SINGLE_REQUEST_BYTES = 5 << 20


class S3Backend(FlatStoreBackend):
    def __init__(self, bucket: str) -> None:
        # Only `from_uri` honors AWS_ENDPOINT_URL and looks up the bucket's region.
        super().__init__(pyarrow.fs.FileSystem.from_uri(f"s3://{bucket}")[0])
        delayed_open_uri = f"s3://{bucket}?allow_delayed_open=true&region={self.fs.region}"
        self._delayed_open_file_system = pyarrow.fs.FileSystem.from_uri(delayed_open_uri)[0]

    def stat(self, path: str) -> tuple[int, str]:
        with self.fs.open_input_file(path) as file:
            return file.size(), file.metadata()["ETag"].decode().strip('"')

    def _open_object(self, path: str) -> RemoteObject:
        size, read_with_arrow = super()._open_object(path)

        def read_range(byte_count: int, offset: int) -> bytes:
            with contextlib.suppress(OSError):
                return read_with_arrow(byte_count, offset)
            # Repeat the request with botocore for its error code. Arrow omits the code of an archived object, and
            # loses any error response that is longer than the requested range.
            bucket, _, key = path.partition("/")
            byte_range = f"bytes={offset}-{offset + byte_count - 1}"
            with _translate_sdk_errors():
                return self._client.get_object(Bucket=bucket, Key=key, Range=byte_range)["Body"].read()

        return RemoteObject(size, read_range)

    def _upload(self, path: str, source: BinaryIO) -> None:
        is_small = source.seek(0, io.SEEK_END) <= MAX_SINGLE_REQUEST_BYTES
        write_stream(self._delayed_open_file_system if is_small else self.fs, path, source)

    def _list_keys(self, bucket: str, prefix: str, max_keys: int, token: str | None = None) -> KeyListing:
        continuation = {"ContinuationToken": token} if token else {}
        with _translate_sdk_errors():
            page = self._client.list_objects_v2(Bucket=bucket, Prefix=prefix, MaxKeys=max_keys, **continuation)
        objects = [(entry["Key"], entry["Size"], entry["ETag"].strip('"')) for entry in page.get("Contents", [])]
        return objects, page.get("NextContinuationToken")

    def _delete_key(self, bucket: str, key: str) -> None:
        with _translate_sdk_errors():
            self._client.delete_object(Bucket=bucket, Key=key)

    @cached_property
    def _client(self) -> Any:
        """A botocore client without retries of its own. It uses Arrow's region, because botocore ignores AWS_REGION."""
        import botocore.session
        from botocore import UNSIGNED
        from botocore.config import Config

        session = botocore.session.Session()
        # Parsing timestamps would take half of the CPU time of a page.
        session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
        # Without credentials, access public buckets anonymously, as Arrow does.
        signature_version = None if session.get_credentials() else UNSIGNED
        config = Config(signature_version=signature_version, retries={"total_max_attempts": 1})
        return session.create_client("s3", region_name=self.fs.region or None, config=config)


@contextlib.contextmanager
def _translate_sdk_errors() -> Iterator[None]:
    """Raise the errors of botocore as OSError."""
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except ClientError as error:
        raise make_os_error(error.response["ResponseMetadata"]["HTTPStatusCode"], str(error)) from error
    except BotoCoreError as error:
        raise OSError(str(error)) from error
