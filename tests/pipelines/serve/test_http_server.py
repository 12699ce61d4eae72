import socket
import threading
from contextlib import closing
from http.client import HTTPConnection

import pytest
import uvicorn
from starlette.responses import Response

from pipelines.serve.config import RequestLimits
from pipelines.serve.http_server import HttpServer
from tests.support import wait_until

BODY = bytes(30 << 20)  # more than the sockets' buffers hold


@pytest.mark.parametrize("is_shutdown", [True, False])
def test_client_that_stops_reading_is_dropped(is_shutdown):
    limits = RequestLimits(upload_idle_timeout_s=0.2, timeout_s=600 if is_shutdown else 0.2)
    server = HttpServer(uvicorn.Config(Response(BODY), interface="asgi3", lifespan="off", log_config=None), limits)
    with socket.create_server(("127.0.0.1", 0)) as listener, closing(HTTPConnection(*listener.getsockname())) as client:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        client.request("GET", "/")
        response = client.getresponse()
        assert response.status == 200
        server.should_exit = is_shutdown
        wait_until(lambda: not server.server_state.connections, "the connection to be dropped", timeout_s=60)
        server.should_exit = True
        wait_until(lambda: not thread.is_alive(), "the server to stop", timeout_s=60)
