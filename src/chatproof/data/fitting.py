"""Fits a data set's conversation to one template."""

import re
from dataclasses import replace

from chatproof.chat.forms import Message
from chatproof.chat.validation import checked_messages
from chatproof.data.conversation import Conversation
from chatproof.guard.core import GuardCore
from chatproof.masks.flags import masked_replies
from chatproof.masks.forms import Forms


def fitted(conversation: Conversation, forms: Forms, core: GuardCore) -> Conversation:
    """The same conversation, in the forms that the template prints properly."""
    skip = masked_replies(checked_messages(conversation.messages, core.renderer.roles)).union(conversation.skip)
    result = replace(conversation, messages=[], places=[], skip=set(), tools=forms.tools(conversation.tools))
    for index, message in enumerate(forms.messages(conversation.messages)):
        for each in _unwrapped(message, forms):
            if index in skip:
                result.skip.add(len(result.messages))
            result.messages.append(each)
            result.places.append(conversation.places[index])
    return result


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
