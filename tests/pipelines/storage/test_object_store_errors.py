"""Error responses of object stores, most of them injected by a proxy."""

import io
import os
import signal
import ssl
import subprocess
import threading

import pytest

from east_core.errors import ErrorCode, FileError
from pipelines.storage import Location, StorageError
from pipelines.storage.backends import base, get_backend, object_store
from tests.support import require_executable
from tests.support.fault_proxy import make_error_response

pytestmark = pytest.mark.slow
all_stores = pytest.mark.parametrize("scheme", ["s3", "gs", "az"])
flat_stores = pytest.mark.parametrize("scheme", ["s3", "gs"])
s3_only = pytest.mark.parametrize("scheme", ["s3"])

LARGE_BYTES = 20 << 20  # more than one part of a multipart upload


@pytest.fixture(autouse=True)
def _no_retries(monkeypatch):
    monkeypatch.setattr(object_store, "RETRY_TIMEOUT_S", 0)


def assert_error_code(operation, expected_code, message=None):
    with pytest.raises(FileError, match=message) as error_info:
        operation()
    assert error_info.value.code is expected_code


@s3_only
def test_slow_down_at_multipart_start_keeps_the_old_object(directory, proxy):
    (directory / "checkpoint.pt").write_bytes(b"old")
    slow_down = make_error_response("s3", 503, "SlowDown")
    proxy.intercept = lambda request: slow_down if "uploads" in request.query else None
    with pytest.raises(StorageError, match="SlowDown"):
        (directory / "checkpoint.pt").write_bytes(bytes(LARGE_BYTES))
    assert [(file.name, file.read_bytes()) for file, _, _ in directory.walk()] == [("checkpoint.pt", b"old")]


@all_stores
@pytest.mark.parametrize(("size", "accepted_requests"), [(100_000, 0), (LARGE_BYTES, 0), (LARGE_BYTES, 1)])
def test_failed_upload_keeps_the_old_object(directory, proxy, scheme, size, accepted_requests):
    file = directory / "checkpoint.pt"
    file.write_bytes(b"old")

    def reject_data(request):
        data_requests = [earlier for earlier in proxy.requests if len(earlier.body) > 10_000]
        is_rejected = len(request.body) > 10_000 and len(data_requests) > accepted_requests
        return make_error_response(scheme, 400, "InvalidInput") if is_rejected else None

    proxy.intercept = reject_data
    with pytest.raises(StorageError):
        file.write_bytes(bytes(size))
    assert [(file.name, file.read_bytes()) for file, _, _ in directory.walk()] == [("checkpoint.pt", b"old")]


@all_stores
def test_interrupt_during_upload_leaves_no_truncated_object(directory, proxy):
    file = directory / "checkpoint.pt"
    file.write_bytes(b"old")

    def interrupt_once(request):
        proxy.reset()
        os.kill(os.getpid(), signal.SIGINT)

    proxy.intercept = interrupt_once
    with pytest.raises(KeyboardInterrupt):
        file.write_bytes(bytes(6 << 20))
    assert file.stat().size in (3, 6 << 20)


@flat_stores
def test_role_limited_to_a_prefix_can_use_it(directory, proxy):
    proxy.allowed_prefix = f"{directory.name}/"
    assert not directory.exists()
    file = directory / "a/b"
    assert not file.exists()
    file.write_bytes(b"x")
    assert (directory.get_type(), file.parent.get_type(), file.read_bytes()) == ("directory", "directory", b"x")
    assert list(directory.walk()) == [file.stat()]
    file.parent.delete()
    assert list(directory.walk()) == []
    assert_error_code((directory.parent / "other/a").exists, ErrorCode.FORBIDDEN)


@s3_only
def test_forbidden_object_is_not_reported_as_missing(directory, proxy):
    (directory / "a").write_bytes(b"x")
    proxy.intercept = lambda request: request.method == "HEAD" and make_error_response("s3", 403, "AccessDenied")
    assert_error_code((directory / "a").exists, ErrorCode.FORBIDDEN)


@all_stores
def test_denied_requests_raise_forbidden(directory, proxy, scheme):
    file = directory / "a"
    file.write_bytes(b"x")
    code = "AuthorizationFailure" if scheme == "az" else "AccessDenied"
    proxy.intercept = lambda request: make_error_response(scheme, 403, code)
    for operation in (
        file.read_bytes,
        file.stat,
        file.delete,
        lambda: file.write_bytes(b"y"),
        directory.walk().__next__,
    ):
        assert_error_code(operation, ErrorCode.FORBIDDEN, "access denied")


