"""Keeping secrets out of what we print."""

import re
from collections.abc import Iterator, Sequence

HIDDEN = "***"
# Whole words only, so that --tokenizer and --max-tokens are shown.
SECRET_WORD = (
    r"(?<![a-z])((api)?key|token|secret|passw(or)?d|credentials?|auth(orization)?)(?![a-z])"
)
SECRET_FLAG = re.compile(rf"--[\w-]*{SECRET_WORD}[\w-]*", re.I)
SECRET_PAIR = re.compile(rf"({SECRET_WORD}[\w.-]*=).+", re.I | re.S)
RESTRICTION = re.compile(r"--(http|grpc)-restricted[\w-]*")


def without_secrets(text: str) -> str:
    """Drop the password and the signed query of any URL."""
    return re.sub(r"(://[^\s?'\"]*)\?[^\s'\"]*", r"\1", re.sub(r"://[^\s/]*@", "://***@", text))


def redacted(arguments: Sequence[str]) -> Iterator[str]:
    """A command's arguments, without the values that are named like secrets."""
    padded = ["", "", "", *arguments]
    for third_before, before, argument in zip(padded, padded[2:], arguments, strict=False):
        follows_secret_flag = SECRET_FLAG.fullmatch(before) and not argument.startswith("--")
        if follows_secret_flag or third_before == "--openai-restricted-api":  # APIS KEY VALUE
            yield HIDDEN
        elif RESTRICTION.match(argument) or RESTRICTION.fullmatch(before):  # APIS:KEY=VALUE
            yield re.sub(r"(?s)(:[^=]*=).*", rf"\1{HIDDEN}", argument)
        else:
            yield without_secrets(SECRET_PAIR.sub(rf"\1{HIDDEN}", argument))
