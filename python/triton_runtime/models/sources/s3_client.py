"""A bucket of S3 or its kin, and its errors in our words."""

import gc
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import botocore.session
import urllib3
from botocore import UNSIGNED, exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError

from triton_runtime.base.errors import Error
from triton_runtime.base.redaction import without_secrets
from triton_runtime.base.text import Json
from triton_runtime.base.waiting import Transient, busy, may_pass
from triton_runtime.models.sources.listing import Absent, network_advice

CREDENTIALS = "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY or AWS_PROFILE, and R2_ENDPOINT_URL."
CONNECTIONS = 32
R2 = re.compile(r"\.r2\.cloudflarestorage\.com(:\d+)?(/|$)")
PAYING = " If the bucket makes its readers pay, set TRITON_S3_REQUESTER_PAYS=1."

NETWORK_ERRORS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    ResponseParserError,
    urllib3.exceptions.HTTPError,
)


def _refusal(answer: Json, url: str) -> Error:
    about, code = answer["ResponseMetadata"], answer.get("Error", {}).get("Code")
    status = about["HTTPStatusCode"]
    if code == "NoSuchBucket":
        return Error(f"the bucket of {url} does not exist. Check its name and R2_ENDPOINT_URL.")
    if status == 404:
        return Absent(f"there is nothing at {url}. Check the name and R2_ENDPOINT_URL.")
    if status in (412, 416):
        return Error(f"{url} changed during the download. Run this again.")
    if may_pass(status) or code == "RequestTimeout":
        return busy(f"the server answered {code or status} for {url}", about["HTTPHeaders"])
    paying = PAYING * (code == "AccessDenied")
    return Error(f"the server refused {url} with {code or status}. {CREDENTIALS}{paying}")


@contextmanager
def explaining(url: str) -> Iterator[None]:
    """The library's own errors are dropped, since they may quote a key."""
    try:
        yield
    except exceptions.ClientError as error:
        raise _refusal(error.response, url) from None
    except (*NETWORK_ERRORS, exceptions.BotoCoreError) as error:
        reason = without_secrets(str(error).partition("\n")[0]).rstrip(".")
        if "header" in reason.lower() or not isinstance(error, NETWORK_ERRORS):
            kind = type(error).__name__
            raise Error(f"cannot sign a request for {url} ({kind}). {CREDENTIALS}") from None
        advice = network_advice(reason, "AWS_CA_BUNDLE")
        raise Transient(f"cannot fetch {url}: {reason}. {advice}") from None


def _plain_headers(response_dict: Json, **_others: object) -> None:
    """botocore's parser looks for dozens of headers, and its own mapping is slow to miss one."""
    response_dict["headers"] = {k.lower(): text for k, text in response_dict["headers"].items()}


class Bucket:
    """Without credentials, it can still read a public bucket."""

    def __init__(self, name: str, endpoint: str | None, timeout: float, pays: bool) -> None:
        gc.set_threshold(20_000)  # botocore makes so many objects that collections slow it down.
        session = botocore.session.get_session()
        # We use no dates, and parsing them takes most of a listing's time.
        session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
        if (found := session.get_credentials()) and found.method == "env":
            # A secret that was saved with echo ends in a line break, which no header may hold.
            keys = found.get_frozen_credentials()[:3]
            session.set_credentials(*(key and key.strip() for key in keys))
        config = Config(
            signature_version="s3v4" if found else UNSIGNED,
            connect_timeout=timeout,
            read_timeout=timeout,
            max_pool_connections=CONNECTIONS,
            retries={"total_max_attempts": 1},
            parameter_validation=False,
            response_checksum_validation="when_required",  # We check whole files, not replies.
        )
        self._client = session.create_client("s3", endpoint_url=endpoint, config=config)
        if R2.search(self._client.meta.endpoint_url):  # It refuses the region of an AWS profile.
            self._client = session.create_client("s3", "auto", endpoint_url=endpoint, config=config)
        self._common = {"Bucket": name} | ({"RequestPayer": "requester"} if pays else {})
        self._client.meta.events.register("before-parse.s3.GetObject", _plain_headers)
        self.name, self.endpoint = name, str(self._client.meta.endpoint_url)
        gc.freeze()  # They last, and the collection at exit would walk them all.

    def objects(self, prefix: str, **options: int) -> Iterator[Json]:
        pages = self._client.get_paginator("list_objects_v2")
        for page in pages.paginate(**self._common, Prefix=prefix, **options):
            yield from page.get("Contents", ())

    @contextmanager
    def open(self, key: str, **options: object) -> Iterator[tuple[Mapping[str, str], Any]]:
        """An object's headers, and its bytes as urllib3 gives them."""
        with explaining(f"s3://{self.name}/{key}"):
            reply = self._client.get_object(**self._common, Key=key, **options)
            with reply["Body"] as stream:
                yield reply["ResponseMetadata"]["HTTPHeaders"], stream


connect = cache(Bucket)
