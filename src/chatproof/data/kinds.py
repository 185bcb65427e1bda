"""What `prepare` can say about a row. The command line reads this too, so it imports nothing."""

TURNS = ("each", "last", "together")
_OTHER_TEMPLATE = "pass a --template that prints it"
#: A row with one of these is left out unless the kind is allowed. Of several, the first is the one that is explained.
FAULTS = {
    "emptied": f"the template prints nothing of {{field}}, so the model would learn to say nothing; {_OTHER_TEMPLATE}",
    "no_stop": "{field} is not followed by a token that can stop generation, so the model would not learn to stop; "
    "pass a --template that ends replies with one of the model's stop tokens",
    "prompt": "{field} does not fit the template's generation prompt, as when a variable turns its reasoning off; "
    "change the variable, or pass another --template",
    "cut": f"the template cuts all or part of {{field}}; {_OTHER_TEMPLATE}",
    "split": "the template splits {field} at {marker}, and moves the text before it; remove the marker",
    "inline_reasoning": "{field} has reasoning outside this model's own reasoning block; "
    "move its text to reasoning_content",
    "unknown": "{field} has characters that the vocabulary lacks; remove them",
    "untrained": "not all of {field} can be trained, because the template's generation tags leave it out "
    "or a token joins it to someone else's text; pass another --template",
    "moved": "the template prints {field} without the assistant's header, as some do after a reply or after text "
    "beside a call; remove that, or pass another --template",
    "after_result": "the template prints the text of {field} after its call's result; move it to reasoning_content",
    "lost": "{field} never reaches the prompt, so the reply would be trained without it; "
    f"move its text to the prompt, or {_OTHER_TEMPLATE}",
    "result": "the template shows {field} as the result of another call; put each result just after its own call",
    "spelled": "{field} holds the stray marker {marker}, which the model would learn to spell as text; remove it",
    "markup": "{field} holds {marker}, which is another model's markup; remove it, or write a call as tool_calls",
    "arguments": "{field} is not a JSON object, so the model would learn a call that servers cannot parse; correct it",
    "second_reply": "the prompt before {field} already ends with a reply; join the two, or remove that reply",
    "empty": "{field} is an empty reply, so the model would learn to say nothing; mask it with weight: 0, or remove it",
    "weight": "{field} is neither 0 nor 1, and labels can only mask a reply or train it in full; make it one of them",
    "media": "{field} holds an image or other media, which is not encoded; use the model's processor for such rows",
    "held_out": "{field} marks the row as test or validation data; filter such rows",
}
_UNDECLARED = (
    "{field} ends with {marker}, which is not one of the model's stop tokens, so generation would not stop there; "
    "list its id under eos_token_id in generation_config.json"
)
NOTES = {
    "switched": "rendered with {field}, so that the prompt matches the reply",
    "rewritten": "earlier replies are trained as the template rewrites them, which can cut their reasoning",
    "rejected": "{field} is not used, since this output is for supervised training; "
    "for DPO, give the trainer the tokenizer from chatproof.wrap",
    "stop_added": "{marker} was added after the last reply, since the template writes that stop token only "
    "when a turn follows",
    "unused": "{field} is unused: it never reached the prompt",
}


def wording(kind: str, field: str, marker: str) -> str:
    text = _UNDECLARED if kind == "no_stop" and marker else (FAULTS | NOTES)[kind]
    return text.format(field=field, marker=marker)
