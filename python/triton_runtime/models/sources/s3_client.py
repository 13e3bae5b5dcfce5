"""A bucket of S3 or its kin, and its errors in our words."""

import re
import urllib.parse
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import botocore.session
import urllib3
from botocore import UNSIGNED, exceptions
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.httpsession import URLLib3Session
from botocore.parsers import ResponseParserError
from botocore.utils import get_environ_proxies

from triton_runtime.base.errors import Error
from triton_runtime.base.redaction import without_secrets
from triton_runtime.base.waiting import Transient
from triton_runtime.models.sources.listing import Absent, network_advice

CREDENTIALS = "Check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY or AWS_PROFILE, and R2_ENDPOINT_URL."
CONNECTIONS = 32

NETWORK_ERRORS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    ResponseParserError,
    urllib3.exceptions.HTTPError,
)


def _refusal(status: int, code: str | None, url: str) -> Error:
    if code == "NoSuchBucket":
        return Error(f"the bucket of {url} does not exist. Check its name and R2_ENDPOINT_URL.")
    if status == 404:
        return Absent(f"there is nothing at {url}. Check the name and R2_ENDPOINT_URL.")
    if status in (412, 416):
        return Error(f"{url} changed during the download. Run this again.")
    if (status >= 500 and status != 501) or status in (408, 429) or code == "RequestTimeout":
        return Transient(f"the server answered {code or status} for {url}. Try again later.")
    return Error(f"the server refused {url} with {code or status}. {CREDENTIALS}")


@contextmanager
def explaining(url: str) -> Iterator[None]:
    """The library's own errors are dropped, since they may quote a key."""
    try:
        yield
    except exceptions.ClientError as error:
        status = error.response["ResponseMetadata"]["HTTPStatusCode"]
        raise _refusal(status, error.response.get("Error", {}).get("Code"), url) from None
    except (*NETWORK_ERRORS, exceptions.BotoCoreError) as error:
        reason = without_secrets(str(error).partition("\n")[0]).rstrip(".")
        if "header" in reason.lower() or not isinstance(error, NETWORK_ERRORS):
            kind = type(error).__name__
            raise Error(f"cannot sign a request for {url} ({kind}). {CREDENTIALS}") from None
        advice = network_advice(reason, "AWS_CA_BUNDLE")
        raise Transient(f"cannot fetch {url}: {reason}. {advice}") from None


class Bucket:
    """Without credentials, it can still read a public bucket.

    botocore's client lists, and so finds the bucket's URL and region. Objects are read with only
    its signer and its connections, because the client costs more than a small file does.
    """

    def __init__(self, name: str, endpoint: str | None, timeout: float) -> None:
        session = botocore.session.get_session()
        # We use no dates, and parsing them takes most of a listing's time.
        session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=str)
        if (found := session.get_credentials()) and found.method == "env":
            # A secret that was saved with echo ends in a line break, which no header may hold.
            keys = found.get_frozen_credentials()[:3]
            session.set_credentials(*(key and key.strip() for key in keys))
        self.name, self._credentials = name, session.get_credentials()
        config = Config(
            signature_version="s3v4" if self._credentials else UNSIGNED,
            connect_timeout=timeout,
            read_timeout=timeout,
            retries={"total_max_attempts": 1},
        )
        self._client = session.create_client("s3", endpoint_url=endpoint, config=config)
        self._client.meta.events.register("before-send.s3.ListObjectsV2", self._learn_address)
        self.endpoint: str = self._client.meta.endpoint_url
        self._url = self._region = ""
        self._http = URLLib3Session(
            verify=session.get_config_variable("ca_bundle") or True,
            proxies=get_environ_proxies(self.endpoint),
            timeout=timeout,
            max_pool_connections=CONNECTIONS,
        )

    def _learn_address(self, request: Any, **_others: Any) -> None:
        self._url = request.url.partition("?")[0].rstrip("/")
        scope = re.search(r"/\d{8}/([^/]+)/s3/", str(request.headers.get("Authorization")))
        self._region = scope[1] if scope else self._client.meta.region_name

    def objects(self, prefix: str, **options: int) -> Iterator[dict[str, Any]]:
        pages = self._client.get_paginator("list_objects_v2")
        for page in pages.paginate(Bucket=self.name, Prefix=prefix, **options):
            yield from page.get("Contents", ())

    @contextmanager
    def open(self, key: str, headers: Mapping[str, str], query: str = "") -> Iterator[Any]:
        """The reply to a GET for an object that was listed, as urllib3 gives it."""
        url = f"{self._url}/{urllib.parse.quote(key, safe='/~')}{query}"
        request = AWSRequest("GET", url, headers, stream_output=True)
        with explaining(shown := f"s3://{self.name}/{key}"):
            if self._credentials:
                credentials = self._credentials.get_frozen_credentials()
                S3SigV4Auth(credentials, "s3", self._region).add_auth(request)
            with self._http.send(request.prepare()).raw as reply:
                if reply.status >= 300:
                    code = re.search(rb"<Code>(\w+)</Code>", reply.read(4096))
                    raise _refusal(reply.status, code[1].decode() if code else None, shown)
                yield reply


connect = cache(Bucket)
