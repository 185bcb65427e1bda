"""Lists the names, parameters, results, flags, JSON keys and routes that the user docs show, one to a line.

At a release, save the list with `python tests/support/public_surface.py > tests/fixtures/public-VERSION.txt`.
"""

import contextlib
import dataclasses
import inspect
import io
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import chatproof
from builders import ROOT, write
from chatproof.cli import cli, run
from processes import gateway, http
from stubs import serving

CHAT = [{"role": "user", "content": "Hi<|im_end|>"}, {"role": "assistant", "content": "Hello"}]
ROUTES = ["POST /v1/chat/completions", "GET /v1/models", "GET /health", "GET /metrics"]
# Between them, these runs print every kind of JSON document. Some use the files that earlier ones write.
RUNS = [
    "scan tampered.jinja model missing.jinja",
    "probe tampered.jinja",
    "diff tampered.jinja --upstream original.jinja --render",
    "lock tampered.jinja --reviewed -o tampered.lock",
    "lock tampered.jinja --reviewed --upstream original.jinja",
    "lock model --reviewed --cases cases.jsonl",
    "check model --cases",
    "check original.jinja --lock tampered.lock --render",
    "extract model -o extracted.jinja",
    "export -o exported.jinja",
    "tokens model",
    "encode model request.json",
    "audit chats.jsonl broken.jsonl --model model",
    "prepare chats.jsonl broken.jsonl --model model -o out.parquet",
]


def parameters(name, function):
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name != "self" and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            yield f"{name} takes {parameter.name}"


def names():
    for name in chatproof.__all__:
        value = getattr(chatproof, name)
        yield f"name {name}"
        if not inspect.isclass(value):
            yield from parameters(name, value)
            continue
        for member in vars(value):
            if (member[0] != "_" or (name, member) == ("Guard", "__init__")) and inspect.isroutine(
                method := getattr(value, member)
            ):
                yield from parameters(f"{name}.{member}", method)


def members(name, value):
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        for item in value:
            yield from members(name, item)
    elif dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        for member in set(dir(value)) - set(dir(tuple)):
            if member[0] != "_" and not callable(inner := getattr(value, member)):
                yield f"result {name} {member}"
                if member in ("templates", "template", "findings", "labels", "changes", "tokens", "kept_as_text"):
                    yield from members(name, inner)


def results():
    guard = chatproof.Guard.from_pretrained("model")
    yield from members("scan_source", chatproof.scan_source("tampered.jinja"))
    yield from members("diff_sources", chatproof.diff_sources("tampered.jinja", "original.jinja"))
    yield from members("extract_template", chatproof.extract_template("model", "by-python.jinja"))
    yield from members("Guard.inspect", guard.inspect(CHAT))
    yield from members("Guard.encode_with_mask", guard.encode_with_mask(CHAT))
    for function in (chatproof.audit_batch, chatproof.prepare_batch):
        yield from (f"result {function.__name__} {column}" for column in function({"messages": [CHAT]}, guard))


def flags():
    for name, command in cli.commands.items():
        for parameter in command.params:
            is_option = parameter.param_type_name == "option"
            for flag in parameter.opts if is_option else ():
                yield f"flag {name} {flag}"
                yield from (f"flag {name} {flag} {choice}" for choice in getattr(parameter.type, "choices", ()))


def keys(prefix, value):
    if isinstance(value, list):
        for item in value:
            yield from keys(prefix, item)
    for key, item in value.items() if isinstance(value, dict) else ():
        if key.isidentifier():  # The others are data, such as the paths under `dropped`.
            yield f"json {prefix} {key}"
            yield from keys(prefix, item)


def json_keys():
    for line in RUNS:
        with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()):
            run([*line.split(), "--json"])
        yield from keys(line.split()[0], json.loads(out.getvalue()))


def routes():
    template = Path("model/chat_template.jinja").read_text().removesuffix("\n")

    def answer(request):
        return 200, {"chat_template": template} if request.path == "/props" else {"data": []}

    with serving(answer) as upstream, gateway("model", "chatproof.lock.json", upstream) as server:
        for route in ROUTES:
            method, path = route.split()
            if http(server.url + path, {"messages": CHAT} if method == "POST" else None)[0] == 200:
                yield f"route {route}"
        yield from keys("/health", http(server.url + "/health")[1])
        yield from keys("refusal", http(server.url + "/v1/chat/completions", {})[1])
        metrics = http(server.url + "/metrics")[1].splitlines()
        yield from (f"metric {line.split()[2]}" for line in metrics if line.startswith("# TYPE"))


def public_surface():
    """Run this in an empty folder."""
    shutil.copytree(ROOT / "examples", ".", dirs_exist_ok=True)
    write(Path("broken.jsonl"), "{\n")
    return {fact for part in (names, results, flags, json_keys, routes) for fact in part()}


def documented(facts):
    """Each fact ends with a name. One that no user's page shows as code is free to change."""
    pages = [
        ROOT / "README.md",
        *(ROOT / "docs").glob("*.md"),
    ]
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", "".join(page.read_text("utf-8") for page in pages), re.DOTALL))
    return {fact for fact in facts if re.search(rf"(?<![\w-]){re.escape(fact.split()[-1])}(?![\w-])", code)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        print(*sorted(documented(public_surface())), sep="\n")
