"""Finds the ways in which a row would teach something other than what it says."""

import re
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any

from chatproof.chat.forms import texts_of
from chatproof.chat.validation import TOOL_ROLES
from chatproof.data.conversation import Conversation
from chatproof.masks.checks import THINK_BLOCK, Remark
from chatproof.masks.fields import CALL_KEYS
from chatproof.masks.flags import FLAGS
from chatproof.masks.forms import THINKING_TYPES
from chatproof.masks.masker import Replies
from chatproof.masks.shape import TurnShape
from chatproof.masks.unused import lost_in_joining, unused_fields
from chatproof.model.markers import COMMON_MARKERS

_MESSAGE_KEY = re.compile(r"messages\[(\d+)\](?:\.(\w+)(.*))?", re.DOTALL)
_MEDIA_TYPES = re.compile("image|audio|video|file")
#: Reasoning that was cut off, or whose opening tag was in the prompt of the model that wrote it.
_HALF_BLOCK = re.compile(r"\A\s*<think>|^</think>|</think>$", re.MULTILINE)
MEDIA_KEY = re.compile(r"(?:image|audio|video)(?:s|_urls?|_paths?)?", re.IGNORECASE)
# These are also HTML, a command's usage line, and the way to teach reasoning to a model that has no markers for it.
_AMBIGUOUS = ("<s>", "</s>", "[ARGS]", "<think>", "</think>")
MARKUP = re.compile(
    "|".join(
        [r"<[|｜][\w▁]+[|｜]?>", r"</s>$", *(re.escape(each) for each in COMMON_MARKERS if each not in _AMBIGUOUS)]
    )
)


def message_index(path: str) -> int:
    return int(match[1]) if (match := _MESSAGE_KEY.match(path)) else -1


def remarks_on_row(
    given: Conversation, repaired: Conversation, shape: TurnShape, own_markup: Collection[str]
) -> Iterator[Remark]:
    """These look at the row before its repairs, which can turn parts and arguments into text."""
    if given.second_reply:
        yield Remark("second_reply", given.second_reply)
    if any(isinstance(message.get("content"), list) for message in given.messages):
        yield from (Remark("unused", path) for path in lost_in_joining(given.messages, repaired.messages))
    for index, message in enumerate(given.messages):
        parts = content if isinstance(content := message.get("content"), list) else []
        if any(_is_media(part, message) for part in parts):
            yield Remark("media", f"messages[{index}].content")
        if message["role"] != "assistant" or index in given.skip:
            continue
        parts = [part for part in parts if not isinstance(part, dict) or part.get("type") not in THINKING_TYPES]
        text = content if isinstance(content, str) else "".join(texts_of(parts))
        answer = text[block.end() :] if (block := THINK_BLOCK.match(text := text.lstrip())) else text
        if not (answer.strip() or len(parts) > len(texts_of(parts)) or any(map(message.get, (*CALL_KEYS, "refusal")))):
            yield Remark("empty", f"messages[{index}]")  # It may have reasoned, but it says nothing.
        has_half = "think>" in answer and _HALF_BLOCK.search(answer) and shape.misplaces_inline_reasoning
        if has_half or message.get("channel") == "analysis":  # Harmony gives reasoning a message of its own.
            yield Remark("inline_reasoning", f"messages[{index}].content")
        foreign = [marker for marker in MARKUP.findall(text) if marker not in own_markup]
        if foreign := foreign or shape.forms.foreign_calls(answer):
            yield Remark("markup", f"messages[{index}].content", foreign[0])
        for number, call in enumerate(message.get("tool_calls") or ()):
            if not isinstance(call.get("function", call).get("arguments", {}), dict):
                yield Remark("arguments", f"messages[{index}].tool_calls[{number}].function.arguments")


def _is_media(part: Any, message: dict[str, Any]) -> bool:
    kind = str(part.get("type")) if isinstance(part, dict) else ""
    # A tool's result can be any list, such as a folder's entries of type "file".
    return bool(_MEDIA_TYPES.search(kind)) and not (message["role"] in TOOL_ROLES and "file" in kind)


def remarks_on_prompts(
    conversation: Conversation, prompts: list[Replies], trained: Collection[int]
) -> Iterator[Remark]:
    """`prompts` go from the shortest to the longest. A field is used if any that holds its message prints it."""
    messages, unused, known = conversation.messages, [], 0
    for rendered in (each.rendered for each in prompts):
        found = unused_fields(rendered, messages[: len(rendered.roles)], conversation.variables)
        unused = [path for path in found if not known or path in unused or message_index(path) >= known]
        known = len(rendered.roles)
    has_tools = bool(conversation.tools) and any(origin.path[:1] == ("tools",) for _, origin in rendered.runs)
    if conversation.tools and not has_tools:
        yield Remark("lost", "tools")
    for path in unused:
        if kind := _kind_of_unused(path, messages, has_tools, trained):
            yield Remark(kind, path)
    for replies in prompts:
        yield from (Remark("result", f"messages[{index}]") for index in _miscredited(messages, replies))


def _kind_of_unused(path: str, messages: list[Any], has_tools: bool, trained: Collection[int]) -> str | None:
    """None for what is not news, such as the ids and names that only tie a result to its call."""
    if path.startswith("tools["):
        return "unused" if has_tools else None
    if not (match := _MESSAGE_KEY.match(path)):
        return "lost" if path.startswith("documents[") and path.endswith((".text", ".content")) else "unused"
    message, key, rest = messages[int(match[1])], match[2] or "", match[3]
    role, is_trained = message["role"], int(match[1]) in trained
    if (key == "tool_calls" and re.fullmatch(r"\[\d+\]\.(?:id|index)", rest)) or key == "tool_call_id":
        return None
    if role in TOOL_ROLES and key in ("id", "name"):
        return None
    if is_trained and path.rpartition(".")[2] in FLAGS and "arguments" not in rest:
        return "weight"
    if MEDIA_KEY.fullmatch(key):
        return "media"
    if key == "content" and role != "assistant" and (not rest or rest.endswith(".text")):
        return "lost" if str(message["content"]).strip() else None
    return "lost" if key == "tool_calls" and rest.endswith(".name") and not is_trained else "unused"


def _miscredited(messages: list[Any], replies: Replies) -> Iterator[int]:
    """The results that a reader of the prompt would take for another call's."""
    calls = [(n, at, call) for n, each in enumerate(messages) for at, call in enumerate(each.get("tool_calls") or ())]
    labelled = {field.message for field in replies.fields if field.path[2:] in (("name",), ("tool_call_id",))}
    for before, field in pairwise(replies.fields if calls else ()):
        result, index = messages[field.message], field.message
        if field.path[2:3] != ("content",) or result["role"] not in TOOL_ROLES or index in labelled | {before.message}:
            continue
        answered = [each for each in calls if each[0] < index and each[2].get("id", "") == result.get("tool_call_id")]
        if not answered:
            continue
        caller, number, call = answered[-1]
        is_echo = before.path[-1] == "name" and sum(each.path == before.path for each in replies.fields) > 1
        if is_echo:  # The template repeats a call's name above the result.
            is_right = replies.rendered.text[before.start : before.end] == call.get("function", call)["name"]
        else:  # Only the order says which call it answers.
            is_only_call = len({each.get("id") for at, _, each in calls if at == caller}) == 1
            is_right = before.path[-1] == "id" or number == index - caller - 1 or is_only_call
        if not is_right:
            yield index
