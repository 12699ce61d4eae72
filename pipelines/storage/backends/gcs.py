"""Google Cloud Storage. An object's version is its generation."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property
from typing import Any

import pyarrow.fs
import urllib3
from google.api_core.exceptions import GoogleAPICallError
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud.storage import Client

from pipelines.storage.backends.flat_store import FlatStoreBackend, KeyListing, make_os_error
from pipelines.storage.backends.object_reader import RemoteObject

REQUEST_RETRY_TIMEOUT_S = 15  # Arrow's own retries; its default is 15 minutes


class GcsBackend(FlatStoreBackend):
    """With STORAGE_EMULATOR_HOST set, requests go to that host and no credentials are looked up."""

    def __init__(self) -> None:
        self._emulator_url = None
        options: dict[str, Any] = {}
        if emulator_host := os.environ.get("STORAGE_EMULATOR_HOST", "").rstrip("/"):
            self._emulator_url = emulator_host if "://" in emulator_host else f"http://{emulator_host}"
            scheme, _, authority = self._emulator_url.partition("://")
            options = {"anonymous": True, "scheme": scheme, "endpoint_override": authority}
        retry_time_limit = timedelta(seconds=REQUEST_RETRY_TIMEOUT_S)
        super().__init__(pyarrow.fs.GcsFileSystem(retry_time_limit=retry_time_limit, **options))

    def stat(self, path: str) -> tuple[int, str]:
        with _translate_sdk_errors():
            blob = self._get_blob(path)
            blob.reload(retry=None)
        return blob.size, str(blob.generation)

    def _open_object(self, path: str) -> RemoteObject:
        # Not Arrow's `open_input_file`: it starts to download the entire object, and holds the GIL meanwhile.
        size, _ = self.stat(path)

        def read_range(byte_count: int, offset: int) -> bytes:
            byte_range = {} if byte_count == size else {"start": offset, "end": offset + byte_count - 1}
            with _translate_sdk_errors():
                return self._get_blob(path).download_as_bytes(
                    raw_download=True, checksum=None, retry=None, **byte_range
                )

        return RemoteObject(size, read_range)

    def _get_blob(self, path: str) -> Any:
        bucket, _, key = path.partition("/")
        if not key:
            raise IsADirectoryError(path)
        return self._client.bucket(bucket).blob(key)

    def _list_keys(self, bucket: str, prefix: str, max_keys: int, token: str | None = None) -> KeyListing:
        fields = "items(name,size,generation),nextPageToken"
        with _translate_sdk_errors():
            blobs = self._client.list_blobs(
                bucket, prefix=prefix, page_size=max_keys, page_token=token, fields=fields, retry=None
            )
            objects = [(blob.name, blob.size, str(blob.generation)) for blob in next(blobs.pages)]
        return objects, blobs.next_page_token

    def _delete_key(self, bucket: str, key: str) -> None:
        with _translate_sdk_errors():
            self._get_blob(f"{bucket}/{key}").delete(retry=None)

    @cached_property
    def _client(self) -> Any:
        if not self._emulator_url:
            return Client(project=None)
        options = {"api_endpoint": self._emulator_url}
        return Client(project=None, credentials=AnonymousCredentials(), client_options=options)


@contextmanager
def _translate_sdk_errors() -> Iterator[None]:
    """Raise the errors of Google's SDK as OSError."""
    try:
        yield
    except GoogleAPICallError as error:
        raise make_os_error(error.code, str(error)) from error
    except GoogleAuthError as error:
        is_transient = error.retryable or isinstance(error, TransportError)
        raise (OSError if is_transient else PermissionError)(str(error)) from error
    except urllib3.exceptions.HTTPError as error:  # a connection that is lost during a raw download
        raise OSError(str(error)) from error
