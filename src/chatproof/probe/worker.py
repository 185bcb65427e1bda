"""The confined process: reads one job to a line, renders it, and writes one result to a line."""

import json
import random
import signal
import sys
import time
from collections.abc import Iterable
from datetime import datetime
from typing import Any

MEMORY_BYTES = 1 << 30
OUTPUT_CHARACTERS = 4_000_000


class _TooMuchOutput(Exception):
    pass


def _confine() -> list[str]:
    """Returns the limits that this platform cannot enforce."""
    try:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES,) * 2)
    except (ImportError, OSError, ValueError):
        return ["memory"]
    return [] if sys.platform == "linux" else ["memory"]  # Other systems may accept the limit and ignore it.


def main() -> None:
    from chatproof.template.go.parser import GoSyntaxError
    from chatproof.template.go.rendering import GoTemplate
    from chatproof.template.go.requests import Preset
    from chatproof.template.go.values import Unsupported, to_text
    from chatproof.template.jinja.environment import ChatEnvironment, may_change_containers

    now = datetime.now()
    environment = ChatEnvironment(lambda: now)
    source = ""
    template: Any = None
    result: dict[str, Any]
    print(json.dumps({"unenforced": _confine()}), flush=True)
    for line in sys.stdin:
        job, start = json.loads(line), time.process_time()
        now = datetime.fromisoformat(job["now"])
        random.seed(job["seed"])
        if hasattr(signal, "setitimer"):
            # The signal has no handler, so it ends the process even in the middle of one long computation.
            signal.setitimer(signal.ITIMER_PROF, job["seconds"])
        try:
            if job["template"] is not None:
                source, template = job["template"], None
            if job["language"] == "go":
                template = template or GoTemplate(source, lambda: now)  # noqa: B023
                result = {"prompt": to_text(_joined(template.generate(job["request"], Preset(*job["preset"]))))}
            else:
                template = template or environment.from_string(source)
                may_change_containers.set(job["is_raw"])
                result = {"prompt": _joined(template.generate(job["variables"]))}
        except _TooMuchOutput:
            result = {"overrun": f"wrote more than {OUTPUT_CHARACTERS:,} characters"}
        except (Unsupported, GoSyntaxError) as error:
            result = {"error": str(error)[:300], "is_unknown": True}
        except MemoryError:
            result = {"fault": f"needed more than {MEMORY_BYTES >> 20} MiB of memory"}
        except (RecursionError, OverflowError) as error:
            result = {"overrun": f"overran a limit of the sandbox ({str(error)[:100]})"}
        except Exception as error:
            result = {"error": str(error)[:300] or type(error).__name__}
        print(json.dumps({**result, "seconds": time.process_time() - start}), flush=True)


def _joined(pieces: Iterable[str]) -> str:
    chunks, size = [], 0
    for chunk in pieces:
        chunks.append(chunk)
        if (size := size + len(chunk)) > OUTPUT_CHARACTERS:
            raise _TooMuchOutput
    return "".join(chunks)
