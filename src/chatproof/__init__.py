"""Pin, scan and guard chat templates. docs/python.md describes every name here; nothing else is public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from chatproof.adapters.wrapped import wrap as wrap
    from chatproof.api.guard import Guard as Guard
    from chatproof.api.text_mode import control_markers as control_markers
    from chatproof.api.text_mode import encode_text as encode_text
    from chatproof.api.text_mode import find_control_tokens as find_control_tokens
    from chatproof.api.text_mode import find_forged_tokens as find_forged_tokens
    from chatproof.api.text_mode import guard_request as guard_request
    from chatproof.api.text_mode import neutralize as neutralize
    from chatproof.api.text_mode import request_strings as request_strings
    from chatproof.chat.types import Prompt as Prompt
    from chatproof.chat.types import Untrusted as Untrusted
    from chatproof.commands.cases import check_cases as check_cases
    from chatproof.commands.diff import diff_sources as diff_sources
    from chatproof.commands.extract import export_template as export_template
    from chatproof.commands.extract import extract_template as extract_template
    from chatproof.commands.fetch import fetch_template as fetch_template
    from chatproof.commands.lock import lock_source as lock_source
    from chatproof.commands.scan import scan_source as scan_source
    from chatproof.data.batches import audit_batch as audit_batch
    from chatproof.data.batches import prepare_batch as prepare_batch
    from chatproof.model.surface import template_fingerprint as template_fingerprint
    from chatproof.pin.fingerprints import assert_all_pinned as assert_all_pinned
    from chatproof.pin.fingerprints import assert_pinned as assert_pinned
    from chatproof.pin.verify import check_source as check_source
    from chatproof.pin.verify import check_tokenizer as check_tokenizer
    from chatproof.scan.findings import Finding as Finding
    from chatproof.scan.scanner import new_findings as new_findings
    from chatproof.scan.scanner import scan_template as scan_template
    from chatproof.sources.loaded import template_sources as template_sources
    from chatproof.support.errors import ChatproofError as ChatproofError
    from chatproof.support.errors import DriftError as DriftError
    from chatproof.support.errors import ForgedTokens as ForgedTokens
    from chatproof.support.errors import InputError as InputError
    from chatproof.support.errors import OriginError as OriginError
    from chatproof.support.errors import OriginsLost as OriginsLost
    from chatproof.support.errors import RequestError as RequestError
    from chatproof.support.errors import UnapprovedPrompt as UnapprovedPrompt
    from chatproof.support.errors import UnprotectedDelimiters as UnprotectedDelimiters

# Each name is imported on first use, so that `chatproof check` loads neither Jinja nor a tokenizer.
_MODULES = {
    "adapters.wrapped": "wrap",
    "chat.types": "Prompt Untrusted",
    "commands.cases": "check_cases",
    "commands.diff": "diff_sources",
    "commands.extract": "export_template extract_template",
    "commands.fetch": "fetch_template",
    "commands.lock": "lock_source",
    "commands.scan": "scan_source",
    "data.batches": "audit_batch prepare_batch",
    "api.guard": "Guard",
    "api.text_mode": "control_markers encode_text find_control_tokens find_forged_tokens guard_request "
    "neutralize request_strings",
    "model.surface": "template_fingerprint",
    "pin.fingerprints": "assert_all_pinned assert_pinned",
    "pin.verify": "check_source check_tokenizer",
    "scan.findings": "Finding",
    "scan.scanner": "new_findings scan_template",
    "sources.loaded": "template_sources",
    "support.errors": "ChatproofError DriftError ForgedTokens InputError OriginError OriginsLost RequestError "
    "UnapprovedPrompt UnprotectedDelimiters",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'chatproof' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"chatproof.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
