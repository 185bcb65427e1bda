"""Where the markers that a template writes do not suit the model's tokenizer."""

import re
from collections.abc import Iterator

from chatproof.model.markers import MARKER_SHAPE, REASONING, Markers
from chatproof.model.surface import Surface
from chatproof.sources.engines import promoted_by_llama_cpp
from chatproof.support.errors import some_of

#: How the common families start a turn.
_OPENERS = (
    "<|im_start|> <|start_header_id|> <|header_start|> <start_of_turn> <|turn> [INST] <|user|> <｜User｜>".split()
)


def token_faults(
    model: Surface, source: str, prompt: str, between_turns: str, after_reply: str
) -> Iterator[tuple[str, str]]:
    """The kind and the sentence of each health note. `prompt` is that of a plain chat."""
    if (bos := model.variables.get("bos_token")) and prompt.startswith(bos):
        if prompt.startswith(bos * 2):
            yield "double_bos", f"The prompt starts with {bos} twice."
        elif model.settings.get("tokenizer.ggml.add_bos_token"):
            cause = f"The template writes {bos} and the GGUF sets add_bos_token"
            yield "double_bos", f"{cause}, so a rendered prompt that is sent as plain text starts with two."
    if not model.tokens:
        return
    tokens = Markers(token.content for token in model.tokens)
    rest = MARKER_SHAPE.findall(tokens.pattern.sub(" ", between_turns))
    if plain := some_of([marker for marker in dict.fromkeys(rest) if not REASONING.search(marker)]):
        own = [marker for marker in _OPENERS if marker in tokens.spellings]
        if own and not any(marker in prompt for marker in own):
            yield "marker_mismatch", f"It marks turns with {plain}, but the model's tokens have {own[0]} for that."
        else:
            yield "plain_markers", f"It marks turns with {plain}, which the model reads as text and not as tokens."
    endings, stops = tokens.pattern.findall(after_reply), _stops(model)
    # A lone config or a server does not show all that stops generation. A template that spells a stop knows of it.
    is_stopped = model.kind in ("config", "server") or any(stop in after_reply + source for stop in stops)
    if endings and stops and not is_stopped:
        is_known = "tokenizer.ggml.tokens" in model.digests and endings[0] in promoted_by_llama_cpp(model.settings)
        effect = "only an engine that knows it, such as llama.cpp, stops" if is_known else "generation does not stop"
        yield (
            "no_stop",
            f"A reply ends with {endings[0]}, which is no stop token ({some_of(stops)}), so {effect} there.",
        )


def _stops(model: Surface) -> list[str]:
    spellings = {token.id: token.content for token in model.tokens or ()}
    named = [model.variables.get("eos_token")]
    for key, value in model.flattened().settings.items():
        if re.search(r"eo[stm]_token_id|stop_strings|parameter stop", key):
            named += value if isinstance(value, list) else [value]
    found = (spellings.get(each) if isinstance(each, int) else each for each in named)
    return list(dict.fromkeys(each for each in found if each and isinstance(each, str)))
