"""A scripted HTTP server on loopback, for faults that a real one will not produce on demand."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple


class Stream(NamedTuple):
    chunks: Any
    content_type: str = "text/event-stream"


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, request, address):
        pass  # Tests drop connections on purpose.


@contextlib.contextmanager
def serving(answer, port=0):
    """`answer` takes the handler, which has a `body`, and returns (status, JSON, bytes, chunks or a Stream).

    A third item holds more headers.
    """

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, reply, *headers = answer(self)
            self.send_response(status)
            for name, value in dict(*headers).items():
                self.send_header(name, value)
            if "X-Request-Id" in self.headers:
                self.send_header("X-Request-Id", self.headers["X-Request-Id"])
            if isinstance(reply, dict | list | bytes):
                data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else data)
                return
            reply, content_type = reply if isinstance(reply, Stream) else Stream(reply)
            self.send_header("Content-Type", content_type)
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            with contextlib.closing(reply):
                for chunk in reply:
                    self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            self.wfile.write(b"0\r\n\r\n")

        do_POST = do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with _Server(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
