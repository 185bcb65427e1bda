"""Fits a data set's conversation to one template."""

import re
from dataclasses import replace

from chatproof.chat.forms import REASONING_FIELDS, Message
from chatproof.chat.validation import checked_messages
from chatproof.data.conversation import Conversation
from chatproof.guard.core import GuardCore
from chatproof.masks.checks import THINK_BLOCK
from chatproof.masks.flags import masked_replies
from chatproof.masks.forms import Forms
from chatproof.masks.shape import TurnShape


def fitted(conversation: Conversation, shape: TurnShape, core: GuardCore) -> Conversation:
    """The same conversation, in the forms that the template prints properly."""
    forms = shape.forms
    skip = masked_replies(checked_messages(conversation.messages, core.renderer.roles)).union(conversation.skip)
    result = replace(conversation, messages=[], places=[], skip=set(), tools=forms.tools(conversation.tools))
    for index, message in enumerate(forms.messages(conversation.messages)):
        is_reply = message["role"] == "assistant"
        for each in [_with_reasoning_apart(message, shape, core)] if is_reply else _unwrapped(message, forms):
            if index in skip:
                result.skip.add(len(result.messages))
            result.messages.append(each)
            result.places.append(conversation.places[index])
    return result


def _with_reasoning_apart(message: Message, shape: TurnShape, core: GuardCore) -> Message:
    """A reply's `<think>` block as `reasoning_content`, where the template would cut it or print it out of place."""
    content = message.get("content")
    block = THINK_BLOCK.match(content.lstrip()) if isinstance(content, str) else None
    if not block or any(map(message.get, REASONING_FIELDS)):
        return message
    reasoning, answer = block[1], block.string[block.end() :]
    if shape.cuts_inline_reasoning and not shape.prints_reasoning:  # It is put after the generation prompt as it is.
        return {**message, "reasoning_content": reasoning.lstrip(), "content": answer}
    has_other_markers = bool(pairs := core.markers.reasoning_pairs) and "<think>" not in pairs
    is_cut = shape.cuts_inline_reasoning if reasoning.strip() else shape.cuts_empty_block
    if not (has_other_markers or shape.misplaces_inline_reasoning or is_cut):
        return message
    apart = {"reasoning_content": reasoning.strip()} if reasoning.strip() else {}
    return {**message, **apart, "content": answer.lstrip("\n")}


def _unwrapped(message: Message, forms: Forms) -> list[Message]:
    """A tool's message without the tags that the template adds anyway. It may hold several results."""
    content = message.get("content")
    if message["role"] != "tool" or not isinstance(content, str) or not forms.result_wrapper:
        return [message]
    text, (opener, closer) = content.strip(), forms.result_wrapper
    if not text.startswith(opener) or not text.endswith(closer):
        return [message]
    results = re.split(rf"{re.escape(closer)}\s*{re.escape(opener)}", text[len(opener) : -len(closer)])
    if any(opener in result or closer in result for result in results):
        return [message]
    return [{**message, "content": result.strip("\n")} for result in results]
