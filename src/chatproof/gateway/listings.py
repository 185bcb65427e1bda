"""The read-only routes that clients call as they start. They tell only of the models that are served."""

import json
import re
from functools import partial

from chatproof.chat.forms import Json
from chatproof.gateway.catalogue import Catalogue
from chatproof.gateway.dialects.base import Dialect, objects
from chatproof.gateway.inspection import Refused, parse_request
from chatproof.gateway.relay import Outgoing
from chatproof.support.errors import ChatproofError

_LISTS = ("/v1/models", "/models", "/api/tags", "/api/ps")
_ABOUT_THE_SERVER = ("/", "/api/version", "/version", "/v1/health")
_ONE_MODEL = "/v1/models/"
_PROPS, _SHOW = "/props", "/api/show"
_LARGEST_SHOW_BYTES = 1 << 16
_PAGE_FILE = re.compile(
    r"(?:/[\w-][\w.-]*)+\.(?:html|js|css|ico|svg|png|woff2|webmanifest)|/_app/version\.json", re.ASCII
)
_MANAGEMENT = re.compile(
    r"POST /api/(?:pull|create|copy)|DELETE /api/delete|(?:HEAD|POST) /api/blobs/sha256[:-][0-9a-f]{64}"
)
# The others can be secrets, such as the code that opens a tunnel to the server.
_PROPS_KEYS = """error role default_generation_settings total_slots model_alias model_path modalities chat_template
    chat_template_tool_use chat_template_caps bos_token eos_token build_info is_sleeping max_instances models_autoload
    ui ui_settings webui webui_settings""".split()


def is_page_file(method: str, path: str) -> bool:
    """A part of llama-server's web page."""
    return method in ("GET", "HEAD") and bool(_PAGE_FILE.fullmatch(path))


def is_management(method: str, path: str) -> bool:
    """A change to Ollama's store."""
    return bool(_MANAGEMENT.fullmatch(f"{method} {path}"))


def is_listing(method: str, path: str) -> bool:
    if method == "POST":
        return path == _SHOW
    return method in ("GET", "HEAD") and (path in (*_LISTS, *_ABOUT_THE_SERVER, _PROPS) or path.startswith(_ONE_MODEL))


def listing(catalogue: Catalogue, path: str, model: str | None, body: bytes, dialect: Dialect) -> Outgoing | Refused:
    """`model` is from the query. Nothing else that the client wrote goes upstream."""
    outgoing = Outgoing(path, b"", dialect)
    if path in _LISTS and catalogue.checks_names:
        outgoing.rewrite = partial(_only_served, catalogue)
    elif path.startswith(_ONE_MODEL):
        model = path.removeprefix(_ONE_MODEL)
        if refused := catalogue.refusal(model):
            return refused
        return Outgoing("/v1/models", b"", dialect, rewrite=partial(_entry_for, catalogue, model))
    elif path == _PROPS:
        outgoing.query, outgoing.rewrite = {} if model is None else {"model": model}, _listed_props
    elif path == _SHOW:
        try:
            request = parse_request(body[:_LARGEST_SHOW_BYTES])
        except ChatproofError as error:
            return Refused.because_of(error)
        model = str(request.get("model") or request.get("name"))
        outgoing.body = json.dumps({"model": model, "verbose": request.get("verbose") is True}).encode()
    if (outgoing.query or outgoing.body) and (refused := catalogue.refusal(model)):
        return refused
    return outgoing


def _listed_props(reply: Json) -> Json:
    return {key: value for key, value in reply.items() if key in _PROPS_KEYS}


def _only_served(catalogue: Catalogue, reply: Json) -> Json:
    return reply | {
        key: [entry for entry in objects(reply[key]) if not catalogue.refusal(entry.get("id") or entry.get("name"))]
        for key in reply.keys() & {"data", "models"}
    }


def _entry_for(catalogue: Catalogue, model: str, reply: Json) -> Json | None:
    """Taken from the list, since not every server has this route and a name in a path could lead to another."""
    if "data" not in reply:
        return reply
    entries = {catalogue.spelled(entry.get("id")): entry for entry in objects(reply["data"])}
    return entries.get(catalogue.spelled(model))
