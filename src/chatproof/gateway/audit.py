"""The log, as text or as JSON, and its record of each request that was refused or changed."""

import json
import logging
import secrets
from collections.abc import Iterable
from datetime import datetime, timezone

from aiohttp import web

from chatproof.gateway.faults import Note
from chatproof.support.invisible import escaped

log = logging.getLogger("chatproof.gateway")
_REQUEST_ID = web.RequestKey("id", str)


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        about = [f"{name}={json.dumps(value)}" for name, value in getattr(record, "about", {}).items()]
        return escaped(" ".join([self.formatTime(record), record.message, *about]))


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "message": super().format(record)}
        return json.dumps(line | getattr(record, "what", {}) | getattr(record, "about", {}))


def start_log(style: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if style == "json" else _Text())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(style == "json")
    log.setLevel(logging.INFO)


def audit(request: web.Request, event: str, code: str, model: str, notes: Iterable[Note]) -> dict[str, str]:
    """Logs one line for each note. Returns the header by which the client can name those lines."""
    given = request.headers.get("X-Request-Id", "")[:128]
    request_id = request.setdefault(_REQUEST_ID, given if given and given.isprintable() else secrets.token_hex(8))
    route = f"{request.method} {request.path[:100]}"
    about = {"model": model, "client": request.remote, "request_id": request_id, "route": route}
    for note in notes:
        what = {"event": event, "code": code, **note._asdict()}
        log.info("%s (%s) %s", event, code, ": ".join(filter(None, note)), extra={"what": what, "about": about})
    return {"X-Request-Id": request_id}
