"""What the gateway was started with, and what it lets through by default."""

from dataclasses import dataclass

from chatproof.chat.validation import RESERVED_VARIABLES
from chatproof.guard.text.screen import Policy
from chatproof.support import limits
from chatproof.support.errors import InputError

KWARGS = "enable_thinking thinking reasoning_effort thinking_budget preserve_thinking preserve_reasoning clear_thinking"
# Each of these replaces the template, the conversation or its ids in some server, so no flag opens it.
_NEVER_FIELDS = ("chat_template", "prompt", "input_ids", "prompt_token_ids", "prompt_embeds", "kv_transfer_params")


@dataclass(frozen=True)
class Settings:
    #: None to serve every model that has a lock.
    source: str | None
    lock: str | None
    upstream: str
    host: str = "127.0.0.1"
    port: int = 8100
    policy: Policy = "lenient"
    trusted_tools: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()
    markers: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()
    kwargs: tuple[str, ...] = ()
    routes: tuple[str, ...] = ()
    media_hosts: tuple[str, ...] = ()
    max_body: int = limits.REQUEST_BYTES
    check_interval: float = 30
    embedding_models: tuple[str, ...] = ()
    origins: tuple[str, ...] = ()
    max_in_flight: int = 128 * limits.MIB
    guard_timeout: float = 10
    client_timeout: float = 30
    monitor: bool = False
    lock_only: bool = False
    manages_models: bool = False

    def __post_init__(self) -> None:
        closed = [name for name in self.fields if name.lower() in _NEVER_FIELDS]
        closed += [name for name in self.kwargs if name in RESERVED_VARIABLES or name.endswith("_token")]
        if closed:
            raise InputError(f"{closed[0]} would let a request bypass the guard, so it cannot be allowed; leave it out")
        for route in self.routes:
            if not route.startswith("/") or route.rstrip("/").endswith("chat/completions"):
                raise InputError(f"--allow-route {route}: name a path that starts with /, other than the chat route")
