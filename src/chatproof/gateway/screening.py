"""The guard's screen, with what a dialect's rules need to know beside it."""

from collections.abc import Mapping

from chatproof.chat.paths import Path, json_path
from chatproof.gateway.faults import Note, malformed
from chatproof.gateway.settings import Settings
from chatproof.guard.core import GuardCore
from chatproof.guard.text.breaks import Breaker
from chatproof.guard.text.screen import MOST_NOTED, Caution, Place, Screen


class Screening(Screen):
    def __init__(
        self,
        breaker: Breaker,
        core: GuardCore,
        settings: Settings,
        cautions: Mapping[str, Caution],
        least_caution: Caution,
        repeats: bool,
    ) -> None:
        policy, trusted = settings.policy, settings.trusted_tools
        super().__init__(breaker, core.allowances, policy, trusted, cautions, least_caution, repeats)
        self.settings, self.roles = settings, core.renderer.roles
        #: The place and the type of each tool that was left out.
        self.left_out: dict[Path, str] = {}

    def notes(self) -> list[Note]:
        tools = [(path, f"left out, since the server would run {kind}") for path, kind in self.left_out.items()]
        return [Note.inside(json_path(path), what) for path, what in (*self.changed, *tools)[:MOST_NOTED]]

    def media(self, text: str, path: Path) -> str:
        """A URL or base64, which a break would spoil."""
        if not text.isascii():
            self._encodable(text, path, Place.SETTING)
        if any(len(cut.spelling) > 1 for cut in self._breaker.cuts(text)):
            raise malformed(path, "this media spells a control token, or part of one; encode it as base64")
        return text
