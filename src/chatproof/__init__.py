"""Pin, scan and guard chat templates. docs/python.md describes every name here; nothing else is public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from chatproof.cases import check_cases as check_cases
    from chatproof.data.batches import audit_batch as audit_batch
    from chatproof.data.batches import prepare_batch as prepare_batch
    from chatproof.errors import ChatproofError as ChatproofError
    from chatproof.errors import DriftError as DriftError
    from chatproof.errors import ForgedTokens as ForgedTokens
    from chatproof.errors import InputError as InputError
    from chatproof.errors import OriginError as OriginError
    from chatproof.errors import RequestError as RequestError
    from chatproof.errors import UnprotectedDelimiters as UnprotectedDelimiters
    from chatproof.guard.guard import Guard as Guard
    from chatproof.guard.text_mode import control_markers as control_markers
    from chatproof.guard.text_mode import encode_text as encode_text
    from chatproof.guard.text_mode import find_control_tokens as find_control_tokens
    from chatproof.guard.text_mode import find_forged_tokens as find_forged_tokens
    from chatproof.guard.text_mode import guard_request as guard_request
    from chatproof.guard.text_mode import neutralize as neutralize
    from chatproof.guard.text_mode import request_strings as request_strings
    from chatproof.guard.types import Prompt as Prompt
    from chatproof.guard.types import Untrusted as Untrusted
    from chatproof.operations import diff_sources as diff_sources
    from chatproof.operations import fetch_template as fetch_template
    from chatproof.operations import lock_source as lock_source
    from chatproof.operations import scan_source as scan_source
    from chatproof.pin.fingerprints import assert_all_pinned as assert_all_pinned
    from chatproof.pin.fingerprints import assert_pinned as assert_pinned
    from chatproof.scan import new_findings as new_findings
    from chatproof.scan import scan_template as scan_template
    from chatproof.scan.findings import Finding as Finding
    from chatproof.sources.loaded import template_sources as template_sources
    from chatproof.surface import template_fingerprint as template_fingerprint
    from chatproof.verify import check_source as check_source
    from chatproof.verify import check_tokenizer as check_tokenizer
    from chatproof.verify import export_template as export_template
    from chatproof.verify import extract_template as extract_template

# Each name is imported on first use, so that `chatproof check` loads neither Jinja nor a tokenizer.
_MODULES = {
    "cases": "check_cases",
    "data.batches": "audit_batch prepare_batch",
    "errors": "ChatproofError DriftError ForgedTokens InputError OriginError RequestError UnprotectedDelimiters",
    "guard.guard": "Guard",
    "guard.text_mode": "control_markers encode_text find_control_tokens find_forged_tokens guard_request "
    "neutralize request_strings",
    "guard.types": "Prompt Untrusted",
    "operations": "diff_sources fetch_template lock_source scan_source",
    "pin.fingerprints": "assert_all_pinned assert_pinned",
    "scan": "new_findings scan_template",
    "scan.findings": "Finding",
    "sources.loaded": "template_sources",
    "surface": "template_fingerprint",
    "verify": "check_source check_tokenizer export_template extract_template",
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
