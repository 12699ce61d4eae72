"""Detection and redaction of secrets, to keep them out of logs, job descriptions and MLflow."""

import re

_SECRET_NAME = re.compile(
    r"(?:^|[^a-z])(?:secret|token|password|passwd|(?:api|access|account|storage)[-_]?key|connection_string)(?:$|[^a-z])"
)
_AZURE_AUTHORITY = r"[\w-]+@\w+\.(?:dfs|blob)\.core\.windows\.net"  # CONTAINER@ACCOUNT, not a user name
_SECRET_IN_URL = re.compile(
    rf"(?<=://)(?!{_AZURE_AUTHORITY})[^/\s]+(?=@)|(?<=[?&])[\w-]*(?:signature|sig|token|password|key)=[^&\s]+", re.I
)


def redact(text: str) -> str:
    """Return `text` with the credentials and signatures of any URLs in it replaced by `***`."""
    return _SECRET_IN_URL.sub("***", text)


def is_secret(name: str) -> bool:
    """Return whether the setting or environment variable `name` holds a secret (a path to a secret file does not)."""
    return bool(_SECRET_NAME.search(name.lower())) and not name.lower().endswith(("file", "path"))
