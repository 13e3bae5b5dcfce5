"""A prefix in a bucket of S3, R2 or any server that speaks their API."""

import base64
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from triton_runtime.base.errors import Error
from triton_runtime.base.text import Json
from triton_runtime.base.waiting import Transient
from triton_runtime.models.sources.checksum import Checksum
from triton_runtime.models.sources.listing import BLOCK_BYTES, Listing, SourceFile, stall_seconds
from triton_runtime.models.sources.s3_client import Bucket, connect, explaining
from triton_runtime.models.store.origin import Origin
from triton_runtime.settings import Network

MD5_ETAG = re.compile(r'"?(?!0{32})([0-9a-fA-F]{32})(?:-([1-9]\d{0,4}))?"?')
FOLDER_MARK = re.compile(r"/$|_\$folder\$$")
WITH_CHECKSUMS = {"ChecksumMode": "ENABLED"}

Stated = tuple[str, bytes, int]
"""An algorithm, a digest, and the number of parts that it is over, or 0."""


def _stated_checksums(headers: Mapping[str, str], etag: str) -> Iterator[Stated]:
    """Those that the standard library can compute, with the slow MD5 last."""
    is_whole = headers.get("x-amz-checksum-type") == "FULL_OBJECT" or "-" not in etag
    for algorithm in ("crc32", "sha256", "sha1"):
        stated = headers.get(f"x-amz-checksum-{algorithm}", "")
        found = re.fullmatch(r"([A-Za-z0-9+/]+={1,2})(?:-(\d{1,5}))?", stated)
        if found and (found[2] or is_whole):
            yield algorithm, base64.b64decode(found[1]), int(found[2] or 0)
    # Under such a key, an ETag looks like an MD5 and isn't.
    is_opaque = "kms" in headers.get("x-amz-server-side-encryption", "")
    if not is_opaque and (found := MD5_ETAG.fullmatch(etag)):
        yield "md5", bytes.fromhex(found[1]), int(found[2] or 0)


@dataclass(eq=False)
class _Object(SourceFile):
    bucket: Bucket
    object_key: str
    etag: str
    _stated: list[Stated] | None = None
    _has_guessed: bool = False

    @classmethod
    def listed(cls, bucket: Bucket, item: Json) -> "_Object":
        key, size, etag = item["Key"], item["Size"], item.get("ETag", "")
        # An ETag that comes from the content finds it again under another key.
        place = "" if MD5_ETAG.fullmatch(etag) else f":{key}:{item.get('LastModified')}"
        identity = f"s3:{bucket.name}:{etag}:{size}{place}"
        return cls(f"s3://{bucket.name}/{key}", size, identity, None, bucket, key, etag)

    def _open(self, **options: object) -> Any:
        return self.bucket.open(self.object_key, IfMatch=self.etag or "*", **options)

    def read(self, start: int, end: int) -> Iterator[bytes]:
        wanted = self.range_header(start, end)
        with self._open(**{"Range": wanted} if wanted else WITH_CHECKSUMS) as (headers, stream):
            self.require_range(start, end, headers.get("content-range"))
            if not wanted:
                self._stated = list(_stated_checksums(headers, self.etag))
            # `read` would wait for a whole block, so a trickle could outlast any time limit.
            while block := stream.read1(BLOCK_BYTES):
                yield block

    def _part_size(self, number: int) -> int:
        """0 if the server won't say. SeaweedFS answers a HEAD with the whole, so this is a GET."""
        try:
            with self._open(PartNumber=number) as (headers, _):
                return int(headers.get("content-length", 0))
        except Transient:
            raise
        except Error:
            return 0

    def _parts(self, count: int) -> list[int]:
        """Most clients cut equal parts, so a first attempt asks only about the ends."""
        sizes = [self._part_size(1)] * (count - 1) + [self._part_size(count)]
        if (self._has_guessed or sum(sizes) != self.size) and 0 < sizes[0] < self.size:
            sizes = [self._part_size(number + 1) for number in range(count)]
        self._has_guessed = True
        return sizes

    def checksum(self) -> Checksum | None:
        if self._stated is None:
            with self._open(**WITH_CHECKSUMS) as (headers, _):
                self._stated = list(_stated_checksums(headers, self.etag))
        for algorithm, expected, count in self._stated:
            parts = self._parts(count) if count else []
            if not parts or sum(parts) == self.size:
                return Checksum(algorithm, expected, parts)
        return None


def _entries(bucket: Bucket, origin: Origin) -> Iterator[tuple[str, SourceFile | None]]:
    # The slash keeps out a sibling whose name starts the same.
    prefix, is_empty = f"{origin.path}/".lstrip("/"), True
    for item in bucket.objects(prefix):
        path, is_empty = item["Key"].removeprefix(prefix), False
        is_empty_version = path.isdecimal() and not item["Size"]
        if FOLDER_MARK.search(item["Key"]) or is_empty_version:
            yield FOLDER_MARK.sub("", path), None
        else:
            yield path, _Object.listed(bucket, item)
    first = next(bucket.objects(origin.path, MaxKeys=1), None) if is_empty else None
    if first and first["Key"] == origin.path:
        yield "", _Object.listed(bucket, first)


def list_files(origin: Origin, network: Network) -> Listing:
    with explaining(origin.url):
        endpoint = network.s3_endpoint or origin.endpoint
        bucket = connect(origin.root, endpoint, stall_seconds(network), network.pays_for_bucket)
        is_aws = bucket.endpoint.endswith(".amazonaws.com")
        endpoint = None if is_aws else re.sub(r"//.*@", "//", bucket.endpoint)
        origin = replace(origin, endpoint=endpoint)
        return Listing.of(origin, _entries(bucket, origin))
