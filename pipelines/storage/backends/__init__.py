"""One backend for each kind of store. Each is imported on first use, so local paths load no cloud SDK."""

from functools import cache

from pipelines.storage.backends.base import StorageBackend
from pipelines.storage.backends.local import LocalBackend


@cache
def get_backend(scheme: str, account_host: str) -> StorageBackend:
    """Return the process's shared backend for a `Location` with this `scheme` and `account_host`."""
    if not scheme:
        return LocalBackend()
    if scheme == "s3":
        from pipelines.storage.backends.s3 import S3Backend

        return S3Backend()
    if scheme == "gs":
        from pipelines.storage.backends.gcs import GcsBackend

        return GcsBackend()
    from pipelines.storage.backends.azure import AzureBackend

    return AzureBackend(account_host.partition(".")[0])
