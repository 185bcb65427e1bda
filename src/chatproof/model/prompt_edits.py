"""What changed between two prompts, in whole words and markers."""

import re
from os.path import commonprefix

from chatproof.model.markers import MARKER_SHAPE, closes
from chatproof.support.edits import Edit, piece_edits

_WORD = re.compile(rf"{MARKER_SHAPE.pattern}|\w+|.", re.DOTALL)
# Changes that are closer than this many characters read better as one.
_GAP = 12


def word_edits(old: str, new: str) -> list[Edit]:
    """Edits in characters, along the borders of words and markers."""
    words = _WORD.findall(old), _WORD.findall(new)
    offsets = [[0], [0]]
    for side, ends in zip(words, offsets, strict=True):
        for word in side:
            ends.append(ends[-1] + len(word))
    found: list[Edit] = []
    for i1, i2, j1, j2 in piece_edits(*words):
        edit = Edit(offsets[0][i1], offsets[0][i2], offsets[1][j1], offsets[1][j2])
        if found and edit.old_start - found[-1].old_end < _GAP:
            edit = Edit(found[-1].old_start, edit.old_end, found.pop().new_start, edit.new_end)
        found.append(edit)
    return [_slid_to_marker(edit, old, new) for edit in found]


def _slid_to_marker(edit: Edit, old: str, new: str) -> Edit:
    """An inserted turn can be cut anywhere in the text that turns share. Show it from its opening marker."""
    old_start, old_end, new_start, new_end = edit
    text, start, end = (new, new_start, new_end) if old_start == old_end else (old, old_start, old_end)
    if old_start != old_end and new_start != new_end:
        return edit
    back = len(commonprefix([text[max(0, start - 80) : start][::-1], text[start:end][::-1]]))
    ahead = len(commonprefix([text[start:end], text[end : end + 80]]))
    markers = MARKER_SHAPE.finditer(text, start - back, start + ahead + 80)
    openers = [m.start() - start for m in markers if m.start() <= start + ahead and not closes(m[0])]
    shift = min(openers, key=abs, default=0)
    return Edit(*(position + shift for position in edit))
