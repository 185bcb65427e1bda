"""Servers that tests and benchmarks start on loopback, and stop again."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request

CHATPROOF = [sys.executable, "-m", "chatproof"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def http(url, body=None, **headers):
    """The status, the parsed reply and its headers."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json", **headers})
    try:
        response = urllib.request.urlopen(request, timeout=120)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        text = response.read().decode()
        return response.status, json.loads(text) if text.startswith(("{", "[")) else text, response.headers


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if condition():
                return
        time.sleep(0.05)
    raise AssertionError("the condition never held")


class Running:
    def __init__(self, process, url, log):
        self.process, self.url, self._log = process, url, log

    @property
    def log(self):
        return os.pread(self._log.fileno(), 1 << 24, 0).decode(errors="replace")


@contextlib.contextmanager
def running(command, port, health="/health", **environment):
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env={**os.environ, **environment})
        server = Running(process, url, log)
        try:
            eventually(lambda: process.poll() is not None or http(url + health)[0] == 200, 300)
            assert process.poll() is None, server.log
            yield server
        finally:
            process.terminate()
            try:
                process.wait(20)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def gateway(source, lock, upstream, *flags):
    port = free_port()
    command = [*CHATPROOF, "serve", *([source] if source else []), "--lock", lock, "--upstream", upstream]
    return running([*command, "--port", port, *flags], port)
