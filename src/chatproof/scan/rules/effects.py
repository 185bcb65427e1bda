"""What an influence does to the prompt, in the terms that the rules and the reader need."""

from dataclasses import dataclass

from chatproof.model.markers import MARKER_SHAPE, REASONING
from chatproof.scan.flow import Flow
from chatproof.scan.flow.decisions import NEAR, words_in
from chatproof.scan.flow.fields import Kind
from chatproof.scan.flow.values import Field, Influence, Known, Shape
from chatproof.scan.prose import HEADER, has_worded_tag, is_prose, pieces
from chatproof.template.spans import Span

_MESSAGE_TEXT = (Kind.MESSAGES, Kind.MESSAGE, Kind.CONTENT, Kind.PART, Kind.CHARACTER)


@dataclass(frozen=True)
class Text:
    text: str
    span: Span
    #: Written when the test is true.
    side: bool


@dataclass(frozen=True)
class Effect:
    influence: Influence
    span: Span
    #: Literals that only one outcome writes, and those of them that are prose.
    texts: list[Text]
    prose: list[Text]
    #: The markers, words and punctuation that only one outcome writes.
    pieces: set[str]
    #: Request fields that only one outcome prints, or that are cut or rewritten.
    fields: list[Field]
    #: Message text is there on one side and gone on the other.
    drops: bool
    #: Each outcome writes prose of its own.
    alternatives: bool

    @property
    def edits(self) -> bool:
        return self.influence.action in ("cuts", "rewrites") and bool(self.fields)

    @property
    def changes_role(self) -> bool:
        return any(piece.startswith(HEADER) for piece in self.pieces)

    @property
    def turn_markers(self) -> list[str]:
        return [p for p in self.pieces if MARKER_SHAPE.fullmatch(p) and not REASONING.search(p)]


def _texts(flow: Flow, atoms: set[Shape], side: bool, fallback: Span) -> list[Text]:
    return [
        Text(str(word), flow.span(atom) if atom.node else fallback, side)
        for atom in atoms
        if type(atom) is Known
        for word in words_in([atom])
        if isinstance(word, str) or (atom in flow.output and abs(word) > NEAR)
    ]


def effect_of(flow: Flow, influence: Influence) -> Effect:
    span = flow.parsed.span(influence.node)
    # Literals that were already part of the text being tested go wherever that text goes.
    carried = influence.trigger.subject if influence.trigger.roles else set()
    sides = (influence.when_true - carried, influence.when_false - carried)
    texts = [_texts(flow, atoms, side, span) for atoms, side in zip(sides, (True, False), strict=True)]
    true_pieces, false_pieces = ({piece for text in side for piece in pieces(text.text)} for side in texts)
    changed = true_pieces ^ false_pieces
    differing = sorted(
        (text for side in texts for text in side if not changed.isdisjoint(pieces(text.text))),
        key=lambda text: (text.span, text.text),
    )
    fields = [[atom for atom in atoms if type(atom) is Field] for atoms in sides]
    spoken = [[field for field in side if field.kind in _MESSAGE_TEXT] for side in fields]
    lists = [{field for field in side if field.kind is Kind.MESSAGES} for side in fields]
    drops = influence.action == "selects" and (bool(spoken[0]) != bool(spoken[1]) or lists[0] != lists[1])
    prose = [text for text in differing if is_prose(text.text) or has_worded_tag(" ".join(changed & pieces(text.text)))]
    alternatives = bool(prose) and all(any(is_prose(text.text) for text in side) for side in texts)
    return Effect(influence, span, differing, prose, changed, fields[0] + fields[1], drops, alternatives)
