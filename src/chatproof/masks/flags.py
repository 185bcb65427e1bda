"""The keys with which data sets mark a reply as one not to learn from."""

from collections.abc import Mapping, Sequence
from typing import Any

from chatproof.chat.paths import Path, malformed
from chatproof.chat.validation import role_of

#: Each key, with the value that means "train on this".
FLAGS = {
    **dict.fromkeys(("weight", "loss_weight", "loss", "loss_mask", "step_loss_mask", "loss_scale"), True),
    **dict.fromkeys(("train", "training", "trainable", "learn"), True),
    "masked": False,
}
#: These choose stretches inside a message, which a mask of whole replies cannot honour.
_RANGE_KEYS = ("train_detail", "training_detail")
_WORDS = {"true": True, "yes": True, "false": False, "no": False}


def truth_of(value: Any) -> bool | None:
    """A flag as any file format holds it, or None if it is no flag. A number is true when it is positive."""
    number = _number_of(value)
    return None if number is None else number > 0


def _number_of(value: Any) -> float | None:
    if isinstance(value, str):
        if (word := value.strip().lower()) in _WORDS:
            return _WORDS[word]
        try:
            value = float(word)
        except ValueError:
            return None
    return value if isinstance(value, int | float) and value == value else None


def is_fraction(value: Any) -> bool:
    """Labels cannot weigh a reply, so a weight such as 0.5 is only partly used."""
    return (number := _number_of(value)) is not None and number > 0 and number != 1


def is_masked(holder: Mapping[str, Any], path: Path) -> bool:
    """Whether the message or row at `path` asks not to be trained on. Refuses a flag that it cannot follow."""
    masked = False
    for key, value in holder.items():
        if key in FLAGS and value is not None:
            if (truth := truth_of(value)) is None:
                raise malformed((*path, key), "expected true or false, or 1 or 0, for the whole reply")
            masked |= truth != FLAGS[key]
        elif key in _RANGE_KEYS and value:
            raise malformed((*path, key), "only a whole reply can be masked; split the reply, or remove this")
    return masked


def _is_reply_masked(reply: Mapping[str, Any], path: Path) -> bool:
    """A flag on every part and call of a reply counts as one on the reply."""
    if len(reply) == 2 and type(reply.get("content")) is str:
        return False
    if is_masked(reply, path):
        return True
    pieces = []
    for key in ("content", "tool_calls"):
        if isinstance(value := reply.get(key), list | tuple):
            pieces += [_is_piece_masked(piece, (*path, key, index)) for index, piece in enumerate(value)]
        elif value:
            pieces.append(False)
    if any(pieces) and not all(pieces):
        raise malformed(path, "only a whole reply can be masked, not one part or call; split the reply")
    return any(pieces)


def _is_piece_masked(piece: Any, path: Path) -> bool:
    if not isinstance(piece, Mapping):
        return False
    return is_masked(piece, path) or _is_piece_masked(piece.get("function"), (*path, "function"))


def masked_replies(messages: Sequence[Mapping[str, Any]]) -> frozenset[int]:
    return frozenset(
        index
        for index, message in enumerate(messages)
        if role_of(message) == "assistant" and _is_reply_masked(message, ("messages", index))
    )
