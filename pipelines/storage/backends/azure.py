"""Azure Blob Storage, with or without a hierarchical namespace. A blob's version is its modification time."""

import contextlib
import errno
import os
import posixpath
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import pyarrow.fs

from east_core.errors import EastError
from pipelines.storage.backends.base import ListingPage, PathType, make_temporary_name
from pipelines.storage.backends.object_store import ObjectStoreBackend, write_stream
from pipelines.storage.retries import get_permanent_error_code


class AzureBackend(ObjectStoreBackend):
    def __init__(self, container: str, account_host: str) -> None:
        options = get_azure_options(account_host.partition(".")[0])
        super().__init__(pyarrow.fs.AzureFileSystem(**options))
        if not options.keys() & {"account_key", "sas_token"}:
            self._check_default_credential(container)

    def _check_default_credential(self, container: str) -> None:
        """Raise PermissionError if no token is available. Arrow would abort the process when it opens a blob."""
        try:
            self.fs.get_file_info(f"{container}/{make_temporary_name()}")
        except pyarrow.ArrowException as error:
            raise PermissionError(str(error)) from error
        except OSError as error:
            if get_permanent_error_code(error) is None:
                raise

    def get_type(self, path: str) -> PathType | None:
        # Arrow misses the directory `model` if a sibling such as `model-so-far/` sorts before `model/`.
        if path_type := super().get_type(path):
            return path_type
        page = self.list_page(path, None)
        return "directory" if page.files or page.subdirectories else None

    def delete(self, path: str) -> None:
        path_type = self.get_type(path)
        with contextlib.suppress(FileNotFoundError):
            if path_type == "directory":
                self.fs.delete_dir(path)
            elif path_type == "file":
                self.fs.delete_file(path)

    def stat(self, path: str) -> tuple[int, str]:
        info = self.fs.get_file_info(path)
        if not info.is_file:
            raise FileNotFoundError(errno.ENOENT, "no such blob")
        return info.size, str(info.mtime_ns)

    def list_page(self, directory: str, token: Any) -> ListingPage:
        """List one directory level as a single page: Arrow has no pagination."""
        infos = self.fs.get_file_info(pyarrow.fs.FileSelector(directory, allow_not_found=True))
        files = [(info.path, info.size, str(info.mtime_ns)) for info in infos if info.is_file]
        return ListingPage(files, [info.path for info in infos if not info.is_file], None)

    def _upload(self, path: str, source: BinaryIO) -> None:
        """Write `source` to the blob `path`. If the upload fails, an existing blob is not truncated."""
        # Arrow truncates a blob when it opens it, so write a temporary blob and copy it on the server.
        temporary_path = f"{posixpath.dirname(path)}/{make_temporary_name()}"
        try:
            write_stream(self.fs, temporary_path, source)
            self.fs.copy_file(temporary_path, path)
        finally:
            with contextlib.suppress(OSError):
                self.fs.delete_file(temporary_path)


def get_azure_options(uri_account: str) -> dict[str, str]:
    """Return the arguments of `AzureFileSystem`, from the AZURE_STORAGE_* environment variables.

    Without a key or a SAS token, Arrow uses Azure's default credential chain.

    Args:
        uri_account: The storage account that the URI names, or an empty string. If the variables name another account,
            their secrets and endpoint are not used.

    Raises:
        EastError: No storage account is specified.
    """
    connection_string = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "")
    pairs = (field.partition("=") for field in connection_string.split(";"))
    fields = {name.strip().lower(): value.strip() for name, _, value in pairs}
    endpoint = urlsplit(fields.get("blobendpoint", ""))
    account = (
        fields.get("accountname")
        or endpoint.path.strip("/")
        or endpoint.netloc.partition(".")[0]
        or _get_variable("AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ACCOUNT")
        or uri_account
    )
    if not account:
        raise EastError(
            "no Azure storage account is specified; set AZURE_STORAGE_ACCOUNT_NAME or AZURE_STORAGE_CONNECTION_STRING, "
            "or use abfs://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH"
        )
    if uri_account and uri_account != account:
        return {"account_name": uri_account}

    options = {"account_name": account}
    if key := fields.get("accountkey") or _get_variable("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_KEY"):
        options["account_key"] = key
    elif sas_token := fields.get("sharedaccesssignature") or _get_variable("AZURE_STORAGE_SAS_TOKEN"):
        options["sas_token"] = "?" + sas_token.removeprefix("?")
    # Arrow prepends the account to an authority that starts with a dot, and otherwise appends it as a path.
    if endpoint.netloc:
        authority = endpoint.netloc if endpoint.path.strip("/") else endpoint.netloc.removeprefix(account)
    else:
        authority = f".blob.{fields.get('endpointsuffix', 'core.windows.net')}"
    scheme = endpoint.scheme or "https"
    return options | {
        "blob_storage_authority": authority,
        "dfs_storage_authority": authority.replace(".blob.", ".dfs."),
        "blob_storage_scheme": scheme,
        "dfs_storage_scheme": scheme,
    }


def _get_variable(*names: str) -> str:
    """Return the first non-empty value of the environment variables `names`, or an empty string."""
    return next(filter(None, map(os.environ.get, names)), "")
