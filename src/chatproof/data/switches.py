"""Finds the variables with which a template turns reasoning on and off, by rendering a sample with each."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from chatproof.masks.forms import REPLY, USER
from chatproof.masks.masker import Masker
from chatproof.model.markers import MARKER_SHAPE, closes
from chatproof.probe.spelled import Spelled
from chatproof.support.errors import ChatproofError

Variables = Mapping[str, Any]
_THINKING = re.compile("think|thought|reason|channel", re.IGNORECASE)
_OFF_WORDS = ("none", "off", "disabled")


def reasoning_marker(text: str) -> str:
    """The last marker in `text`, if it opens or closes a reasoning block."""
    return "".join(filter(_THINKING.search, MARKER_SHAPE.findall(text)[-1:]))


class Switches:
    def __init__(self, masker: Masker, source: str, spelled: Spelled) -> None:
        self._masker, self._source = masker, source
        self._settings = [(name, value) for name, value in spelled.settings if value not in ("example", 777)]
        self._names = {name for name, _ in self._settings}
        self._choose = lru_cache(maxsize=64, typed=True)(self._best)

    def choose(self, given: Variables, reasons: bool) -> Variables | None:
        """What to add to `given` for a reply with or without reasoning. None if reasoning cannot be turned on."""
        known = {name: value for name, value in given.items() if name in self._names and isinstance(value, int | str)}
        return self._choose(reasons, frozenset(self._names.intersection(given)), **known)

    def _best(self, reasons: bool, fixed: frozenset[str], /, **given: Any) -> Variables | None:
        candidates: list[Variables] = [{}, *({name: value} for name, value in self._settings if name not in fixed)]
        score = self._suits_reasoning if reasons else self._suits_answer
        # Of equal scores the first wins, so nothing is added without need.
        best = max(candidates, key=lambda added: score({**given, **added}) if self._prompt({**given, **added}) else ())
        return None if reasons and self._is_off({**given, **best}) else best

    def _prompt(self, variables: Variables, *reply: Any) -> str:
        """The generation prompt, or the text with a reply. Nothing for a value that the template has no use for."""
        forms = self._masker.shape(None, {"chat_template": self._source}).forms
        with suppress(ChatproofError):
            rendered = self._masker.sample(self._source, variables, forms.messages([USER, *reply]), None, not reply)
            flags = [str(value) for value in variables.values() if type(value) is bool]
            return "" if any(flag in rendered.text for flag in flags) else rendered.text
        return ""

    def _prefill(self, variables: Variables) -> tuple[bool, bool]:
        """Whether the generation prompt leaves a reasoning block open, and whether it closes one."""
        marker = reasoning_marker(self._prompt(variables).rpartition(USER["content"])[2])
        return bool(marker) and not closes(marker), closes(marker)

    def _suits_answer(self, variables: Variables) -> tuple[bool, ...]:
        is_open, is_closed = self._prefill(variables)
        return not is_open, is_closed or self._prompt(variables, REPLY).startswith(self._prompt(variables))

    def _suits_reasoning(self, variables: Variables) -> tuple[bool, ...]:
        is_printed = "Thought" in self._prompt(variables, REPLY | {"reasoning_content": "Thought"})
        return not self._is_off(variables), is_printed or self._prefill(variables)[0]

    def _means_off(self, name: str, word: str) -> bool:
        """To a template that only asks whether a variable is true, "none" is true."""
        if (name, word) not in self._settings:
            return False
        given, true, false = (self._prompt({name: value}) for value in (word, True, False))
        return given != true or given == false

    def _is_off(self, variables: Variables) -> bool:
        """Whether the prompt closes the block, or is the one for a switch that is off and has another position."""
        is_open, is_closed = self._prefill(variables)
        if is_open or is_closed:
            return is_closed
        prompt = self._prompt(variables)
        for name, value in self._settings:
            # Beside levels such as "low", false can mean the default level, so it is compared only with true.
            offs = [False] if value is True else [off for off in _OFF_WORDS if self._means_off(name, off)]
            is_at_off = any(self._prompt({**variables, name: off}) == prompt for off in offs)
            if is_at_off and (other := self._prompt({**variables, name: value})) not in ("", prompt):
                added = set(MARKER_SHAPE.findall(other)).difference(MARKER_SHAPE.findall(prompt))
                if _THINKING.search(" ".join([name, *added])) and not self._prefill({**variables, name: value})[1]:
                    return True
        return False
