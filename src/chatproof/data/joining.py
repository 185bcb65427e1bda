"""Writes a last reply as it would be generated, where the template prints it in another way."""

from collections.abc import Sequence
from dataclasses import replace
from os.path import commonprefix

from chatproof.chat.forms import REASONING_FIELDS, Message
from chatproof.data.switches import reasoning_marker
from chatproof.guard.tracing import traced as t
from chatproof.guard.tracing.renderer import Rendered
from chatproof.masks.fields import fields_of
from chatproof.masks.masker import Replies
from chatproof.masks.shape import TurnShape
from chatproof.model.markers import Markers, closes


def after_prompt(
    prompt: Rendered, replies: Replies, messages: Sequence[Message], shape: TurnShape, markers: Markers
) -> Rendered | None:
    """The generation prompt, and then the last reply. None if the two do not fit together."""
    whole, index = replies.rendered, len(messages) - 1
    turn = next((turn for turn in replies.turns if turn.message == index), None)
    if turn is None or any(f.start >= turn.start and not f.is_reply for f in replies.fields):
        return None
    if messages[index - 1]["role"] == "assistant" and prompt.text.endswith(tuple(shape.stops)):
        return None  # The template runs two replies together, and opens no turn for the second.
    text, vouched, start = t.traced(prompt.text, prompt.runs), list(prompt.vouched), turn.start
    prefill = reasoning_marker(prompt.text[max((field.end for field in fields_of(prompt)), default=0) :])
    if prefill and not closes(prefill):
        if (opened := whole.text.find(prefill, start, turn.text[0])) >= 0:
            # The prompt may have written the block's first words too.
            start = opened + len(
                commonprefix([prompt.text[prompt.text.rfind(prefill) :], whole.text[opened : turn.text[0]]])
            )
        closer = markers.reasoning_pairs.get(prefill) or prefill.replace("<", "</")
        printed = {field.path for field in replies.fields}
        paths = [("messages", index, key) for key in REASONING_FIELDS if isinstance(messages[index].get(key), str)]
        if paths and printed.isdisjoint(paths):  # The prompt opens a block for reasoning that the template leaves out.
            text = t.concat([text, t.written_by(t.Origin(paths[0]), messages[index][paths[0][2]])])
        if closer not in whole.text[start:]:
            vouched += [(len(text), len(text) + len(closer))] if closer in markers.spellings else []
            text = t.concat([text, t.written_by(t.TEMPLATE, closer)])
    elif prefill and (own := reasoning_marker(whole.text[start : turn.text[0]])):
        if not closes(own):
            return None
        start = whole.text.rfind(own, start, turn.text[0]) + len(own)  # The prompt has closed the block already.
    vouched += [(a - start + len(text), b - start + len(text)) for a, b in whole.vouched if a >= start]
    text = t.concat([text, t.traced(whole.text, whole.runs)[start:]])
    # A `{% generation %}` block may have lost its start.
    runs = tuple(run for run in t.runs_of(text) if run[1] not in (t.GENERATION_START, t.GENERATION_END))
    return replace(whole, text=str.__str__(text), runs=runs, vouched=vouched, _ends=None)


def with_stop(replies: Replies, shape: TurnShape, messages: Sequence[Message]) -> Rendered | None:
    """The text with the stop token that the template writes only when a turn follows. None if it needs none."""
    rendered, end = replies.rendered, len(replies.rendered.text)
    if not replies.turns or (last := replies.turns[-1]).marker in shape.stops or rendered.text[last.end :].strip():
        return None
    if not (stop := shape.stop_if_followed(bool(messages[-1].get("tool_calls")))):
        return None
    runs, vouched = (*rendered.runs, (len(stop), t.TEMPLATE)), [*rendered.vouched, (end, end + len(stop))]
    return replace(rendered, text=rendered.text + stop, runs=runs, vouched=vouched, _ends=None)
