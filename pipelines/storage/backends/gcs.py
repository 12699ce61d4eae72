"""Google Cloud Storage. An object's version is its generation."""

import io
import os
from functools import cached_property
from typing import Any, BinaryIO

import urllib3
from google.api_core.exceptions import GoogleAPICallError
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud.storage import Client
from google.cloud.storage.exceptions import DataCorruption

from pipelines.storage.backends.base import COPY_CHUNK_BYTES
from pipelines.storage.backends.object_store import ObjectStoreBackend, StoredObject, split_object_path


class GcsBackend(ObjectStoreBackend):
    sdk_errors = (GoogleAPICallError, GoogleAuthError, DataCorruption, urllib3.exceptions.HTTPError)

    @cached_property
    def _client(self) -> Any:
        """With STORAGE_EMULATOR_HOST set, requests go to that host and no credentials are looked up."""
        host = os.environ.get("STORAGE_EMULATOR_HOST", "").rstrip("/")
        if not host:
            return Client(project=None)
        options = {"api_endpoint": host if "://" in host else f"http://{host}"}
        return Client(project=None, credentials=AnonymousCredentials(), client_options=options)

    def get_error_status(self, error: Exception) -> tuple[int | None, str | None]:
        if isinstance(error, GoogleAuthError) and not (error.retryable or isinstance(error, TransportError)):
            return 401, None
        return error.code if isinstance(error, GoogleAPICallError) else None, None

    def stat_object(self, bucket: str, key: str) -> StoredObject:
        blob = self._client.bucket(bucket).blob(key)
        blob.reload(retry=None)
        return key, blob.size, str(blob.generation)

    def list_objects(self, bucket: str, prefix: str, count: int, token: Any) -> tuple[list[StoredObject], Any]:
        fields = "items(name,size,generation),nextPageToken"
        blobs = self._client.list_blobs(
            bucket, prefix=prefix, page_size=count, page_token=token, fields=fields, retry=None
        )
        return [(blob.name, blob.size, str(blob.generation)) for blob in next(blobs.pages)], blobs.next_page_token

    def read_range(self, bucket: str, key: str, version: str, offset: int, count: int) -> bytes:
        blob, end = self._client.bucket(bucket).blob(key), offset + count - 1
        return blob.download_as_bytes(
            start=offset, end=end, if_generation_match=int(version), raw_download=True, checksum=None, retry=None
        )

    def write(self, path: str, source: BinaryIO, expected_version: str | None) -> None:
        bucket, key = split_object_path(path)
        generation = None if expected_version is None else int(expected_version or 0)  # 0 matches an absent object
        blob = self._client.bucket(bucket).blob(key, chunk_size=COPY_CHUNK_BYTES)
        size = source.seek(0, io.SEEK_END)
        blob.upload_from_file(source, rewind=True, size=size, if_generation_match=generation, retry=None)

    def delete_object(self, bucket: str, key: str) -> None:
        self._client.bucket(bucket).blob(key).delete(retry=None)
