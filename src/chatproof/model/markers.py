"""The one table of control markers, and what their spellings say about them."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import groupby
from os.path import commonprefix

from chatproof.model.surface import Surface, Token

ZERO_WIDTH_SPACE = "\u200b"

#: Text shaped like a marker, for use where there is no token table.
MARKER_SHAPE = re.compile(
    r"<[|｜][^\s<>]{1,60}>|<</?\w+>>|</?[\w:.▁-]{1,40}\|?/?>|◁/?\w+▷"
    r"|\[/?[A-Z][A-Z_]{2,30}\]|\[(?:BEGIN|END) [A-Z ]{1,30}\]|\[\|\w+\|\]"
)
REASONING = re.compile(r"think|thought|reason|channel|analysis|answer|final.response|inner_", re.IGNORECASE)
TOOL_CALL = re.compile(
    r"tool.?(?:call|sep|use)|function|python_tag|arg_(?:key|value)|\[ARGS\]|call_id|action", re.IGNORECASE
)

_CLOSING = re.compile(r"/|end|eo[st]|^<\w+\|>$", re.IGNORECASE)
_HTML_TAG = re.compile(
    r"</?(?:a|b|i|u|s|p|em|strong|sub|sup|code|pre|h[1-6]|blockquote|table|caption|thead|tbody|tfoot|tr|th|td"
    r"|html|body|img|span|bbox|ul|ol|li|div|iframe|footer|br|hr)>"
)
# Phi-3 has `</s>` alone, as a control token. Gemma has it among dozens of HTML tags.
_SMALLEST_HTML_SET = 8
_WHITESPACE_OR_WORD = re.compile(r"[\s▁]*[^\W_]*")


def closes(marker: str) -> bool:
    """Whether a marker ends something, as `</think>`, `<|im_end|>`, `<|eot_id|>` and `<turn|>` do."""
    return bool(_CLOSING.search(marker))


def _stem(marker: str) -> str:
    """What is left of a marker without the part that says whether it opens or closes."""
    marker = re.sub(r"^<(\w+)\|>$", r"<|\1>", marker.replace("/", ""))
    return re.sub("start|begin|end", "*", marker, flags=re.IGNORECASE)


def control_tokens(
    tokens: Iterable[Token], named: Collection[str] = (), templates: Collection[str] = ()
) -> list[Token]:
    """Every added token that is not ordinary text. `named` holds the spellings that the config names."""
    table = [token for token in tokens if token.content]
    tags = {token.content for token in table if _HTML_TAG.fullmatch(token.content)}
    if len(tags) < _SMALLEST_HTML_SET:
        tags = set()
    tags = {tag for tag in tags if not any(tag in template for template in templates)}
    return [
        token
        for token in table
        if token.special
        or token.content in named
        or not (token.content in tags or _WHITESPACE_OR_WORD.fullmatch(token.content))
    ]


def control_tokens_of(surface: Surface) -> list[Token]:
    templates = [template.text for template in surface.templates]
    return control_tokens(surface.tokens or (), set(surface.variables.values()), templates)


def _longest_match(words: list[str], depth: int = 0) -> str:
    """A pattern for sorted `words`, factored by prefix so that thousands of markers search as fast as ten."""
    if depth > 40:
        return "(?:" + "|".join(map(re.escape, reversed(words))) + ")"
    branches = []
    for _, group in groupby(filter(None, words), key=lambda word: word[0]):
        members = list(group)
        prefix = commonprefix(members)
        rest = [member[len(prefix) :] for member in members]
        branches.append(re.escape(prefix) + (_longest_match(rest, depth + 1) if any(rest) else ""))
    return "(?:" + "|".join(branches) + (")?" if "" in words else ")")


class Markers:
    """A searchable set of marker spellings."""

    def __init__(self, spellings: Iterable[str]) -> None:
        self.spellings = frozenset(filter(None, spellings))
        self.pattern = re.compile(_longest_match(sorted(self.spellings)) if self.spellings else "(?!)")

    def overlapping(self, text: str) -> Iterator[re.Match[str]]:
        """A match at every position where a marker starts, even inside another."""
        position = 0
        while match := self.pattern.search(text, position):
            yield match
            position = match.start() + 1

    @cached_property
    def edges(self) -> frozenset[str]:
        """The characters that markers start and end with."""
        return frozenset(character for spelling in self.spellings for character in (spelling[0], spelling[-1]))

    @cached_property
    def reasoning_pairs(self) -> dict[str, str]:
        return self._pairs(re.compile("think|thought|reason|channel", re.IGNORECASE))

    @cached_property
    def tool_call_pairs(self) -> dict[str, str]:
        return self._pairs(TOOL_CALL)

    def _pairs(self, kind: re.Pattern[str]) -> dict[str, str]:
        """Each opening marker of this kind, with the one that closes it."""
        markers = sorted(filter(kind.search, self.spellings))
        closers = {_stem(marker): marker for marker in markers if closes(marker)}
        return {m: closers[_stem(m)] for m in markers if not closes(m) and _stem(m) in closers}


def break_at(text: str, cuts: list[int], mark: str = ZERO_WIDTH_SPACE) -> str:
    return mark.join(text[a:b] for a, b in zip([0, *cuts], [*cuts, len(text)], strict=True))


#: ChatML, Llama, Gemma, Mistral and Harmony, for callers that have no tokenizer.
COMMON_MARKERS = """
    <|im_start|> <|im_end|> <|im_sep|> <|endoftext|> <think> </think>
    <tool_call> </tool_call> <tool_response> </tool_response>
    <|begin_of_text|> <|end_of_text|> <|start_header_id|> <|end_header_id|> <|eot_id|> <|eom_id|>
    <|python_tag|> <|header_start|> <|header_end|> <|eot|> <|eom|> <<SYS>> <</SYS>>
    <bos> <eos> <start_of_turn> <end_of_turn> <start_of_image> <end_of_image> <|turn> <turn|>
    <s> </s> [INST] [/INST] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS]
    [TOOL_CALLS] [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CONTENT] [ARGS] [CALL_ID] [THINK] [/THINK]
    <|startoftext|> <|start|> <|end|> <|message|> <|channel|> <|constrain|> <|return|> <|call|>
""".split()
