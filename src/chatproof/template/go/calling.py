"""What Ollama reads from a template's syntax: how to call it, what it supports, and where to cut its last turn."""

from dataclasses import dataclass, replace

from chatproof.template.go import syntax as go
from chatproof.template.spans import Span


@dataclass(frozen=True)
class Convention:
    #: Called once with all the messages. Otherwise it is called once a turn.
    takes_messages: bool
    takes_tools: bool
    takes_suffix: bool
    thinks: bool


@dataclass(frozen=True, eq=False)
class ByTurn(go.Node):
    """Statements that differ between the last turn and the earlier ones."""

    earlier: go.Body
    #: None where Ollama fails to make its cut, and so refuses every chat.
    last: go.Body | None


class _CutFails(Exception):
    """Ollama's handler crashes when the cut removes a whole `else`."""


def _own_fields(node: go.Node) -> tuple[str, ...]:
    """The names in `.A.B`."""
    return node.names if isinstance(node, go.Fields) and isinstance(node.owner, go.Dot) else ()


def as_ollama_runs(definitions: dict[str, go.Body], end: int) -> tuple[Convention, dict[str, go.Body]]:
    """`end` is the length of the source, where Ollama may append `{{ .Response }}`."""
    names = {
        name.lower()
        for body in definitions.values()
        for node in go.walk(body)
        if isinstance(node, go.Fields) and isinstance(node.owner, go.Dot | go.Variable)
        for name in node.names
    }
    main = definitions[go.MAIN]
    if not names & {"messages", "response"}:
        span = Span(end, end)
        response = go.Command(span, (go.Fields(span, go.Dot(span), ("Response",)),))
        main = (*main, go.Action(span, go.Pipeline(span, (response,))))
    tags = {0: "", -1: ""}
    _find_thinking_tags(main, False, tags)
    convention = Convention("messages" in names, "tools" in names, "suffix" in names, all(tags.values()))
    return convention, {**definitions, go.MAIN: main}


def _find_thinking_tags(body: go.Body, in_messages: bool, tags: dict[int, str]) -> None:
    """Ollama takes the text that opens and closes the block around `.Thinking`, in a loop over `.Messages`."""
    for node in body:
        if not isinstance(node, go.Action | go.Control | go.Invoke):
            continue
        fields = {names[0] for word in go.walk((node.pipeline,)) if (names := _own_fields(word))}
        is_range = isinstance(node, go.Control) and node.keyword == "range"
        inside = "Messages" in fields if is_range else in_messages
        if inside and "Thinking" in fields:
            tags.update({end: edge.text.strip() for end in tags if isinstance(edge := body[end], go.Text)})
        if isinstance(node, go.Control):
            _find_thinking_tags(node.body, inside, tags)
            _find_thinking_tags(node.otherwise or (), inside, tags)


def with_cut(body: go.Body) -> go.Body:
    """Marks what the last turn lacks: all that follows the first `.Response` in an action."""
    try:
        return _cut_body(body) or body
    except _CutFails:
        return (ByTurn(body[0].span, body, None),)


def _cut_body(body: go.Body) -> go.Body | None:
    """Returns None if the cut is not in this body."""
    for index, node in enumerate(body):
        if marked := _cut_statement(node):
            rest = body[index + 1 :]
            return (*body[:index], marked, *([ByTurn(rest[0].span, rest, ())] if rest else ()))
    return None


def _cut_statement(node: go.Node) -> go.Node | None:
    if isinstance(node, go.Action) and _holds_response(node.pipeline):
        if "Response" in _own_fields([*go.walk((node,))][-1]) and _count_responses(node) == 1:
            return node
        kept = _cut_pipeline(node.pipeline)
        return ByTurn(node.span, (node,), (replace(node, pipeline=kept),) if kept else ())
    if isinstance(node, go.Control):
        if body := _cut_body(node.body):
            if node.otherwise is not None:
                raise _CutFails
            return replace(node, body=body)
        if otherwise := _cut_body(node.otherwise or ()):
            return replace(node, otherwise=otherwise)
    return None


def _count_responses(node: go.Node) -> int:
    return sum("Response" in _own_fields(part) for part in go.walk((node,)))


def _holds_response(node: go.Node) -> bool:
    return _count_responses(node) > 0


def _cut_pipeline(pipeline: go.Pipeline) -> go.Pipeline | None:
    """Drops the words after `.Response`. Ollama drops the whole pipeline if that leaves a command empty."""
    *earlier, last = pipeline.commands
    if any(map(_holds_response, earlier)):
        return None
    index, word = next((index, word) for index, word in enumerate(last.words) if _holds_response(word))
    kept = _cut_pipeline(word) if isinstance(word, go.Pipeline) else word
    words = (*last.words[:index], *([kept] if kept else ()))
    return replace(pipeline, commands=(*earlier, replace(last, words=words))) if words else None
