"""The outline of a body that a server takes, which the server has to accept as it accepts the real one."""

import json
import re
from decimal import Decimal
from typing import Any

from chatproof.chat.arguments import leniently_decoded
from chatproof.chat.paths import KEY, Path
from chatproof.seal.outline import Outline

_JSON_LEAF = re.compile(r'("[^"\\]*(?:\\.[^"\\]*)*")(\s*:)?|-?\d[\d.eE+-]*')


class ServedOutline(Outline):
    #: The keys whose values stay as they are. A server decodes media, and shows the template none of it.
    media: tuple[str, ...] = ("images",)

    def spellings(self, number: float) -> list[str]:
        """As Python, Go and llama.cpp write it. The last keeps only six digits of a fraction."""
        if abs(number) > 1e300:
            return [str(number)]
        digits = Decimal(repr(float(number))).normalize()
        exact = [str(number), f"{digits:f}", re.sub(r"(e[-+])(\d)$", r"\g<1>0\2", f"{digits:e}"), f"{digits:e}"]
        rounded = [f"{number:g}", re.sub(r"(\.\d+?)0+$", r"\1", f"{number:f}")]
        return exact + rounded if isinstance(number, float) else exact

    def is_decoded(self, path: Path) -> bool:
        return path[-2:] == ("function", "arguments")

    def copy(self, value: Any, path: Path, untrusted: bool = False) -> Any:
        if path[0] == "messages" and path[-1] in self.media and "arguments" not in path:
            return value
        if self.is_decoded(path) and type(value) is str and leniently_decoded(value) is not value:
            # Some templates get this text decoded and some as it is, so its layout is kept.
            return _JSON_LEAF.sub(lambda leaf: self._leaf(leaf, path), value)
        return super().copy(value, path, untrusted)

    def _leaf(self, leaf: re.Match[str], path: Path) -> str:
        value = leniently_decoded(leaf[1] or leaf[0])
        hidden = self.key(value, (*path, "", KEY)) if leaf[2] else self.copy(value, (*path, ""))
        return json.dumps(hidden, ensure_ascii="\\u" in leaf[0]) + (leaf[2] or "")
