"""The gateway's inspector, which does no I/O and so needs no server."""

import json

from builders import AGENT, transformers_tokenizer
from chatproof import Guard
from chatproof.gateway.catalogue import Catalogue, Router, Served
from chatproof.gateway.inspection import Accepted, Inspector
from chatproof.gateway.settings import Settings

END, BROKEN = "<|im_end|>", "<\u200b|im_end|>"


def router_for(guard, **options):
    inspectors = {"lock": Inspector(guard, Settings("model", None, "http://127.0.0.1:1", **options))}
    return Router(Catalogue({"lock": Served(None)}), inspectors)


def inspector(template=AGENT, backend=None, **options):
    router = router_for(Guard(transformers_tokenizer(template, backend), cache_bytes=0), **options)
    return lambda route, request: router(json.dumps(request).encode(), route)


LENIENT, STRICT = inspector(), inspector(policy="strict")


def sent(route, request, inspect=LENIENT):
    result = inspect(route, request)
    assert isinstance(result, Accepted), result
    return json.loads(result.body)
