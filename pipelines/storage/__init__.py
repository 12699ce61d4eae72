"""Files and directories on the local disk or in an object store."""

from pipelines.storage.backends.base import StorageError, VersionConflictError
from pipelines.storage.location import FileEntry, Location

__all__ = ["FileEntry", "Location", "StorageError", "VersionConflictError"]
