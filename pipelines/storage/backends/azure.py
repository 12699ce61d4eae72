"""Azure Blob Storage, with or without a hierarchical namespace. A blob's version is its ETag."""

import io
import os
import uuid
from functools import cached_property
from typing import Any, BinaryIO
from urllib.parse import urlsplit

from azure.core import MatchConditions
from azure.core.exceptions import AzureError, ClientAuthenticationError
from azure.identity import DefaultAzureCredential
from azure.storage.blob import BlobProperties, BlobServiceClient

from east_core.errors import EastError
from pipelines.storage.backends.base import ABSENT, COPY_CHUNK_BYTES
from pipelines.storage.backends.object_store import ObjectStoreBackend, StoredObject, iter_chunks, split_object_path


class AzureBackend(ObjectStoreBackend):
    sdk_errors = (AzureError,)

    def __init__(self, uri_account: str) -> None:
        self._uri_account = uri_account

    @cached_property
    def client(self) -> Any:
        url, credential = get_azure_account(self._uri_account)
        if credential is None and not url.startswith("https://"):
            raise EastError(f"{url}: Azure's default credentials require https; set AZURE_STORAGE_ACCOUNT_KEY")
        return BlobServiceClient(
            url, credential or DefaultAzureCredential(), retry_total=0, max_chunk_get_size=COPY_CHUNK_BYTES
        )

    def get_error_status(self, error: Exception) -> tuple[int | None, str | None]:
        if isinstance(error, ClientAuthenticationError):
            return 401, None
        return getattr(error, "status_code", None), getattr(error, "error_code", None)

    def stat_object(self, bucket: str, key: str) -> StoredObject:
        return _describe_blob(self.client.get_blob_client(bucket, key).get_blob_properties())

    def list_objects(self, bucket: str, prefix: str, count: int, token: Any) -> tuple[list[StoredObject], Any]:
        blobs = self.client.get_container_client(bucket).list_blobs(prefix or None, "metadata", results_per_page=count)
        pages = blobs.by_page(token)
        return list(map(_describe_blob, next(pages))), pages.continuation_token

    def read_range(self, bucket: str, key: str, version: str, offset: int, count: int) -> bytes:
        blob = self.client.get_blob_client(bucket, key)
        return blob.download_blob(offset, count, decompress=False, **_get_condition(version)).readall()

    def write(self, path: str, source: BinaryIO, expected_version: str | None) -> None:
        blob, condition = self.client.get_blob_client(*split_object_path(path)), _get_condition(expected_version)
        if source.seek(0, io.SEEK_END) <= COPY_CHUNK_BYTES:
            blob.upload_blob(b"".join(iter_chunks(source)), overwrite=True, **condition)
            return
        block_ids = []
        for chunk in iter_chunks(source):
            block_ids.append(uuid.uuid4().hex)  # concurrent writers of one blob share its uncommitted blocks
            blob.stage_block(block_ids[-1], chunk)
        blob.commit_block_list(block_ids, **condition)

    def delete_object(self, bucket: str, key: str) -> None:
        self.client.get_blob_client(bucket, key).delete_blob()


def _describe_blob(blob: BlobProperties) -> StoredObject:
    is_marker = any(name.lower() == "hdi_isfolder" for name in blob.metadata or ())
    return blob.name, blob.size, None if is_marker else blob.etag.strip('"')


def _get_condition(version: str | None) -> dict[str, Any]:
    if version == ABSENT:
        return {"match_condition": MatchConditions.IfMissing}
    return {"match_condition": MatchConditions.IfNotModified, "etag": f'"{version}"'} if version else {}


def get_azure_account(uri_account: str) -> tuple[str, dict[str, str] | str | None]:
    """Return the endpoint, and the key, SAS token or None, from the AZURE_STORAGE_* environment variables.

    `uri_account` is the account that the URI names, if any. The secrets of another account are not sent to it.
    """
    prefix = "AZURE_STORAGE_"
    variables = {name.removeprefix(prefix): value for name, value in os.environ.items() if name.startswith(prefix)}
    pairs = (field.partition("=") for field in variables.get("CONNECTION_STRING", "").split(";"))
    fields = {name.strip().lower(): value.strip() for name, _, value in pairs}
    endpoint = urlsplit(fields.get("blobendpoint", ""))
    account = fields.get("accountname") or endpoint.path.strip("/") or endpoint.netloc.partition(".")[0]
    account = account or variables.get("ACCOUNT_NAME") or variables.get("ACCOUNT") or uri_account
    if not account:
        raise EastError(
            "no Azure storage account is specified; set AZURE_STORAGE_ACCOUNT_NAME or AZURE_STORAGE_CONNECTION_STRING, "
            "or use abfs://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH"
        )
    if uri_account and uri_account != account:
        return f"https://{uri_account}.blob.core.windows.net", None
    url = endpoint.geturl() or f"https://{account}.blob.{fields.get('endpointsuffix', 'core.windows.net')}"
    if key := fields.get("accountkey") or variables.get("ACCOUNT_KEY") or variables.get("KEY"):
        return url, {"account_name": account, "account_key": key}
    return url, fields.get("sharedaccesssignature") or variables.get("SAS_TOKEN") or None