@s3_only
def test_wrong_secret_key_raises_forbidden(directory, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    for operation in ((directory / "a").read_bytes, lambda: (directory / "a").write_bytes(b"y"), directory.exists):
        assert_error_code(operation, ErrorCode.FORBIDDEN)


@pytest.mark.parametrize(("scheme", "status", "code"), [("s3", 403, "InvalidObjectState"), ("az", 409, "BlobArchived")])
def test_archived_object_is_not_retried(directory, proxy, scheme, status, code):
    file = directory / "a"
    file.write_bytes(b"x")
    proxy.intercept = lambda request: request.method == "GET" and make_error_response(scheme, status, code)
    for operation in (file.read_bytes, lambda: file.open().read()):
        assert_error_code(operation, ErrorCode.UNREADABLE, "restore it")


@all_stores
def test_missing_bucket_is_not_retried(directory):
    file = directory.with_path("absent/a")
    assert not file.exists()
    assert_error_code(file.read_bytes, ErrorCode.NOT_FOUND)


@s3_only
@pytest.mark.parametrize("variable", ["AWS_CA_BUNDLE", "SSL_CERT_FILE", None])
def test_private_ca_needs_one_variable_and_is_not_retried(directory, proxy, monkeypatch, tmp_path, variable):
    certificate, key = tmp_path / "ca.pem", tmp_path / "key.pem"
    command = [require_executable("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    context, accept, connections = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), proxy.get_request, []
    context.load_cert_chain(certificate, key)

    def accept_tls():
        connection, address = accept()
        connections.append(address)
        return context.wrap_socket(connection, server_side=True), address

    proxy.get_request = accept_tls
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://127.0.0.1:{proxy.server_port}")
    monkeypatch.setattr(object_store, "RETRY_TIMEOUT_S", 60)
    if variable:
        monkeypatch.setenv(variable, str(certificate))
        (directory / "a").write_bytes(b"x")
        assert [file.read_bytes() for file, _, _ in directory.walk()] == [b"x"]
    else:
        with pytest.raises(StorageError, match="set AWS_CA_BUNDLE"):
            (directory / "a").read_bytes()
        assert len(connections) == 1


@s3_only
def test_store_without_conditional_writes_is_usable(directory, proxy):
    not_implemented = make_error_response("s3", 501, "NotImplemented")
    proxy.intercept = lambda request: "if-none-match" in request.headers and not_implemented
    (directory / "a").write_if_unchanged(io.BytesIO(b"x"), None)
    assert (directory / "a").read_bytes() == b"x"


@pytest.mark.parametrize("scheme", ["az"])
@pytest.mark.parametrize("metadata", [{"hdi_isfolder": "true"}, {}])
def test_marker_blob_does_not_hide_its_directory(directory, metadata):
    client = get_backend("az", "").client
    for marker in (directory, directory / "sub"):
        client.get_blob_client(*marker.path.split("/", 1)).upload_blob(b"", metadata=metadata)
    (directory / "sub/a.png").write_bytes(b"x")
    assert (directory.get_type(), (directory / "sub").get_type()) == ("directory", "directory")
    assert [file.name for file, size, _ in directory.walk() if size or metadata] == ["a.png"]
    directory.delete()
    assert not directory.exists()


@s3_only
def test_all_requests_are_signed_for_aws_region(directory, proxy, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-3")
    (directory / "a").write_bytes(b"x")
    assert len(list(directory.walk())) == 1
    assert {request.headers["authorization"].split("/")[2] for request in proxy.requests} == {"eu-west-3"}


@pytest.mark.parametrize("scheme", ["gs"])
def test_gcs_emulator_host_needs_no_credentials(directory, proxy, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"127.0.0.1:{proxy.server_port}")
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "absent.json")  # any look-up would fail on it
    (directory / "a").write_bytes(b"x")
    assert len(list(directory.walk())) == 1
    assert not any("authorization" in request.headers for request in proxy.requests)


@pytest.mark.parametrize("scheme", ["az"])
def test_sas_token_is_not_in_error_messages(directory, proxy, monkeypatch):
    endpoint = f"http://127.0.0.1:{proxy.server_port}/{proxy.upstream.account}"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", f"BlobEndpoint={endpoint};SharedAccessSignature=sig=hunter2")
    proxy.intercept = lambda request: make_error_response("az", 400, "InvalidInput")
    with pytest.raises(StorageError) as error_info:
        (directory / "a").read_bytes()
    assert proxy.requests[0].query["sig"] == "hunter2"
    assert "hunter2" not in str(error_info.value)


@pytest.mark.parametrize("scheme", ["az"])
def test_missing_azure_credentials_raise_forbidden(directory, proxy, monkeypatch):
    endpoint = f"http://127.0.0.1:{proxy.server_port}/{proxy.upstream.account}"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", f"BlobEndpoint={endpoint.replace('http', 'https')}")
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "AzureCliCredential")  # excludes the instance metadata service
    monkeypatch.setenv("PATH", "")
    assert_error_code((directory / "a").read_bytes, ErrorCode.FORBIDDEN, "check the credentials")


@all_stores
def test_listing_is_paginated(directory, monkeypatch):
    monkeypatch.setattr(base, "MAX_PAGE_ENTRIES", 2)
    for name in "abcde":
        (directory / name).write_bytes(b"x")
    entries = directory.walk()
    assert next(entries).location.name == "a"
    (directory / "d").delete()  # would still be listed if all pages had been fetched at once
    assert [entry.location.name for entry in entries] == ["b", "c", "e"]


@all_stores
def test_transient_errors_are_retried(directory, proxy, scheme, monkeypatch):
    monkeypatch.setattr(object_store, "RETRY_TIMEOUT_S", 180)
    file = directory / "a"
    for operation, expected in [(lambda: file.write_bytes(b"x"), None), (file.read_bytes, b"x"), (file.exists, True)]:
        proxy.reset()
        proxy.intercept = lambda request: len(proxy.requests) == 1 and make_error_response(scheme, 400, "Timeout")
        assert operation() == expected


def test_outage_is_retried_until_the_timeout(s3, s3_server, monkeypatch):
    get_backend.cache_clear()
    file = Location.parse(s3) / "a"
    file.write_bytes(b"x")
    with file.open() as stream:
        s3_server.stop()
        with pytest.raises(StorageError, match=file.uri):
            file.read_bytes()
        monkeypatch.setattr(object_store, "RETRY_TIMEOUT_S", 180)
        restart = threading.Thread(target=s3_server.start)
        restart.start()
        assert stream.read() == b"x"
    restart.join()
