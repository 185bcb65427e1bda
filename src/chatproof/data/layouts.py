"""The layouts that datasets come in, as conversations. docs/training-data.md lists them."""

import json
import re
from os.path import commonprefix
from typing import Any

from chatproof.chat.paths import malformed
from chatproof.chat.validation import checked_variables
from chatproof.data.columns import CHAT, CHOSEN, PROMPT, REJECTED, REPLY, SYSTEM, VERDICT, Row, awaits_reply, first_of
from chatproof.data.conversation import Conversation
from chatproof.data.messages import RowPlace, as_text, decoded, role_in, tool_of
from chatproof.masks.flags import FLAGS, is_fraction, is_masked, truth_of

_BAD_WORDS = frozenset({"bad", "rejected", "undesirable", "incorrect", "wrong"})
_TURN = re.compile(r"(?:^\s*|\r?\n\r?\n)(Human|Assistant): ?")
_REPLY_HEADER = re.compile(r"\r?\n\r?\nAssistant:")
_LAST_HEADER = re.compile(_REPLY_HEADER.pattern + "$")


def conversations_in(row: Row) -> list[Conversation]:
    """None for plain text. Two for a preference pair, with the chosen one first. `row` has been through `filled`."""
    chat, prompt = first_of(row, CHAT), first_of(row, PROMPT)
    chosen, rejected = first_of(row, CHOSEN), first_of(row, REJECTED)
    reply = "solution" if prompt == "problem" and "solution" in row else first_of(row, REPLY)
    if _verdict_column(row):
        chosen = rejected = None
    if chosen or (rejected and rejected != "rejected_response"):
        pair = [column for column in (chosen, rejected) if column]
        if not (chat or prompt or all(_is_whole(row[column]) for column in pair)):
            return []
        opening = prompt or chat
        found = [_conversation(row, None if _is_whole(row[column]) else opening, column) for column in pair]
        if not chosen:
            found[0].objection = f"chosen is missing, and {rejected} is never trained on; filter such rows"
        elif rejected and row[chosen] == row[rejected]:
            found[0].objection = f"{chosen} is the same as {rejected}, so it is marked as bad too; filter such rows"
        return found
    if chat:
        return [_conversation(row, chat, reply if reply and awaits_reply(decoded(row[chat], chat)) else None)]
    if prompt and (reply or isinstance(row[prompt], list)):
        conversation = _conversation(row, None if reply and _is_whole_chat(row[reply]) else prompt, reply)
        if not reply and awaits_reply(row[prompt]):
            conversation.objection = f"{prompt} has no completion, so there is no reply to train on"
        return [conversation]
    return [_conversation(row, "text", None)] if _is_transcript(row.get("text")) else []


def _verdict_column(row: Row) -> str | None:
    """A lone `chosen` or `rejected` that is true or false judges the row's own reply, and is not a reply itself."""
    if ("chosen" in row) == ("rejected" in row):
        return None
    column, chat = "chosen" if "chosen" in row else "rejected", first_of(row, CHAT)
    has_reply = first_of(row, REPLY) or (chat and not awaits_reply(decoded(row[chat], chat)))
    is_flag = truth_of(row[column]) is not None and not is_fraction(row[column])
    return column if has_reply and is_flag else None


def _is_transcript(value: Any) -> bool:
    """Anthropic's HH data writes a whole conversation as one string."""
    match = _TURN.match(value) if isinstance(value, str) else None
    return match is not None and match[1] == "Human" and bool(_REPLY_HEADER.search(value))


def _is_whole_chat(reply: Any) -> bool:
    return isinstance(reply, list) and role_in(reply[0]) in ("system", "user")


def _is_whole(reply: Any) -> bool:
    """Many preference sets repeat the prompt inside `chosen` and `rejected`."""
    return _is_transcript(reply) or _is_whole_chat(reply)


