"""A Hub repository at one commit, through huggingface_hub's own authentication and cache."""

import copy
import io
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, unquote

import huggingface_hub as hub
from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff, http_stream_backoff  # type: ignore[attr-defined]

from chatproof.sources.addresses import HUB_ADDRESS
from chatproof.sources.store import Listing
from chatproof.support import limits
from chatproof.support.errors import ChatproofError, InputError
from chatproof.support.files import check_size, open_regular, read_bytes

_TIMEOUT = 30
# Older releases of huggingface_hub leave 429 out unless asked.
_TRY_AGAIN = (429, 500, 502, 503, 504)


@contextmanager
def _explained(label: str) -> Iterator[None]:
    try:
        yield
    except ChatproofError:
        raise
    except Exception as error:  # The Hub client lets its HTTP library's errors through.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        problem = (
            f"the Hub did not serve this ({cause}); check the name and the network, and set HF_TOKEN if it is private"
        )
        if isinstance(error, GatedRepoError):
            problem = "the repository is gated; accept its terms on the Hub, and set HF_TOKEN to that account's token"
        elif isinstance(error, RevisionNotFoundError):
            problem = "the repository has no such revision; check the branch, tag or commit"
        elif hub.constants.HF_HUB_OFFLINE:
            problem = "not in the Hub cache, and HF_HUB_OFFLINE is set; download it, or unset that"
        raise InputError(f"{label}: {problem}") from None


def open_address(address: str) -> tuple["HubRepository", str]:
    """The repository, and the file or subfolder that the address names in it."""
    match = HUB_ADDRESS.fullmatch(address)
    if not match or match[1].startswith(("datasets/", "spaces/", "buckets/")):
        raise InputError(f"{address}: not the address of a model; write hf://OWNER/REPO[@REVISION][/FILE]")
    return HubRepository(match[1], match[2] and unquote(match[2])), match[3] or ""


def _commit_of(repo: str, revision: str | None) -> str:
    """The client's own calls for this either never try again, or fall back on an answer that may be stale."""
    if revision and re.fullmatch(r"[0-9a-fA-F]{40}", revision):
        return revision.lower()
    url = f"{hub.constants.ENDPOINT}/api/models/{repo}" + (f"/revision/{quote(revision, safe='')}" if revision else "")
    response = http_backoff("GET", url, headers=build_hf_headers(), timeout=_TIMEOUT, retry_on_status_codes=_TRY_AGAIN)
    hf_raise_for_status(response)
    return str(response.json()["sha"])


class HubRepository:
    def __init__(self, repo: str, revision: str | None) -> None:
        self.repo, self.folder = repo, ""
        #: The commit's folder in the cache, where HF_HUB_OFFLINE leaves nothing else to read.
        self.cached: Path | None = None
        with _explained(f"hf://{repo}@{revision}" if revision else f"hf://{repo}"):
            if hub.constants.HF_HUB_OFFLINE:
                cached = Path(hub.snapshot_download(repo, revision=revision, allow_patterns=[], local_files_only=True))
                self.commit, self.cached = cached.name, cached
                sizes = {f.relative_to(cached).as_posix(): f.stat().st_size for f in cached.rglob("*") if f.is_file()}
            else:
                # Every later read names this commit, so a push in between cannot mix two versions.
                self.commit = _commit_of(repo, revision)
                entries = hub.HfApi().list_repo_tree(repo, revision=self.commit, recursive=True)
                sizes = {e.path: e.size for e in entries if hasattr(e, "size")}
        self._sizes: dict[str, int] = sizes

    @property
    def unread(self) -> tuple[str, ...]:
        return ("newer commits, and files that are not in the cache, as HF_HUB_OFFLINE is set",) if self.cached else ()

    def history(self) -> list[tuple[str, str]]:
        """This commit and those before it, newest first, each with its day."""
        with _explained(f"the history of hf://{self.repo}"):
            commits = hub.HfApi().list_repo_commits(self.repo, revision=self.commit)
        return [(commit.commit_id, commit.created_at.date().isoformat()) for commit in commits]

    @property
    def names(self) -> Collection[str]:
        return {name for name in self._paths() if name.count("/") <= 1}

    def _paths(self) -> list[str]:
        return sorted(path.removeprefix(self.folder) for path in self._sizes if path.startswith(self.folder))

    def inside(self, folder: str) -> "HubRepository":
        inner = copy.copy(self)
        inner.folder = f"{posixpath.normpath(self.folder + folder)}/".removeprefix("./")
        return inner

    def walk(self) -> Iterator[Listing]:
        files: dict[str, list[str]] = defaultdict(list)
        subfolders: dict[str, set[str]] = defaultdict(set)
        for path in self._paths():
            *steps, name = path.split("/")
            folder = ""
            for step in steps:
                subfolders[folder].add(step)
                folder += step + "/"
            files[folder].append(name)
        return (Listing(folder, files[folder], subfolders[folder]) for folder in sorted({"", *files, *subfolders}))

    def has_file(self, path: str) -> bool:
        return path in self._sizes

    def label(self, name: str = "") -> str:
        return f"hf://{self.repo}@{self.commit}/{self.folder}{name}".removesuffix("/")

    def _size(self, name: str) -> int:
        if self.folder + name not in self._sizes:
            raise InputError(f"{self.label(name)}: no such file at this commit; check its name")
        return self._sizes[self.folder + name]

    def read(self, name: str, limit: int) -> bytes:
        check_size(self.label(name), self._size(name), limit)
        with _explained(self.label(name)):
            return read_bytes(hub.hf_hub_download(self.repo, self.folder + name, revision=self.commit), limit)

    def open(self, name: str) -> tuple[BinaryIO, int]:
        size = self._size(name)
        if self.cached:
            return open_regular(self.cached / self.folder / name), size
        url = hub.hf_hub_url(self.repo, self.folder + name, revision=self.commit)
        return io.BufferedReader(_Ranges(url, size, self.label(name)), limits.MIB), size


class _Ranges(io.RawIOBase):
    """Reads forward by range requests, and never more than was asked for."""

    def __init__(self, url: str, size: int, label: str) -> None:
        self.url, self.size, self.label, self.position = url, size, label, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        wanted = min(len(buffer), self.size - self.position)
        if wanted <= 0:
            return 0
        headers = {**build_hf_headers(), "Range": f"bytes={self.position}-{self.position + wanted - 1}"}
        data = bytearray()
        with (
            _explained(self.label),
            http_stream_backoff(
                "GET", self.url, headers=headers, timeout=_TIMEOUT, retry_on_status_codes=_TRY_AGAIN
            ) as response,
        ):
            hf_raise_for_status(response)
            if response.status_code != 206 and self.position:
                raise InputError(f"{self.label}: the server ignores range requests; download the file instead")
            for chunk in response.iter_bytes():
                data += chunk
                if len(data) >= wanted:
                    break
        count = min(wanted, len(data))
        buffer[:count] = data[:count]
        self.position += count
        return count
