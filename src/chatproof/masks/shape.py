"""How one template opens and ends a reply, learnt once from small conversations."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import takewhile
from os.path import commonprefix
from typing import NamedTuple

from chatproof.chat.forms import Message
from chatproof.guard.tracing.traced import Span
from chatproof.masks.fields import fields_of, markers_between
from chatproof.masks.forms import CALLER, REPLY, RESULT, TOOLS, USER, Forms, Render
from chatproof.model.markers import REASONING, closes
from chatproof.support.errors import ChatproofError, OriginError

_INLINE = "<think>Thought</think>Reply"
_SPEAKER = re.compile(r"assistant|\bmodel\b|\bbot\b", re.IGNORECASE)


class _Gap(NamedTuple):
    """The template's own text between two messages, and the markers in it."""

    text: str = ""
    spans: Sequence[Span] = ()

    @property
    def markers(self) -> list[str]:
        """Without those of reasoning blocks, which neither open a turn nor end one."""
        return [self.text[a:b] for a, b in self.spans if not REASONING.search(self.text[a:b])]

    def shared_with(self, other: "_Gap") -> "_Gap":
        return self.up_to(len(commonprefix([self.text, other.text])))

    def up_to(self, length: int) -> "_Gap":
        """Never ends inside a marker."""
        length = min([length, *(a for a, b in self.spans if a < length < b)])
        return _Gap(self.text[:length], [(a, b) for a, b in self.spans if b <= length])

    def before_reasoning(self) -> "_Gap":
        return self.up_to(min([len(self.text), *(a for a, b in self.spans if REASONING.search(self.text[a:b]))]))

    def from_last_marker(self) -> str:
        return self.text[self.spans[-1][0] if self.spans else 0 :]


