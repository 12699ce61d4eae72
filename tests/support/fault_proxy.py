"""An HTTP proxy on loopback that adds the error responses of real object stores to their emulators."""

import http.client
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from tests.support.object_stores import BUCKET


class ProxyRequest(NamedTuple):
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes


class ProxyResponse(NamedTuple):
    status: int
    body: bytes = b""
    headers: tuple = ()


def make_error_response(scheme, status, code):
    """Return an error response in the format of the store with this URI `scheme`."""
    if scheme == "gs":
        return ProxyResponse(status, json.dumps({"error": {"code": status, "message": code}}).encode())
    body = f'<?xml version="1.0" encoding="UTF-8"?><Error><Code>{code}</Code><Message>injected</Message></Error>'
    return ProxyResponse(status, body.encode(), (("Content-Type", "application/xml"), ("x-ms-error-code", code)))


class FaultProxy(ThreadingHTTPServer):
    """Forwards requests to an `ObjectStoreServer`, and records them in `requests`.

    Attributes:
        intercept: Called with each request. If it returns a response, the request is not forwarded.
        allowed_prefix: If set, S3 and GCS requests outside this key prefix get 403, as for a role limited to it.
    """

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.upstream = server
        self.environment = server.get_environment(self.server_port)
        self.reset()
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()

    def reset(self):
        self.requests, self.intercept, self.allowed_prefix = [], lambda request: None, None

    def __exit__(self, *exception_info):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # clients may close idle connections
            super().handle_error(request, client_address)

    def respond(self, request, raw_path):
        self.requests.append(request)
        scheme = self.upstream.scheme
        if self.allowed_prefix and not self._is_allowed(request):
            return make_error_response(scheme, 403, "AccessDenied")
        response = self.intercept(request) or self._check_generation(request) or self._forward(request, raw_path)
        if self.allowed_prefix and scheme == "s3" and response.status == 404:
            return make_error_response(scheme, 403, "AccessDenied")  # S3 hides missing keys without s3:ListBucket
        return _apply_gcs_behavior(request, response) if scheme == "gs" else response

    def _check_generation(self, request):
        """Evaluate the precondition that the GCS emulator ignores."""
        if "ifGenerationMatch" not in request.query:
            return None
        path = f"/storage/v1/b/{BUCKET}/o/{quote(_get_gcs_key(request), safe='')}"
        response = self._forward(ProxyRequest("GET", path, {}, {}, b""), path)
        generation = json.loads(response.body)["generation"] if response.status == 200 else "0"
        if generation != request.query["ifGenerationMatch"]:
            return make_error_response("gs", 412, "conditionNotMet")
        return None

    def _is_allowed(self, request):
        if "upload_id" in request.query:  # a GCS upload session, which was checked when it was created
            return True
        if "delete" in request.query:
            keys = re.findall("<Key>(.*?)</Key>", request.body.decode())
        elif "uploadType" in request.query:
            keys = [_get_gcs_key(request)]
        else:
            path_key = request.path.partition(f"/b/{BUCKET}/o/" if self.upstream.scheme == "gs" else f"/{BUCKET}/")[2]
            keys = [path_key or request.query.get("prefix", "")]
        return all(key.startswith(self.allowed_prefix) for key in keys)

    def _forward(self, request, raw_path):
        connection = http.client.HTTPConnection(self.upstream.host, self.upstream.port)
        try:
            connection.request(request.method, raw_path, request.body or None, request.headers)
            response = connection.getresponse()
            # GCS returns the URL of an upload session, which must point to the proxy too.
            ports = f":{self.upstream.port}/", f":{self.server_port}/"
            headers = tuple((name, value.replace(*ports)) for name, value in response.getheaders())
            return ProxyResponse(response.status, response.read(), headers)
        finally:
            connection.close()


def _get_gcs_key(request):
    if "uploadType" in request.query:  # the body starts with the object's metadata, or with a MIME part that has it
        return json.loads(re.search(rb'"name": (".*?")', request.body)[1])
    return request.path.partition("/o/")[2]


def _apply_gcs_behavior(request, response):
    """Add what the GCS emulator lacks: 416 for a range that starts at the end, and paginated listings."""
    if response.status == 206 and not response.body:
        return make_error_response("gs", 416, "The requested range cannot be satisfied.")
    if response.status == 200 and "maxResults" in request.query:
        listing, page_size = json.loads(response.body), int(request.query["maxResults"])
        items = sorted(listing["items"], key=lambda item: item["name"])
        items = [item for item in items if item["name"] >= request.query.get("pageToken", "")]
        listing["items"] = items[:page_size]
        if len(items) > page_size:
            listing["nextPageToken"] = items[page_size]["name"]
        return response._replace(body=json.dumps(listing).encode())
    return response


class _ProxyHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_expect_100(self):
        """Send no interim response for an empty body: Azure's SDK fails if it arrives together with the final one."""
        return self.headers["content-length"] == "0" or super().handle_expect_100()

    def handle_request(self):
        url = urlsplit(self.path)
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = self._read_chunks() if headers.pop("transfer-encoding", None) else self.rfile.read(_get_length(headers))
        request = ProxyRequest(self.command, unquote(url.path), dict(parse_qsl(url.query, True)), headers, body)
        response = self.server.respond(request, self.path)
        self.send_response_only(response.status)
        response_headers = {name.lower(): value for name, value in response.headers}
        if self.command != "HEAD":
            response_headers["content-length"] = str(len(response.body))
        elif response.status >= 400:
            response_headers.pop("content-type", None)  # otherwise Azure's SDK parses the missing body
        for name, value in response_headers.items():
            if name not in ("transfer-encoding", "connection"):
                self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    def _read_chunks(self):
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_request  # noqa: N815 - names of http.server


def _get_length(headers):
    return int(headers.get("content-length", 0))
