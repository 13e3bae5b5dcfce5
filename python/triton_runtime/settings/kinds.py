"""What a variable may hold."""

import ipaddress
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


@dataclass(frozen=True)
class Kind(Generic[Value]):
    """`parse` raises ValueError or KeyError for anything that is not `allowed`."""

    allowed: str
    parse: Callable[[str], Value]
    is_secret: bool = False
    keeps_empty: bool = False
    """Whether empty text is a value, and not the same as unset."""


def matching(pattern: str, text: str) -> str:
    if not re.fullmatch(pattern, text, re.ASCII):
        raise ValueError(text)
    return text


def integer(low: int, high: int) -> Kind[int]:
    def parse(text: str) -> int:
        number = int(matching(r"\d+", text.strip()))
        if not low <= number <= high:
            raise ValueError(text)
        return number

    return Kind(f"a number from {low} to {high}", parse)


def _number(allowed: str, accepts: Callable[[float], bool] = lambda _: True) -> Kind[float]:
    def parse(text: str) -> float:
        number = float(matching(r"\d{1,9}(\.\d*)?|\.\d+", text.strip()))
        if not accepts(number):
            raise ValueError(text)
        return number

    return Kind(allowed, parse)


def choice(*words: str) -> Kind[str]:
    return Kind(
        f"{', '.join(words[:-1])} or {words[-1]}",
        lambda text: matching("|".join(words), text.strip().lower()),
    )


def list_of(item: Kind[Value]) -> Kind[tuple[Value, ...]]:
    def parse(text: str) -> tuple[Value, ...]:
        items = tuple(item.parse(part.strip()) for part in text.split(",") if part.strip())
        if not items:
            raise ValueError(text)
        return items

    return Kind(f"a comma-separated list of {item.allowed}", parse)


def _host(text: str) -> str:
    host = text.strip()
    if ":" in host:
        return str(ipaddress.IPv6Address(host.removeprefix("[").removesuffix("]")))
    return matching(r"[\w.-]+", host)


def _backend_option(text: str) -> str:
    """Triton wants a comma after the backend's name. It accepts a colon there, and ignores it."""
    key, value = matching(r"([\w.-]+:)?[\w.-]+=.*", text).split("=", 1)
    return f"{key.replace(':', ',')}={value}"


def _path(text: str) -> Path:
    try:
        return Path(text).expanduser().absolute()
    except RuntimeError as error:
        raise ValueError(text) from error


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise ValueError(text) from error


def _url(text: str) -> str:
    return matching(r"https?://[^\s/@?#]+([/?][^\s#]*)?", text.strip())


def _origin(text: str) -> str:
    """Return it as a browser sends it: in lower case, with no slash and no default port."""
    origin = matching(r"\*|[a-z][\w+.-]*://[^\s/@?#*]+", text.strip().lower().removesuffix("/"))
    return re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin)


def _host_name(text: str) -> str:
    """Return the name alone. People copy it with its scheme and port, which make no difference."""
    authority = re.sub(r"^https?://|/$", "", text.strip().lower())
    return matching(r"\*|[\w.-]+(:\d+)?", authority).partition(":")[0].removesuffix(".")


def _json_object(text: str) -> dict[str, Any]:
    import json

    if not isinstance(value := json.loads(text), dict):
        raise ValueError(text)
    return value


def _cap(text: str) -> int | None:
    return integer(1, 2**31 - 1).parse(text) if text.strip() else None


BOOLEANS = {"true": True, "1": True, "yes": True, "false": False, "0": False, "no": False}

TEXT = Kind("text", str)
PATH = Kind("a path", _path)
PORT = integer(1, 65535)
HOST = Kind("an IP address or host name, with no port", _host)
BOOLEAN = Kind("true, false, 1, 0, yes or no", lambda text: BOOLEANS[text.strip().lower()])
MODEL_NAME = Kind(
    "a directory's name, with no slash or control character",
    lambda text: matching(r"(?!\.\.?$)[^/\\\x00-\x1f]+", text.strip()),
)
TRIMMED = Kind("text", str.strip)
SECONDS = _number("a number of seconds")
PAUSE = _number("a number of seconds above 0", lambda seconds: seconds > 0)
PERCENT = _number("a number from 0 to 100", lambda percent: percent <= 100)
JSON_OBJECT = Kind("a JSON object", _json_object)
CAP = Kind("a number from 1, or empty for no limit", _cap, keeps_empty=True)
PATTERN = Kind("a regular expression", _pattern)
BACKEND_OPTION = Kind("backend:key=value", _backend_option)
KEY = Kind(
    "8 to 256 ASCII characters with no space",
    lambda text: matching(r"[!-~]{8,256}", text.strip()),
    is_secret=True,
)
URL = Kind("an http:// or https:// URL with no password", _url)
ORIGINS = list_of(Kind("origins such as https://app.example, or *", _origin))
HOST_NAMES = list_of(Kind("host names, or *", _host_name))
SHA256 = Kind(
    "64 hexadecimal digits",
    lambda text: matching(r"[0-9a-f]{64}", text.strip().lower().removeprefix("sha256:")),
)
ENDPOINT = Kind(URL.allowed, lambda text: matching(r"[^?]*", _url(text)).rstrip("/"))
REGISTRY = Kind(
    "HOST[:PORT][/PREFIX], with no https://",
    lambda text: matching(r"[\w.-]+(:\d+)?(/[\w./-]*)?", text.strip()),
)