class TurnShape:
    def __init__(self, render: Render, stops: Collection[str]) -> None:
        self._render = render
        self.forms = Forms(render)
        #: The tokens at which the model's settings stop generation.
        self.stops = stops

    def _after(self, index: int, *messages: Message, prompt: bool = False) -> _Gap:
        tools = self.forms.tools(TOOLS) if CALLER in messages else None
        rendered = self._render(self.forms.messages(messages), tools, prompt)
        fields = fields_of(rendered)
        later = min((field.start for field in fields if field.message > index), default=len(rendered.text))
        own = [field for field in fields if field.message == index and field.end <= later]
        if messages[index] is CALLER:  # Its name can be repeated in the tool's turn, after its arguments.
            own = [field for field in own if "arguments" in field.path]
        if not own:
            raise OriginError("the template leaves out a message, so its turns cannot be found; use another")
        start = own[-1].end
        spans = [(a - start, b - start) for a, b in markers_between(rendered, start, later)]
        return _Gap(rendered.text[start:later], spans)

    def _after_if_taken(self, index: int, *messages: Message) -> _Gap:
        """Many templates take no tools, and some take only one exchange."""
        try:
            return self._after(index, *messages)
        except ChatproofError:
            return _Gap()

    @cached_property
    def _prompt(self) -> _Gap:
        return self._after(0, USER, prompt=True)

    @cached_property
    def _opening(self) -> _Gap:
        """From a user's text to where the model starts to write."""
        history = self._after(0, USER, REPLY)
        shared = self._prompt.shared_with(history)
        is_missing = self._prompt == self._after(0, USER)
        if is_missing or any(match.end() > len(shared.text) for match in _SPEAKER.finditer(history.text)):
            # The generation prompt is missing or spelled differently, so a past reply shows the header.
            shared = history
        return shared.before_reasoning()

    @cached_property
    def headers(self) -> list[str]:
        """What comes just before a reply: after a user's turn, and after a tool's result."""
        gaps = [self._opening]
        # A call, or a reply that is not the last, may have only the first part of the header.
        for rest in ([CALLER], [REPLY, USER, REPLY]):
            if (gap := self._after_if_taken(0, USER, *rest)).text:
                gaps.append(self._opening.shared_with(gap))
        after_result = self._after_if_taken(2, USER, CALLER, RESULT, REPLY).before_reasoning()
        if self._opening.from_last_marker() not in after_result.text:
            gaps += [after_result, after_result.shared_with(self._after_if_taken(2, USER, CALLER, RESULT, CALLER))]
        return list(dict.fromkeys(header for gap in gaps if (header := gap.from_last_marker()).strip()))

    @cached_property
    def prefill(self) -> str:
        """What the generation prompt writes for the model after the header, such as `<think>`."""
        prompt, opening = self._prompt.text, self._opening.text
        return prompt[len(opening) :] if prompt.startswith(opening) else ""

    @cached_property
    def _last_ending(self) -> _Gap:
        return self._after(1, USER, REPLY)

    @cached_property
    def _earlier_ending(self) -> _Gap:
        return self._after_if_taken(1, USER, REPLY, USER)

    @cached_property
    def _call_ending(self) -> _Gap:
        return self._after_if_taken(1, USER, CALLER, RESULT)

    def _closing(self, last: _Gap, earlier: _Gap) -> list[str]:
        """The markers that follow a reply whatever comes next. The last of them ends the turn."""
        shared = last.shared_with(earlier).markers
        if stops := [marker for marker in shared if marker in self.stops and closes(marker)]:
            return shared[: shared.index(stops[0]) + 1]
        # Some templates always end by opening another reply, and so share the start of a turn too.
        openers = [marker for marker in self._opening.markers[1:] if not closes(marker)]
        return list(takewhile(lambda marker: marker not in openers, shared))

    @cached_property
    def end_markers(self) -> frozenset[str]:
        """The markers with which the template ends a reply, whether or not they stop generation."""
        last, earlier = self._last_ending, self._earlier_ending
        found = set(self._closing(last, earlier)[-1:])
        if not found and last.markers:  # The last turn ends differently from the earlier ones.
            found.update(last.markers[:1], earlier.markers[:1])
        last_call = self._after_if_taken(1, USER, CALLER)
        if found.isdisjoint(last_call.markers) or found.isdisjoint(self._call_ending.markers):
            found.update((self._closing(last_call, self._call_ending) or last_call.markers)[-1:])
        return frozenset(found)

    @cached_property
    def history_markers(self) -> frozenset[str]:
        """The markers that end an earlier reply, in a template that writes a stop token after the last one only."""
        has_last_stop = any(marker in self.stops for marker in self._last_ending.markers)
        return self.end_markers.intersection(self._earlier_ending.markers if has_last_stop else ())

    def stop_if_followed(self, is_call: bool) -> str | None:
        """The stop token that the template would write after a reply, if the conversation went on."""
        gap = self._call_ending if is_call and self._call_ending.text else self._earlier_ending
        return next((marker for marker in gap.markers if marker in self.stops), None)

    def _printed(self, **reply: str) -> str:
        """A last reply's prompt without white space, or nothing if the template refuses it."""
        return "".join(self.forms.printed(USER, REPLY | reply).split())

    @cached_property
    def misplaces_inline_reasoning(self) -> bool:
        """Whether a `<think>` block in the content lands outside the block that the template has for reasoning."""
        text, apart = self._printed(content=_INLINE), self._printed(reasoning_content="Thought")
        is_doubled = "</think><think>Thought" in text or "<think><think>Thought" in text
        return is_doubled or (self.prints_reasoning and "<think>Thought</think>" not in apart)

    @cached_property
    def cuts_inline_reasoning(self) -> bool:
        return "Thought" not in self._printed(content=_INLINE)

    @cached_property
    def cuts_empty_block(self) -> bool:
        return "<think></think>" not in self._printed(content="<think></think>Reply")

    @cached_property
    def prints_reasoning(self) -> bool:
        return "Thought" in self._printed(reasoning_content="Thought")

    @cached_property
    def markers_inside_reply(self) -> list[str]:
        """What follows the text beside a call, which generation must not stop at."""
        try:
            rendered = self._render(self.forms.messages([USER, {**CALLER, "content": "Zq"}]), TOOLS, False)
        except ChatproofError:
            return []
        start, end = rendered.text.find("Zq"), rendered.text.rfind("zq_value")
        return [rendered.text[a:b] for a, b in markers_between(rendered, start, end)] if start >= 0 else []
