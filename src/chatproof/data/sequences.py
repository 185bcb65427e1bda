"""Splits a conversation into as few sequences as train each reply after its own generation prompt."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from chatproof.chat.forms import REASONING_FIELDS, Message, texts_of
from chatproof.data.conversation import Conversation
from chatproof.data.joining import after_prompt, with_stop
from chatproof.data.remarks import message_index, remarks_on_prompts
from chatproof.data.switches import Switches, Variables
from chatproof.guard.core import GuardCore
from chatproof.masks.checks import Remark
from chatproof.masks.forms import THINKING_TYPES
from chatproof.masks.masker import Masker, Replies, replies_in
from chatproof.masks.tokens import Tokens
from chatproof.masks.turns import merged
from chatproof.support.errors import RequestError, UnapprovedPrompt


class Draft(NamedTuple):
    """The first messages of a conversation, rendered."""

    replies: Replies
    remarks: list[Remark]
    #: What the template was given, to make this text.
    requests: list[dict[str, Any]]


class Sequencer:
    """For one conversation. A draft's `end` is the number of messages in it."""

    def __init__(self, core: GuardCore, masker: Masker, switches: Switches, conversation: Conversation) -> None:
        self._core, self._masker, self._conversation = core, masker, conversation
        self._messages, self._tools = conversation.messages, conversation.tools
        self._replies = frozenset(n for n, message in enumerate(self._messages) if message["role"] == "assistant")
        if not (wanted := sorted(self._replies - conversation.skip)):
            raise RequestError("the row has no assistant turn to train on")
        pairs = {"<think>": "</think>", **core.markers.reasoning_pairs}
        self._switches = {
            n: switches.choose(conversation.variables, _reasons(self._messages[n], pairs)) for n in wanted
        }
        self._draft, self._prompt = cache(self._new_draft), cache(self._new_prompt)

    def sequences(self, turns: str) -> tuple[list[tuple[Draft, Tokens]], list[Remark]]:
        wanted = tuple(self._switches)[-1 if turns == "last" else 0 :]
        groups = sorted(self._groups(wanted))
        drafts = [self._draft(end, trained) for end, trained in groups]
        remarks = [remark for draft in drafts for remark in draft.remarks]
        remarks += remarks_on_prompts(self._conversation, [draft.replies for draft in drafts], wanted)
        remarks += [Remark("unused", f"messages[{n}]") for n in range(groups[-1][0], len(self._messages))]
        for index in wanted:
            added = self._switches[index]
            remarks += [Remark("prompt", f"messages[{index}]")] if added is None else []
            remarks += [Remark("switched", f"{name}={value}") for name, value in (added or {}).items()]
        if turns == "together" and len(groups) > 1:
            drafts = [self._draft(groups[-1][0], wanted)]
            remarks.append(Remark("rewritten", "messages"))
        results = []
        for draft in drafts:
            tokens, notes = self._masker.tokens(draft.replies)
            results.append((draft, tokens))
            remarks += notes
            for found in self._core.forged(draft.replies.rendered).values():
                kinds = ("stray", "spelled") if message_index(found.field) in wanted else ("stray",)
                remarks += [Remark(kind, found.field, found.marker) for kind in kinds]
        cut = {remark.field for remark in remarks if remark.kind == "cut"}
        return results, [remark for remark in remarks if remark.kind != "unused" or remark.field not in cut]

    def _groups(self, pending: tuple[int, ...]) -> Iterator[tuple[int, tuple[int, ...]]]:
        """The end of each sequence, and the replies that it trains. Each reply goes in the longest that suits it."""
        end = len(self._messages)
        while pending:
            draft = self._draft(end, pending)
            if trained := tuple(index for index in pending if index == end - 1 or self._suits(draft, index)):
                yield end, trained
            pending = tuple(index for index in pending if index not in trained)
            end = max(pending, default=0) + 1

    def _suits(self, draft: Draft, index: int) -> bool:
        """Whether an earlier reply follows its generation prompt here, and would be no better off as the last one."""
        if not draft.replies.rendered.text.startswith(self._prompt(index) or ""):
            return False
        own = {remark for remark in draft.remarks if message_index(remark.field) == index}
        return not own or own.issubset(self._draft(index + 1, (index,)).remarks)

    def _request(self, end: int, reply: int, is_prompt: bool) -> dict[str, Any]:
        given = {"messages": self._messages[:end], "tools": self._tools, "add_generation_prompt": is_prompt}
        return {**self._variables(reply), **given}

    def _variables(self, reply: int) -> Variables:
        return {**self._conversation.variables, **(self._switches[reply] or {})}

    def _new_prompt(self, index: int) -> str | None:
        """None where there can be no prompt, as before a greeting that opens the conversation."""
        try:
            return self._core.untraced(self._request(index, index, True)) if index else None
        except UnapprovedPrompt:
            raise
        except RequestError:
            return None

    def _new_draft(self, end: int, trained: tuple[int, ...]) -> Draft:
        last, messages, skip = trained[-1], self._messages[:end], self._replies.difference(trained)
        shape, requests = self._masker.shape(self._tools, self._variables(last)), [self._request(end, last, False)]
        replies, remarks = replies_in(self._core.render(**requests[0]), shape, skip), []
        is_joined = False
        if last == end - 1:
            has_header = not shape.headers or any(turn.has_header for turn in replies.turns if turn.message == last)
            if has_header and not replies.rendered.text.startswith(self._prompt(last) or ""):
                requests.append(self._request(last, last, True))
                prompt = self._core.render(**requests[1])
                if joined := after_prompt(prompt, replies, messages, shape, self._core.markers):
                    replies, is_joined = replies_in(joined, shape, skip), True
                else:
                    remarks.append(Remark("prompt", f"messages[{last}]"))
            if stopped := with_stop(replies, shape, messages):
                remarks.append(Remark("stop_added", f"messages[{last}]", stopped.text[len(replies.rendered.text) :]))
                replies = replies_in(stopped, shape, skip)
        for note in self._masker.notes(replies, messages, shape, skip):
            if note.kind in ("no_stop", "history_end"):  # The report advises making its marker a stop token.
                note = Remark("no_stop", note.field, "" if note.marker in shape.markers_inside_reply else note.marker)
            if not (is_joined and note == Remark("moved", f"messages[{last}]")):  # Its header is the prompt's now.
                remarks.append(note)
        return Draft(self._from_prompts(replies, trained), remarks, requests)

    def _from_prompts(self, replies: Replies, trained: tuple[int, ...]) -> Replies:
        """Starts each reply where its generation prompt ends, whatever the template's header or tags say."""
        own = [turn for turn in replies.turns if turn.message in trained]
        starts: dict[int, int] = {}
        for turn in own:
            if (prompt := self._prompt(turn.message)) and replies.rendered.text.startswith(prompt):
                starts.setdefault(len(prompt), turn.text[0])
        spans = []
        for start, end in replies.spans:
            if own and not any(turn.start < end and start < turn.end for turn in own):
                continue  # What is left of a masked reply's tags.
            at = next((at for at, text in starts.items() if start <= text < end), start)
            if any(at < field.end <= start and field.start < field.end for field in replies.fields):
                raise RequestError(
                    "the template prints other text between a reply and its generation prompt; pass another --template"
                )
            spans.append((at, end))
        return replies._replace(spans=merged(spans))


def _reasons(reply: Message, pairs: dict[str, str]) -> bool:
    content = reply.get("content") or ""
    if isinstance(content, list):
        if any(part.get("type") in THINKING_TYPES for part in content):
            return True
        content = "".join(texts_of(content))
    for opener, closer in pairs.items():
        if content.lstrip().startswith(opener):  # An empty block is how some data sets say that there is none.
            return bool(content.lstrip().removeprefix(opener).partition(closer)[0].strip())
    return any(str(reply.get(key) or "").strip() for key in REASONING_FIELDS)
