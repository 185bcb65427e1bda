"""What `prepare` says about the rows that it wrote, with what would harm a training run most first."""

from chatproof.data.preparing import Remark

_OTHER_TEMPLATE = "pass a --template that prints it"
WARNINGS = {
    "no_stop": "{field} is not trained through a stop token, since the template writes no end marker after it, "
    "so the model will not learn to stop; pass a --template that ends replies, "
    "or list the token that follows them under eos_token_id in generation_config.json",
    "cut": f"the template cut all or part of {{field}}, so that text is not trained; {_OTHER_TEMPLATE}",
    "split": "the template splits {field} at {marker}, and moves the text before it into a reasoning block; "
    "remove the marker, or pass --drop-stray",
    "inline_reasoning": "{field} starts with a <think> block, which is trained outside this model's own reasoning "
    "block; move its text to reasoning_content",
    "unknown": "{field} has characters that the vocabulary lacks, so they are trained as the unknown token "
    "or left out; remove them",
    "untrained": "{field} is printed but not all of it is trained, because the template's generation tags leave it "
    "out or a token joins it to someone else's text; pass another --template",
    "moved": "the template moved {field} out of an assistant's turn; check it with --show",
    "lost": f"{{field}} never reached the prompt, so the reply is trained without it; {_OTHER_TEMPLATE}",
    "spelled": "{field} holds the stray marker {marker}, and the model is trained to spell it out as text; "
    "remove it, or pass --drop-stray",
    "arguments": "{field} is not a JSON object, so the model learns a call that servers cannot parse; correct it",
    "second_reply": "the prompt before {field} already ends with a reply, so {field} is trained as a second one; "
    "join the two, or remove that reply from the prompt",
    "empty": "{field} is an empty reply, so the model learns to say nothing; mask it with weight: 0, or remove it",
    "media": "{field} holds an image or other media, which is not encoded; use the model's processor for such rows",
}
_UNDECLARED = (
    "{field} ends with {marker}, which is not one of the model's stop tokens, so generation will not stop there; "
    "list its id under eos_token_id in generation_config.json"
)
NOTES = {
    "rejected": "{field} is not used, since this output is for supervised training; "
    "for DPO, give the trainer the tokenizer from chatproof.wrap",
    "stop_added": "{marker} was added after the last reply, since the template writes that stop token only "
    "when a turn follows",
    "history_end": "an earlier reply ends with {marker}, since the template writes a stop token only after "
    "the last one",
    "after_result": "the text beside a call is trained after the call's result, where the template prints it",
    "unused": "{field} is unused: it never reached the prompt",
}
_ORDER = [*WARNINGS, *NOTES]


def rank(remark: Remark) -> int:
    return _ORDER.index(remark.kind)


def wording(remark: Remark) -> str:
    text = _UNDECLARED if remark.kind == "no_stop" and remark.marker else (WARNINGS | NOTES)[remark.kind]
    return text.format(field=remark.field, marker=remark.marker)
