"""The parts from which a dialect describes its requests.

A rule takes one value of a request, and returns what goes upstream in its place or raises RequestError. Whatever no
rule names is refused. Rules build a copy, so the request can be screened again with more caution.
"""

import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from chatproof.chat import paths
from chatproof.chat.arguments import decoded_arguments, leniently_decoded
from chatproof.chat.paths import KEY, Path
from chatproof.chat.walker import Walker
from chatproof.gateway.faults import MOST_FAULTS, Faults, Note, faults_of, malformed
from chatproof.gateway.screening import Screening
from chatproof.guard.text.screen import Place
from chatproof.support import limits
from chatproof.support.errors import RequestError, some_of

#: A rule is also told the place of the text around it, such as a tool's result.
FieldRule = Callable[[Any, Path, Screening, Place], Any]
DROPPED = object()
_LEFT_OUT = "(The gateway left out a part that it does not accept.)"
_WORD = re.compile(r"(?=.{1,16}\Z)[a-z]+(?:_[a-z]+)?")
_NAME = re.compile(r"[\w.:/-]{0,128}", re.ASCII)


def dropped(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    """For a field that clients add and that means nothing to a model server."""
    return DROPPED


def refused(reason: str) -> FieldRule:
    """For a side door. Some clients always send it, empty, and then it is dropped."""

    def rule(value: Any, path: Path, screening: Screening, place: Place) -> Any:
        if value:
            raise malformed(path, reason)
        return DROPPED

    return rule


def _text(fixed: Place | None) -> FieldRule:
    def rule(value: Any, path: Path, screening: Screening, place: Place) -> Any:
        if type(value) is not str:
            raise malformed(path, "expected a string")
        return screening.text(value, path, fixed or place)

    return rule


text, tool_text, content_text = _text(None), _text(Place.TOOL), _text(Place.CONTENT)


class _Finite(Walker):
    def scalar(self, value: float | None, path: Path) -> Any:
        if type(value) is float and not math.isfinite(value):
            raise paths.malformed(path, "NaN and Infinity are not JSON; send finite numbers")
        return value


class _Data(_Finite):
    def __init__(self, screening: Screening, place: Place) -> None:
        self._screening, self._place = screening, place
        self._repairs = screening.is_lenient and place is not Place.SETTING
        # A dialect's own nesting differs from the chat form that the template is given, so some levels are kept spare.
        self.deepest = limits.NESTING - (8 if self._repairs else 1)

    def text(self, text: str, path: Path, untrusted: bool) -> str:
        return self._screening.text(text, path, self._place)

    def key(self, key: str, path: Path) -> str:
        return self._screening.key(key, path, self._place)

    def beyond_ascii(self, text: str, path: Path) -> str:
        return text  # The screening repairs a lone surrogate, or refuses it.

    def scalar(self, value: float | None, path: Path) -> Any:
        if self._repairs and type(value) is float and not math.isfinite(value):
            # The model wrote a number such as 1e999, and the client sends it back as Infinity.
            self._screening.note(path, "a number that is not finite")
            return None
        return super().scalar(value, path)

    def too_deep(self, value: Any, path: Path) -> Any:
        if not self._repairs:
            return super().too_deep(value, path)
        self._screening.note(path, "deep nesting")
        return self.text(json.dumps(value, ensure_ascii=False), path, False)


def data(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    """Any JSON value. Its keys are text too."""
    return screening.text(value, path, place) if type(value) is str else _Data(screening, place).copy(value, path)


def arguments(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    """A call's arguments, as an object or as JSON text. The text keeps its spelling, unless it needs repair."""
    if type(value) is str and not screening.is_lenient:
        decoded_arguments(value, path)  # Refuses JSON that parsers read differently.
    if type(value) is str and screening.is_repair and (decoded := leniently_decoded(value)) is not value:
        safe = data(decoded, path, screening, Place.TOOL)
        if safe != decoded:
            return json.dumps(safe, ensure_ascii=False)
    return data(value, path, screening, Place.TOOL)


def unrendered(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    """For a value that no server puts in the prompt. Stop sequences, for one, rightly hold markers."""
    return value if type(value) is str else _Finite().copy(value, path)


def scalar(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    if isinstance(value, str | list | dict):
        raise malformed(path, "expected a number, true or false")
    return _Finite().scalar(value, path)


def switch(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    """Templates print these in the system turn, where a sentence would be an instruction."""
    if value is None or isinstance(value, int | float):
        return scalar(value, path, screening, place)
    if isinstance(value, str) and _WORD.fullmatch(value):
        return screening.text(value, path, Place.SETTING)
    raise malformed(path, "expected true, false, a number or one lower-case word")


def switches(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    """A switch or an object of them, such as `{"type": "enabled", "budget_tokens": 1024}`."""
    if type(value) is not dict:
        return switch(value, path, screening, place)
    return {
        keyword(key, (*path, key, KEY), screening, place): switch(item, (*path, key), screening, place)
        for key, item in value.items()
    }


def keyword(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    """One of the API's own names, such as a status or a media type."""
    if not (isinstance(value, str) and _NAME.fullmatch(value)):
        raise malformed(path, "expected a short name")
    return screening.text(value, path, Place.SETTING)


def role(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    if type(value) is not str or value not in screening.roles:
        raise malformed(path, f"expected one of {some_of(sorted(screening.roles), 20)}, or a role that you added")
    return value


def exactly(*allowed: str) -> FieldRule:
    def rule(value: Any, path: Path, screening: Screening, place: Place) -> Any:
        if value not in allowed:
            raise malformed(path, f"expected {' or '.join(allowed)}")
        return value

    return rule


def at(fixed: Place, inner: FieldRule) -> FieldRule:
    return lambda value, path, screening, _: inner(value, path, screening, fixed)


setting = at(Place.SETTING, data)
tool_data = at(Place.TOOL, data)
_not_requested = refused("the gateway accepts this field only if its operator passes --allow-field")


def fields(names: str, rule: FieldRule) -> dict[Any, FieldRule]:
    """One rule for several fields, or for several types in `by_type`."""
    return dict.fromkeys(names.split(), rule)


def on_request(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    """For a field that is known to hold objects, and that the operator has to allow."""
    rule = setting if path[-1] in screening.settings.fields else _not_requested
    return rule(value, path, screening, place)


def _added(value: Any, path: Path, screening: Screening, place: Place) -> Any:
    """For a field that only the operator knows. A server might merge an object's keys into the request."""
    if any(isinstance(item, dict | list) for item in (value if type(value) is list else [value])):
        raise malformed(path, "--allow-field accepts only text, numbers, true and false here, or a list of those")
    return data(value, path, screening, Place.TOOL if path[1:] else Place.SETTING)


def record(known: Mapping[str, FieldRule], required: str = "", *, extensible: bool = True) -> FieldRule:
    """An object with these fields. If it is `extensible`, the operator can add a field, or keep a dropped one."""
    needed = required.split()
    # Some servers match keys without regard to case, so an unknown key could stand in for a known one.
    folded = {name.casefold() for name in known}
    unknown = "the gateway does not accept this field" + ("; its operator has --allow-field" if extensible else "")

    def rule(value: Any, path: Path, screening: Screening, place: Place) -> Any:
        if type(value) is not dict:
            raise malformed(path, "expected an object")
        result: dict[str, Any] = {}
        faults: dict[str, Note] = {}
        added = screening.settings.fields if extensible else ()
        for name, item in value.items():
            inner = known.get(name)
            if name in added and (inner is dropped or name.casefold() not in folded):
                inner = _added if inner is None else tool_data if path else setting
            try:
                if not inner:
                    if item is not None or name.casefold() in folded:
                        raise malformed((*path, name), unknown)
                elif item is None:
                    if inner is not dropped:
                        result[name] = None
                elif (screened := inner(item, (*path, name), screening, place)) is not DROPPED:
                    result[name] = screened
            except RequestError as error:
                faults |= faults_of(error, (*path, name))
                if len(faults) >= MOST_FAULTS:
                    break
        for name in needed:
            if value.get(name) is None:
                faults |= malformed((*path, name), "missing; add it").faults
        if faults:
            raise Faults(faults)
        return result

    return rule


def by_type(kinds: Mapping[str | None, Mapping[str, FieldRule] | FieldRule], otherwise: str = "") -> FieldRule:
    """An object whose `type` says which fields it has, or which rule it follows. None stands for no type."""
    rules = {
        kind: record({"type": unrendered, **known}, extensible=False) if isinstance(known, Mapping) else known
        for kind, known in kinds.items()
    }
    problem = otherwise or f"expected an object whose type is one of: {', '.join(filter(None, kinds))}"

    def rule(value: Any, path: Path, screening: Screening, place: Place) -> Any:
        kind = value.get("type") if type(value) is dict else ""
        if not (kind is None or type(kind) is str) or kind not in rules:
            raise malformed(path, problem)
        return rules[kind](value, path, screening, place)

    return rule


def list_of(inner: FieldRule, *, at_least_one: bool = False) -> FieldRule:
    def rule(value: Any, path: Path, screening: Screening, place: Place) -> Any:
        if type(value) is not list or (at_least_one and not value):
            raise malformed(path, "expected a list with at least one message" if at_least_one else "expected a list")
        return _each(inner, value, path, screening, place, place)

    return rule


def _each(inner: FieldRule, items: list[Any], path: Path, screening: Screening, first: Place, later: Place) -> Any:
    results = []
    faults: dict[str, Note] = {}
    for index, item in enumerate(items):
        try:
            if (screened := inner(item, (*path, index), screening, later if index else first)) is not DROPPED:
                results.append(screened)
        except RequestError as error:
            faults |= faults_of(error, (*path, index))
            if len(faults) >= MOST_FAULTS:
                break
    if faults:
        raise Faults(faults)
    return results


def text_or_parts(part: FieldRule, text_type: str = "text") -> FieldRule:
    """A message's content, or a tool's result."""

    def or_its_text(item: Any, path: Path, screening: Screening, place: Place) -> Any:
        """Replaces a part that would be refused. An agent resends a result on every turn, so it would be stuck."""
        refused_before = len(screening.refused)
        try:
            part(item, path, screening, place)
            is_accepted = len(screening.refused) == refused_before
        except RequestError:
            is_accepted = False
        if not is_accepted:
            del screening.refused[refused_before:]
            screening.note(path, "a part that is not accepted")
            text = item.get("text") if type(item) is dict else item
            return {"type": text_type, "text": text if type(text) is str else _LEFT_OUT}
        return item

    def rule(value: Any, path: Path, screening: Screening, place: Place) -> Any:
        if type(value) is str:
            return screening.text(value, path, place)
        is_replayed = screening.is_lenient and place in (Place.TOOL, Place.TRUSTED)
        if type(value) is not list:
            if not is_replayed:
                raise malformed(path, "expected a string or a list of parts")
            return screening.text(json.dumps(value, ensure_ascii=False), path, place)
        if is_replayed:
            value = [
                item if _is_only_text(item, text_type) else or_its_text(item, (*path, index), screening, place)
                for index, item in enumerate(value)
            ]
        if len(value) > 1:
            value = screening.merged_if_needed(value, path, place)
        return _each(part, value, path, screening, place, Place.CONTENT if place is Place.REPLY else place)

    return rule


def _is_only_text(part: Any, text_type: str) -> bool:
    return type(part) is dict and len(part) == 2 and part.get("type") == text_type and type(part.get("text")) is str
