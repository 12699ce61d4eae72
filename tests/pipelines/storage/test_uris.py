from pathlib import Path

import pytest

from east_core.errors import EastError
from pipelines.redaction import is_secret, redact
from pipelines.storage import Location
from pipelines.storage.backends.azure import get_azure_account

AZURE_URI = "abfss://scans@acme.dfs.core.windows.net/2024/a@b.png"


def test_parse_normalizes_paths_and_schemes():
    assert Location.parse("S3://bucket/a/") == Location.parse("s3://bucket/a")
    assert Location.parse("a/../b/").uri == Location.parse(f"file://{Path.cwd()}/b").uri == str(Path.cwd() / "b")
    assert Location.parse("gcs://bucket/a").uri == "gs://bucket/a"


def test_azure_uri_keeps_its_account():
    location = Location.parse(AZURE_URI)
    assert (location.path, location.uri) == ("scans/2024/a@b.png", AZURE_URI)
    assert Location.parse(location.parent.parent.uri) / "2024/a@b.png" == location
    assert Location.parse("abfss://acme.dfs.core.windows.net/scans/2024/a@b.png") == location


@pytest.mark.parametrize(
    "text",
    [
        *("", "s3://", "https://example.com/a", "s3://key:hunter2@bucket/a", "az://scans/a?sv=1&sig=hunter2"),
        *("abfs://scans@acme.dfs.core.windows.net.example.com/a", "abfs://acme:hunter2@scans/a"),
    ],
)
def test_parse_rejects_invalid_uris_without_leaking_credentials(text):
    with pytest.raises(EastError) as error_info:
        Location.parse(text)
    assert "hunter2" not in str(error_info.value)


def test_azure_keys_are_secrets_and_container_names_are_not():
    assert redact(AZURE_URI) == AZURE_URI
    assert "hunter2" not in redact("abfs://scans:hunter2@acme.dfs.core.windows.net/a")
    assert all(is_secret(f"AZURE_STORAGE_{name}") for name in ("KEY", "ACCOUNT_KEY", "SAS_TOKEN", "CONNECTION_STRING"))
    assert not is_secret("AZURE_STORAGE_ACCOUNT_NAME")


ACME_URL, ACME_KEY = "https://acme.blob.core.windows.net", {"account_name": "acme", "account_key": "k=="}


@pytest.mark.parametrize(
    ("variables", "uri_account", "expected"),
    [
        ({}, "acme", (ACME_URL, None)),
        ({"ACCOUNT_NAME": "acme", "ACCOUNT_KEY": "k=="}, "", (ACME_URL, ACME_KEY)),
        ({"ACCOUNT": "acme", "SAS_TOKEN": "sv=1&sig=s"}, "acme", (ACME_URL, "sv=1&sig=s")),
        ({"ACCOUNT": "other", "KEY": "k=="}, "acme", (ACME_URL, None)),
        (
            {"CONNECTION_STRING": "AccountName=acme;AccountKey=k==;EndpointSuffix=core.chinacloudapi.cn"},
            "",
            ("https://acme.blob.core.chinacloudapi.cn", ACME_KEY),
        ),
        ({"CONNECTION_STRING": f"BlobEndpoint={ACME_URL};SharedAccessSignature=sig=s"}, "", (ACME_URL, "sig=s")),
    ],
)
def test_azure_account_comes_from_the_environment(variables, uri_account, expected, monkeypatch):
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
    for name, value in variables.items():
        monkeypatch.setenv(f"AZURE_STORAGE_{name}", value)
    assert get_azure_account(uri_account) == expected


def test_missing_azure_account_names_the_variables(monkeypatch):
    monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING")
    with pytest.raises(EastError, match="set AZURE_STORAGE_ACCOUNT_NAME"):
        get_azure_account("")