def _conversation(row: Row, opening: str | None, reply: str | None) -> Conversation:
    conversation = Conversation(columns={column for column in (opening, reply) if column})
    _add_history(conversation, row, opening)
    history = len(conversation.messages)
    if opening:
        _add_opening(conversation, row, opening, reply is not None)
    if reply:
        prompt_length = len(conversation.messages)
        _add_reply(conversation, row, reply, opening)
        roles = list(map(role_in, conversation.messages))
        if opening and roles[prompt_length - 1 : prompt_length + 1] == ["assistant", "assistant"]:
            conversation.second_reply = reply
        if not opening:
            prompt_length = max((index for index, role in enumerate(roles) if role == "user"), default=0)
        # Alpaca's history is part of what the row teaches. In a preference pair it is only the prompt.
        conversation.skip.update(range(history if reply in REPLY else 0, prompt_length))
    _add_flags(conversation, row, opening)
    _add_system(conversation, row)
    _add_tools(conversation, row)
    kwargs = decoded(row.get("chat_template_kwargs"), "chat_template_kwargs")
    documents = {"documents": decoded(row["documents"], "documents")} if "documents" in row else {}
    conversation.variables = {**checked_variables(kwargs), **documents}
    conversation.columns.update(("chat_template_kwargs", "documents"))
    return conversation


def _add_history(conversation: Conversation, row: Row, opening: str | None) -> None:
    if "history" not in row or opening not in PROMPT or isinstance(row[opening], list):
        return
    conversation.columns.add("history")
    history = decoded(row["history"], "history")
    if isinstance(history, list) and all(map(role_in, history)):
        conversation.add(history, "history", "user")
        return
    for index, pair in enumerate(history if isinstance(history, list) else [None]):
        question, answer = map(as_text, pair) if isinstance(pair, list) and len(pair) == 2 else (None, None)
        if question is None or answer is None:
            raise malformed(("history",), "expected a list of [question, answer] pairs, or of messages")
        conversation.say("user", question, f"history[{index}][0]")
        conversation.say("assistant", answer, f"history[{index}][1]")


def _add_opening(conversation: Conversation, row: Row, column: str, has_reply: bool) -> None:
    value = row[column]
    if _is_transcript(value):
        _add_transcript(conversation, _LAST_HEADER.sub("", value.rstrip()) if has_reply else value, column)
        return
    conversation.add(decoded(value, column) if column in CHAT else value, column, "user")
    for extra in ("input", "context") if column in PROMPT and as_text(value) is not None else ():
        if extra == column or (text := _as_passage(row.get(extra))) is None:
            continue
        conversation.columns.add(extra)
        if text.strip():
            conversation.messages[-1]["content"] += "\n\n" + text
            conversation.places[-1] = RowPlace.column(f"{conversation.places[-1].message}+{extra}")


def _as_passage(value: Any) -> str | None:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return "\n\n".join(value)
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list | dict) else as_text(value)


def _add_reply(conversation: Conversation, row: Row, column: str, opening: str | None) -> None:
    value = row[column]
    if column == "completions":
        _add_steps(conversation, row)
    elif not opening and isinstance(value, str):
        _add_transcript(conversation, value, column)
        other = row.get("rejected" if column == "chosen" else "chosen")
        # The two differ only in the last reply. A turn after that point is one that the model made up.
        if isinstance(other, str) and _TURN.search(value, max(len(commonprefix([value, other])), 1)):
            conversation.objection = f"{column}: has more turns after the reply that was rated; filter such rows"
    elif opening and isinstance(value, str) and _is_transcript(row[opening]):
        conversation.say("assistant", value.lstrip().removeprefix("Assistant:").lstrip(), column)
        if _TURN.search(conversation.messages[-1]["content"]):
            conversation.objection = f"{column}: holds more turns than the one reply; move them to {opening}"
    else:
        conversation.add(value, column, "assistant")


def _add_transcript(conversation: Conversation, text: str, column: str) -> None:
    _, *pieces = _TURN.split(text)
    for number, (speaker, content) in enumerate(zip(pieces[::2], pieces[1::2], strict=True)):
        conversation.say("user" if speaker == "Human" else "assistant", content, column)
        if (speaker == "Human") != (number % 2 == 0):
            conversation.objection = f"{column}: the turns do not alternate, so who wrote what is unclear; correct them"


