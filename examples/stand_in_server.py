"""Takes the place of a model server in the walk-through. It gives every chat request the same reply."""

import json
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

REPLY = {"choices": [{"index": 0, "message": {"role": "assistant", "content": "It ships today."}}]}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_error(404)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(REPLY).encode() + b"\n")


HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
