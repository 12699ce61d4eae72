"""Files and directories on the local disk or in an object store."""

from pipelines.storage.location import FileEntry, Location
from pipelines.storage.retries import StorageError

__all__ = ["FileEntry", "Location", "StorageError"]
