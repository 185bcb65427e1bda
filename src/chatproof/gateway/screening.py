"""The guard's screen, with what a dialect's rules need to know beside it."""

from collections.abc import Mapping

from chatproof.chat.paths import Path, malformed
from chatproof.gateway.settings import Settings
from chatproof.guard.core import GuardCore
from chatproof.guard.text.breaks import Breaker
from chatproof.guard.text.screen import Caution, Place, Screen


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

    def media(self, text: str, path: Path) -> str:
        """A URL or base64, which a break would spoil."""
        if not text.isascii():
            self._encodable(text, path, Place.SETTING)
        if any(len(cut.spelling) > 1 for cut in self._breaker.cuts(text)):
            raise malformed(path, "this media spells a control token, or part of one; encode it as base64")
        return text
