"""A template under a lock that nobody read, and what its seal makes of a request."""

import json
import re
from datetime import datetime

from chatproof import RequestError, UnapprovedPrompt
from chatproof.chat.context import template_context
from chatproof.chat.forms import Handover
from chatproof.guard.sealing import Seals
from chatproof.model.surface import Surface, Template
from chatproof.pin.lockfile import Lock
from chatproof.probe.approval import approval_of
from chatproof.scan.scanner import Scanner
from chatproof.template.jinja.environment import ChatEnvironment

TOKENS = {"bos_token": "<|begin|>", "eos_token": "<|finish|>"}


class Sealed:
    def __init__(self, source, sandbox, **options):
        template = Template("default", source, "t")
        model = Surface("t", "template", (template,))
        self.source, self.approval = source, approval_of(Scanner().scanned(template, model), sandbox, **options)
        self._seals = Seals(Lock(model, seals={template.sha256: self.approval.seal}), TOKENS, Handover())

    def verdict(self, request, now=None):
        """The refusal, or "passed", or "fails" if the template itself turns the request down."""
        try:
            self._seals.render_and_check(self.source, request, datetime.fromisoformat(now) if now else None)
        except UnapprovedPrompt as refusal:
            return refusal
        except RequestError:
            return "fails"
        return "passed"

    def refuses(self, request, now=None):
        return isinstance(self.verdict(request, now), UnapprovedPrompt)

    def shows(self, words):
        return any(words in passage for passage in self.approval.seal.written)

    def unread_words(self, request):
        """The words of a prompt that passes, which neither the request nor the review holds. It uses no outline."""
        if self.verdict(request) != "passed":
            return set()
        prompt = ChatEnvironment().from_string(self.source).render(template_context(TOKENS, request, Handover()))
        seal = self.approval.seal
        known = " ".join([json.dumps(request), repr(request), *TOKENS.values(), *map(" ".join, seal.facts)]).lower()
        # Words run together where the template writes nothing between them.
        pieces = "|".join(sorted(set(re.findall(r"[^\W\d_]+", known)), key=len, reverse=True))
        return {
            word for word in re.findall(r"[^\W\d_]{2,}", prompt.lower()) if not re.fullmatch(f"(?:{pieces})+", word)
        }
