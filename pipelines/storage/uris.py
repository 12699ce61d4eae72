"""Parsing of object-store URIs."""

import re

from east_core.errors import EastError

SUPPORTED_URIS = "an s3://, gs://, az:// or abfs:// URI"
AZURE_SCHEMES = ("az", "abfs", "abfss")

_CANONICAL_SCHEMES = {"s3": "s3", "gs": "gs", "gcs": "gs"} | {scheme: scheme for scheme in AZURE_SCHEMES}
# Only Azure's own domain: a URI can come from a manifest, and must not direct credentials to another host.
_AZURE_HOST = r"(?P<host>[a-z0-9]+\.(?:dfs|blob)\.core\.windows\.net)"
_AZURE_PATTERNS = (
    re.compile(rf"(?P<container>[\w-]+)@{_AZURE_HOST}(?P<key>/.*)?", re.DOTALL),
    re.compile(rf"{_AZURE_HOST}/(?P<container>[\w-]+)(?P<key>/.*)?", re.DOTALL),
)


def parse_object_uri(scheme: str, remainder: str) -> tuple[str, str, str]:
    """Parse the URI `scheme://remainder`.

    Returns:
        The `scheme`, `path` and `account_host` of its `Location`.

    Raises:
        EastError: The scheme is unsupported, the bucket name is invalid, or the URI contains credentials.
    """
    if scheme not in _CANONICAL_SCHEMES:
        raise EastError(f"{scheme}:// is not supported; specify a local path or {SUPPORTED_URIS}")
    path, account_host, is_azure = remainder.rstrip("/"), "", scheme in AZURE_SCHEMES
    if is_azure and (match := _AZURE_PATTERNS[0].fullmatch(path) or _AZURE_PATTERNS[1].fullmatch(path)):
        path, account_host = match["container"] + (match["key"] or ""), match["host"]
    bucket = path.partition("/")[0]
    expected_form = f"{scheme}://BUCKET/PATH"
    if is_azure:
        expected_form = f"{scheme}://CONTAINER/PATH or {scheme}://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH"
    if "@" in bucket or (is_azure and re.search(r"\?(.*&)?sig=", path)):
        raise EastError(f"expected {expected_form}; credentials belong in the environment, not in a URI")
    if not re.fullmatch(r"[\w-]+" if is_azure else r"[\w.-]+", bucket, re.ASCII):
        raise EastError(f"{scheme}://{remainder}: expected {expected_form}")
    return _CANONICAL_SCHEMES[scheme], path, account_host
