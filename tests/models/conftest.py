import itertools
from concurrent.futures import ThreadPoolExecutor

import botocore.session
import pytest

from support.remotes import forwarding_to, listening
from support.samples import as_bytes
from triton_dev import s3_server

BUCKET = "bucket"
PREFIXES = (f"test-{number}" for number in itertools.count())


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """The variables for a real S3 server, and a client of it."""
    with s3_server.running(tmp_path_factory.mktemp("s3")) as variables:
        client = botocore.session.get_session().create_client(
            "s3",
            endpoint_url=variables["R2_ENDPOINT_URL"],
            aws_access_key_id=s3_server.ACCESS_KEY,
            aws_secret_access_key=s3_server.SECRET_KEY,
        )
        client.create_bucket(Bucket=BUCKET)
        yield variables, client


class Folder:
    """A prefix of one test's own."""

    def __init__(self, client):
        self.client, self.prefix = client, next(PREFIXES)
        self.url = f"s3://{BUCKET}/{self.prefix}"

    def _place(self, key):
        return {"Bucket": BUCKET, "Key": f"{self.prefix}/{key}"}

    def put(self, files):
        def put_one(item):
            self.client.put_object(**self._place(item[0]), Body=item[1])

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(put_one, as_bytes(files).items()))

    def put_parts(self, key, parts):
        place = self._place(key)
        place["UploadId"] = self.client.create_multipart_upload(**place)["UploadId"]
        sent = [
            {
                "PartNumber": n,
                "ETag": self.client.upload_part(**place, PartNumber=n, Body=part)["ETag"],
            }
            for n, part in enumerate(parts, 1)
        ]
        self.client.complete_multipart_upload(**place, MultipartUpload={"Parts": sent})

    def delete(self, key):
        self.client.delete_object(**self._place(key))


@pytest.fixture
def bucket(s3, user):
    """A folder that the user's `r2` source is set to."""
    variables, client = s3
    folder = Folder(client)
    user.variables |= variables | {"R2_BUCKET": BUCKET, "R2_MODELS_PREFIX": folder.prefix}
    return folder


@pytest.fixture
def proxy(bucket, user):
    """It stands between the user and the bucket."""
    with listening(forwarding_to(user.variables["R2_ENDPOINT_URL"])) as server:
        user.variables["R2_ENDPOINT_URL"] = server.url
        yield server
