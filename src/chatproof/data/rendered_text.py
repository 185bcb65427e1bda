"""Tells a template's own turns from stray markers, in text that was rendered elsewhere."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from typing import Any

from chatproof.chat.validation import ROLES
from chatproof.guard.core import GuardCore
from chatproof.masks.forms import CALLER, REPLY, RESULT, TOOLS, USER
from chatproof.masks.masker import Masker
from chatproof.model.markers import REASONING, TOOL_CALL
from chatproof.support.errors import ChatproofError

_SPEAKER = re.compile(rf"(?:{'|'.join(ROLES)}|model)\b")
_THINKER = REPLY | {"reasoning_content": "Thought"}
_EXCHANGES = (
    [USER],
    [USER, REPLY],
    [USER, _THINKER],
    [USER, REPLY | {"content": "<think>Thought</think>Reply"}],
    [USER, CALLER],
    [USER, CALLER, RESULT, CALLER, RESULT, _THINKER],
    [USER, CALLER | {"tool_calls": [*CALLER["tool_calls"]] * 2}, RESULT, RESULT, REPLY],
)
#: The last marker that named a speaker, the last marker outside a reasoning or tool block, and this marker.
Step = tuple[str, str, str]


class RenderedText:
    """A marker is expected where the template writes it in sample conversations."""

    def __init__(self, core: GuardCore) -> None:
        self._markers, self._steps = core.markers, set[Step]()
        masker, variables = Masker(core), core.surface.variables
        systems: tuple[list[Any], ...] = ([], [{"role": "system", "content": "Rules"}])
        for system, earlier, last, tools in product(systems, ([], *_EXCHANGES[1::2]), _EXCHANGES, (None, TOOLS)):
            with suppress(ChatproofError):
                messages = masker.shape(tools, {}).forms.messages([*system, *earlier, *last])
                text = core.render(messages, tools, add_generation_prompt=len(last) == 1).text
                # Pipelines often take the first token off, and add an end token.
                for each in (text, text.removeprefix(variables.get("bos_token", ""))):
                    ending = "" if each.rstrip().endswith(eos := variables.get("eos_token", "")) else eos
                    list(self.stray_markers(each + ending * (last[-1]["role"] == "assistant"), is_sample=True))

    def stray_markers(self, text: str, is_sample: bool = False) -> Iterator[str]:
        speaker = previous = ""
        for match in self._markers.pattern.finditer(text):
            marker, named = match[0], _SPEAKER.match(text, match.end())
            step = (speaker, previous, marker + named[0] if named else marker)
            if is_sample:
                self._steps.add(step)
            elif step not in self._steps and (step := (speaker, previous, marker)) not in self._steps:
                yield marker
                continue
            speaker = speaker if step[2] == marker else step[2]
            previous = previous if REASONING.search(marker) or TOOL_CALL.search(marker) else step[2]
