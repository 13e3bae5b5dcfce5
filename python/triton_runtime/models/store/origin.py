"""Where a model comes from."""

import os
import re
import urllib.parse
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from triton_runtime.base.errors import Error
from triton_runtime.base.redaction import without_secrets

HUB_SOURCES = ("hf-hub", "hf-cache")
HUB_REPOSITORY = r"\w[\w.-]*(?:/\w[\w.-]*)?"
HUB_URL = re.compile(
    rf"hf://(?P<repo>{HUB_REPOSITORY})(?:@(?P<revision>refs/\w+/[^/]+|[^/]+))?(?:/(?P<path>.*))?",
    re.ASCII,
)
FORMS = "Use hf://ORG/REPO[@REV][/PATH], s3://BUCKET/PREFIX or a path."


def is_commit(revision: str | None) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}", revision or ""))


def is_confined(path: str) -> bool:
    """Whether it is a relative path that stays below where it starts."""
    return all(re.fullmatch(r"(?!\.\.?$)[^\x00-\x1f\x7f]+", part) for part in path.split("/"))


@dataclass(frozen=True)
class Origin:
    source: str
    """A name of TRITON_MODEL_SOURCES. `local` is a path that was copied."""
    root: str
    """A bucket, a Hub repository, or nothing."""
    path: str
    """A directory or a file in it, with no slash at either end."""
    revision: str | None = None
    commit: str | None = None
    """What `revision` stood for."""
    endpoint: str | None = None

    @classmethod
    def on_hub(cls, source: str, repo: str, revision: str | None, path: str = "") -> "Origin":
        if not re.fullmatch(HUB_REPOSITORY, repo, re.ASCII) or re.search(r"\.\.|--", repo):
            raise Error(f"{without_secrets(repr(repo))} is not a model id. Use ORG/REPO.")
        if revision is not None and not is_confined(revision):
            raise Error(f"{revision!r} is not a revision. Use a branch, a tag or a commit.")
        return cls(source, repo, _inner_path(path), revision)

    @classmethod
    def in_bucket(cls, bucket: str, path: str) -> "Origin":
        if not re.fullmatch(r"\w[\w.-]*", bucket, re.ASCII):
            shown = without_secrets(repr(f"s3://{bucket}"))
            raise Error(f"{shown} is not a bucket. Give its name alone.")
        return cls("r2", bucket, _inner_path(path))

    @classmethod
    def parse(cls, text: str) -> "Origin":
        if found := HUB_URL.fullmatch(text.strip()):
            revision = found["revision"] and urllib.parse.unquote(found["revision"])
            return cls.on_hub("hf-hub", found["repo"], revision, found["path"] or "")
        if text.strip().startswith("s3://"):
            return cls.in_bucket(*text.strip().removeprefix("s3://").partition("/")[::2])
        if "://" in text or not text:
            raise Error(f"{without_secrets(repr(text))} is not a source. {FORMS}")
        # Not resolved, so that an ensemble's steps are looked for beside the name that was given.
        return cls("local", "", os.path.normpath(Path(text).absolute()).strip("/"))

    @property
    def is_on_hub(self) -> bool:
        return self.source in HUB_SOURCES

    @property
    def url(self) -> str:
        if self.is_on_hub:
            revision = f"@{urllib.parse.quote(self.revision, safe='')}" if self.revision else ""
            return f"hf://{self.root}{revision}/{self.path}".rstrip("/")
        return f"s3://{self.root}/{self.path}".rstrip("/") if self.root else f"/{self.path}"

    @property
    def identity(self) -> str:
        return f"{self.root}/{self.path}".rstrip("/") if self.is_on_hub else self.url

    def same_place(self, other: "Origin") -> bool:
        """Whether both ask for the same thing, by whatever way."""
        first, second = (replace(one, revision=one.revision or "main").url for one in (self, other))
        return first == second

    def beside(self, name: str) -> "Origin":
        return replace(self, path=str(PurePosixPath(self.path).parent / name))


def _inner_path(text: str) -> str:
    path = "/".join(filter(None, text.split("/")))
    if path and not is_confined(path):
        raise Error(f"{text!r} is not a plain path. Remove any . or .. from it.")
    return path
