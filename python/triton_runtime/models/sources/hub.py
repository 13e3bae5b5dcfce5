"""The Hugging Face Hub, or a mirror of it."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial

import httpx2
import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from triton_runtime.base.errors import Error
from triton_runtime.base.redaction import without_secrets
from triton_runtime.base.text import Json
from triton_runtime.base.waiting import Transient, busy, may_pass
from triton_runtime.models.sources.checksum import Checksum
from triton_runtime.models.sources.listing import (
    Absent,
    Listing,
    SourceFile,
    network_advice,
    stall_seconds,
)
from triton_runtime.models.store.origin import Origin, is_commit
from triton_runtime.settings import Network

# Otherwise the library looks for coding agents on this host, and tells the Hub which it found.
constants.HF_HUB_DISABLE_TELEMETRY = True

LOCATING = threading.Lock()


def _gated(origin: Origin) -> Error:
    return Error(f"{origin.root} is gated. Accept its terms on the Hub, and set HF_TOKEN.")


def _refusal(error: errors.HfHubHTTPError, origin: Origin) -> Error:
    status, repo, url = error.response.status_code, origin.root, origin.url
    if isinstance(error, errors.GatedRepoError):
        return _gated(origin)
    if isinstance(error, errors.RevisionNotFoundError):
        advice = "Use a branch, a tag or a commit."
        return Absent(f"{repo} has no revision {origin.revision!r}. {advice}")
    if isinstance(error, errors.RepositoryNotFoundError) or status == 404:
        return Absent(f"the Hub has no {url}. Check the name, or set HF_TOKEN if it is private.")
    if status in (401, 403):
        return Error(f"the Hub refused {url} with status {status}. Check the name and HF_TOKEN.")
    cause = f"the Hub answered {status} for {origin.url}"
    if may_pass(status):
        return busy(cause, error.response.headers)
    return Error(f"{cause}. Check HF_ENDPOINT and any proxy.")


@contextmanager
def _explaining(origin: Origin) -> Iterator[None]:
    """The library's own errors are dropped, since they may quote a header or a signed URL."""
    try:
        yield
    except errors.HfHubHTTPError as error:
        raise _refusal(error, origin) from None
    except errors.OfflineModeIsEnabled:
        advice = "Unset it, or use hf-cache."
        raise Error(f"HF_HUB_OFFLINE forbids fetching {origin.url}. {advice}") from None
    except errors.HFValidationError:
        raise Error(f"{origin.root!r} is not a model id. Use ORG/REPO.") from None
    except (httpx2.LocalProtocolError, UnicodeEncodeError):
        raise Error("HF_TOKEN has a character that no token has. Copy it again.") from None
    except httpx2.HTTPError as error:
        reason = without_secrets(str(error)).rstrip(".") or type(error).__name__
        advice = network_advice(reason, "SSL_CERT_FILE")
        raise Transient(f"cannot reach the Hub for {origin.url}: {reason}. {advice}") from None
    except (ValueError, KeyError, TypeError):
        raise Transient(
            f"the answer for {origin.url} is not the Hub's. Check HF_ENDPOINT and any proxy."
        ) from None


@dataclass(eq=False)
class _HubFile(SourceFile):
    origin: Origin
    url: str
    blob_id: str
    timeout: float
    _location: str | None = None

    def checksum(self) -> Checksum | None:
        return None if self.sha256 else Checksum.of_git_blob(self.blob_id, self.size)

    def _locate(self, headers: dict[str, str]) -> str:
        """Where the Hub redirects to. Asking for each piece would exceed its rate limit."""
        with LOCATING:
            if self._location is None:
                options: Json = {"timeout": self.timeout, "follow_redirects": False}
                reply = hub.get_session().head(self.url, headers=headers, **options)
                if may_pass(reply.status_code):
                    hf_raise_for_status(reply)
                self._location = str(reply.next_request.url) if reply.next_request else self.url
            return self._location

    def read(self, start: int, end: int) -> Iterator[bytes]:
        with _explaining(self.origin):
            headers, url = build_hf_headers() | {"Accept-Encoding": "identity"}, self.url
            if wanted := self.range_header(start, end):
                url = self._locate(headers)
                headers["Range"] = wanted
            if httpx2.URL(url).netloc != httpx2.URL(self.url).netloc:
                headers.pop("authorization", None)
            session = hub.get_session()
            with session.stream("GET", url, headers=headers, timeout=self.timeout) as reply:
                if reply.is_error and url != self.url:
                    self._location = None  # A signed link expires.
                    cause = f"the Hub's file server answered {reply.status_code} for {self.name}"
                    raise busy(cause, reply.headers)
                hf_raise_for_status(reply)
                self.require_range(start, end, reply.headers.get("Content-Range"))
                yield from reply.iter_bytes()


@cache
def _tree(endpoint: str | None, repo: str, commit: str) -> list[RepoFile]:
    entries = hub.HfApi(endpoint).list_repo_tree(repo, revision=commit, recursive=True)
    return [entry for entry in entries if isinstance(entry, RepoFile)]


def _entries(origin: Origin, timeout: float) -> Iterator[tuple[str, SourceFile]]:
    url_of = partial(hub.hf_hub_url, revision=origin.commit, endpoint=origin.endpoint)
    for file in _tree(origin.endpoint, origin.root, str(origin.commit)):
        if origin.path and not f"{file.path}/".startswith(f"{origin.path}/"):
            continue
        sha256 = file.lfs.sha256 if file.lfs else None
        if not re.fullmatch(r"[0-9a-f]{64}" if sha256 else r"[0-9a-f]{40}", sha256 or file.blob_id):
            # The Hub masks the hashes of a gated model.
            raise _gated(origin)
        url = url_of(origin.root, file.path)
        key = sha256 or f"git:{origin.root}:{file.blob_id}"
        name = f"hf://{origin.root}/{file.path}"
        below = file.path[len(origin.path) + 1 :] if origin.path else file.path
        yield below, _HubFile(name, file.size, key, sha256, origin, url, file.blob_id, timeout)


def _checked(commit: str | None) -> str:
    if commit is None or not is_commit(commit):
        raise ValueError(commit)
    return commit


def _commit_of(origin: Origin, timeout: float) -> str:
    """A mirror may name a commit that it no longer has. A file then tells the right one."""
    api, repo, revision = hub.HfApi(origin.endpoint), origin.root, origin.revision or "main"
    commit = _checked(api.model_info(repo, revision=revision, timeout=timeout).sha)
    try:
        _tree(origin.endpoint, repo, commit)
    except errors.HfHubHTTPError as error:
        entries = api.list_repo_tree(repo, revision=revision, recursive=True)
        paths = (entry.path for entry in entries if isinstance(entry, RepoFile))
        if error.response.status_code != 404 or not (path := next(paths, None)):
            raise
        url = hub.hf_hub_url(repo, path, revision=revision, endpoint=origin.endpoint)
        return _checked(hub.get_hf_file_metadata(url, timeout=timeout).commit_hash)
    return commit


def list_files(origin: Origin, network: Network) -> Listing:
    origin = replace(origin, endpoint=network.hub_endpoint or origin.endpoint)
    timeout = stall_seconds(network)
    with _explaining(origin):
        if origin.commit is None:
            origin = replace(origin, commit=_commit_of(origin, timeout))
        return Listing.of(origin, _entries(origin, timeout))