def _add_steps(conversation: Conversation, row: Row) -> None:
    """TRL's stepwise supervision: one reply in steps, each with a verdict."""
    steps, verdicts = (decoded(row.get(column), column) for column in ("completions", "labels"))
    if not isinstance(steps, list) or not all(isinstance(step, str) for step in steps):
        conversation.columns.remove("completions")
        conversation.objection = "completions: expected the steps of one reply, as a list of texts"
        return
    conversation.say("assistant", "\n".join(steps), "completions")
    conversation.columns.add("labels")
    if not isinstance(verdicts, list) or len(verdicts) != len(steps):
        conversation.objection = "completions: without one of `labels` for each, they may be alternatives; pick one"
    elif not all(map(truth_of, verdicts)):
        conversation.objection = "labels marks a step as wrong, so the reply should not be imitated; filter such rows"


def _add_flags(conversation: Conversation, row: Row, opening: str | None) -> None:
    bad = []
    if verdict := _verdict_column(row):
        conversation.columns.add(verdict)
        bad += [verdict] if truth_of(row[verdict]) != (verdict == "chosen") else []
    for column in filter(row.__contains__, VERDICT):
        value = row[column]
        if truth_of(value) is False or (isinstance(value, str) and value.strip().lower() in _BAD_WORDS):
            bad.append(column)
        elif truth_of(value) and not is_fraction(value):
            conversation.columns.add(column)
    for column in filter(row.__contains__, FLAGS):
        value = row[column]
        flags = decoded(value, column) if isinstance(value, str) and value.startswith("[") else value
        if not isinstance(flags, list):
            if truth_of(flags) is None:
                continue  # The row is left out for its unused flag.
            bad += [column] if is_masked({column: flags}, ()) else []
        elif opening in CHAT and len(flags) == len(conversation.messages) and None not in map(truth_of, flags):
            conversation.skip.update(index for index, flag in enumerate(flags) if is_masked({column: flag}, ()))
        else:
            conversation.objection = f"{column}: expected one flag for the row, or one for each message"
        conversation.columns.update(
            () if any(map(is_fraction, flags if isinstance(flags, list) else [flags])) else [column]
        )
    if bad:
        conversation.objection = f"{bad[0]} marks a reply that should not be imitated; filter such rows"


def _add_system(conversation: Conversation, row: Row) -> None:
    """The column goes first, unless the messages bring a system prompt of their own."""
    for column in SYSTEM:
        if isinstance(text := row.get(column), list) and all(isinstance(part, dict) for part in text):
            is_text = all(isinstance(part.get("text"), str) for part in text)
            text = "".join(part["text"] for part in text) if is_text else None
        if (text := as_text(text)) is None:
            continue
        first = conversation.messages[0] if conversation.messages else None
        if role_in(first) != "system":
            conversation.messages.insert(0, {"role": "system", "content": text})
            conversation.places.insert(0, RowPlace.column(column))
            conversation.skip = {index + 1 for index in conversation.skip}
        if conversation.messages[0].get("content") == text:
            conversation.columns.add(column)


def _add_tools(conversation: Conversation, row: Row) -> None:
    if not (column := first_of(row, ("tools", "functions"))):
        return
    tools = decoded(row[column], column)
    tools = [tools] if isinstance(tools, dict) else tools
    if isinstance(tools, list):
        tools = [tool_of(tool, column == "functions") for tool in tools]
        if tools and _lists_tools(conversation.messages[:1], tools):
            return
    conversation.tools = tools or None
    conversation.columns.add(column)


def _lists_tools(first: list[Any], tools: list[Any]) -> bool:
    """Hermes rows describe the tools in the system prompt as well, and the template would add them a second time."""
    system = first[0].get("content") if first and role_in(first[0]) == "system" else None
    if not isinstance(system, str) or "<tools>" not in system:
        return False
    functions = [tool.get("function", tool) if isinstance(tool, dict) else None for tool in tools]
    return all(isinstance(function, dict) and str(function.get("name")) in system for function in functions)


def unused_columns(row: Row, conversations: list[Conversation]) -> dict[str, Any]:
    return {column: value for column, value in row.items() if not any(column in c.columns for c in conversations)}
