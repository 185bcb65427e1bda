"""Ollama turns away web pages and rebound DNS names. The gateway in front of it must not be a way round that."""

import ipaddress
import re
import socket
from collections.abc import Mapping
from urllib.parse import urlsplit

from chatproof.gateway.settings import Settings

_LOCAL_ORIGIN = re.compile(
    r"https?://(?:localhost|127\.0\.0\.1|0\.0\.0\.0)(?::\d+)?|(?:app|file|tauri|vscode-webview|vscode-file)://.*"
)
_LOCAL_SUFFIXES = (".localhost", ".local", ".internal")


def _host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or url
    except ValueError:
        return url


class Origins:
    def __init__(self, settings: Settings) -> None:
        self._origins = {origin.rstrip("/").lower() for origin in settings.origins}
        self._hosts = {"localhost", socket.gethostname().lower(), *map(_host_name, self._origins)}
        # As in Ollama, a gateway that listens beyond loopback expects to be called by any name.
        try:
            self._checks_host = ipaddress.ip_address(settings.host).is_loopback
        except ValueError:
            self._checks_host = settings.host == "localhost"

    def is_foreign(self, headers: Mapping[str, str]) -> bool:
        origin, host = headers.get("Origin", "").lower(), headers.get("Host")
        if origin and origin not in self._origins and not _LOCAL_ORIGIN.fullmatch(origin):
            return True
        return bool(self._checks_host and host and not self._is_local(_host_name(f"//{host}")))

    def _is_local(self, name: str) -> bool:
        try:
            return ipaddress.ip_address(name).is_private
        except ValueError:
            return name in self._hosts or name.endswith(_LOCAL_SUFFIXES)
