"""The r2 source, against SeaweedFS."""

import base64
import hashlib
import os
import re
import zlib

import pytest

from support.commands import contents
from support.remotes import Reply
from support.samples import (
    LFS_POINTER,
    as_bytes,
    ensemble,
    ensemble_config,
    model,
    noise,
    onnx_files,
    under,
)
from triton_dev.s3_server import ACCESS_KEY, SECRET_KEY
from triton_runtime.models.sources.s3_client import Bucket

MIB = 2**20


@pytest.mark.parametrize("spelling", ["{}", "{}/", "/{}/"])
def test_a_prefix_with_any_slashes_gets_its_model_and_not_a_sibling(user, bucket, spelling):
    bucket.put(under("m", model(2)) | under("m2", model(3)) | {"m.txt": "", "m-old/1/x": "x"})
    user.resolve(R2_MODELS_PREFIX=spelling.format(bucket.prefix))
    assert user.published() == as_bytes(under("m", model(2)))
    provenance = user.provenance()
    assert (provenance["source"], provenance["source_identity"]) == ("r2", f"{bucket.url}/m")
    assert re.fullmatch("[0-9a-f]{64}", provenance["remote_manifest_sha"])
    stored = user.state / ".published/m" / provenance["local_manifest_sha"]
    assert (user.repository / "m").resolve() == stored
    assert not (user.repository / "m").readlink().is_absolute()


def test_a_listing_of_several_pages_with_odd_names(user, bucket):
    files = model(2) | {f"1/data/{number}": str(number) for number in range(1050)}
    files |= {"1/a b+c%20&é#?.txt": "odd", "1/__init__.py": ""}
    bucket.put(under("m", files))
    user.add("m", f"{bucket.url}/m/")
    assert contents(user.repository / "m") == as_bytes(files)


def test_folder_markers_become_directories(user, bucket):
    markers = {"m/": "", "m/1/": "", "m/1/empty/": "", "m/1/hadoop_$folder$": ""}
    bucket.put(markers)
    bucket.put(under("m", model(2)))
    user.resolve()
    assert user.published() == as_bytes(under("m", model(2)))
    assert (user.repository / "m/1/empty").is_dir()
    assert (user.repository / "m/1/hadoop").is_dir()


def test_an_ensemble_brings_nested_steps_and_gets_its_version(user, bucket):
    files = ensemble(a=2, b=3) | under("unused", model(5))
    files |= {
        "inner/config.pbtxt": files["m/config.pbtxt"],
        "m/config.pbtxt": ensemble_config("inner", "a"),
    }
    bucket.put(files)
    user.resolve()
    assert sorted(os.listdir(user.repository)) == ["a", "b", "inner", "m"]  # noqa: PTH208
    assert (user.repository / "m/1").is_dir()
    assert (user.repository / "inner/1").is_dir()
    before = user.provenance()["local_manifest_sha"]
    bucket.put(under("b", model(7)))
    user.resolve()
    assert "x * 7" in user.read("b/1/model.py")
    assert before != user.provenance()["local_manifest_sha"] == user.models()["m"]["sha256"]


def test_an_ensemble_without_a_step_publishes_nothing(user, bucket):
    bucket.put(ensemble(a=2) | {"m/config.pbtxt": ensemble_config("a", "lost")})
    assert f"r2: {bucket.url}/m/config.pbtxt:4" in user.resolve(status=1).stderr
    assert user.published() == {}


def test_a_new_revision_downloads_only_what_changed(user, bucket, proxy):
    same = noise(MIB)
    bucket.put(under("m", model(2, same=same, changed="old", dropped="x")))
    user.resolve()
    proxy.requests.clear()
    files = model(2, same=same, changed="new", twin=same)
    bucket.put(under("m", files))
    bucket.delete("m/1/dropped.bin")
    user.resolve()
    assert contents(user.repository / "m") == as_bytes(files)
    fetched = [request.path for request in proxy.requests if "list-type" not in request.path]
    assert [path.rpartition("/")[2] for path in fetched] == ["changed.bin"]
    assert (user.repository / "m/1/twin.bin").samefile(user.repository / "m/1/same.bin")


def test_a_plain_onnx_object_brings_its_data_and_nothing_else(user, bucket, tmp_path):
    bucket.put(onnx_files(tmp_path / "x", name="net.onnx", external=True) | {"net.onnx.old": "x"})
    user.add("m", f"{bucket.url}/net.onnx")
    assert set(user.published()) == {"m/config.pbtxt", "m/1/model.onnx", "m/1/net.onnx_data"}


def flipping(name):
    def fault(request, answer):
        reply = answer(request)
        if request.is_for(name) and request.start == 0:
            reply.body = bytes([reply.body[0] ^ 1]) + reply.body[1:]
        return reply

    return fault


@pytest.mark.parametrize("sizes", [[20], [5, 5, 1], [6, 5, 7, 2], [9]], ids=str)
def test_an_upload_in_any_parts_is_checked_against_its_etag(user, bucket, proxy, sizes):
    parts = [noise(size * MIB, seed) for seed, size in enumerate(sizes)]
    bucket.put(under("m", model(2)))
    if sizes == [20]:
        bucket.put({"m/1/w.bin": parts[0]})
    else:
        bucket.put_parts("m/1/w.bin", parts)
    proxy.fault = flipping("w.bin")
    refusal = user.resolve(status=1, TRITON_RESOLVE_NETWORK_RETRIES=1).stderr
    assert "w.bin does not match its checksum" in refusal
    proxy.fault = None
    user.resolve()
    assert (user.repository / "m/1/w.bin").read_bytes() == b"".join(parts)


@pytest.mark.parametrize(
    ("algorithm", "digest"),
    [
        ("crc32", zlib.crc32(b"weights").to_bytes(4)),
        ("sha256", hashlib.sha256(b"weights").digest()),
    ],
    ids=["crc32", "sha256"],
)
def test_an_encrypted_object_is_checked_by_its_checksum_header(
    user, bucket, proxy, algorithm, digest
):
    """SeaweedFS has neither, so the proxy adds AWS's headers and spoils the ETag."""
    bucket.put(under("m", model(2, w="ciphers")))

    def as_aws(body):
        def fault(request, answer):
            reply = answer(request)
            if request.is_for("w.bin"):
                reply.body = body
                reply.headers["x-amz-server-side-encryption"] = "aws:kms"
                reply.headers[f"x-amz-checksum-{algorithm}"] = base64.b64encode(digest).decode()
            return reply

        return fault

    proxy.fault = as_aws(b"ciphers")
    assert "does not match its checksum" in user.resolve(status=1).stderr
    proxy.fault = as_aws(b"weights")
    user.resolve()
    assert user.read("m/1/w.bin") == "weights"


@pytest.mark.parametrize(
    "key", ["../../escaped", "1/../../x", "/etc/x", "1/a&#10;b", "1/" + "n" * 300]
)
def test_a_key_that_leaves_the_directory_is_refused(user, bucket, proxy, key):
    """SeaweedFS cleans such keys, and AWS doesn't, so the proxy puts one in the listing."""
    bucket.put(under("m", model(2, w="x")))

    def fault(request, answer):
        reply = answer(request)
        reply.body = re.sub(rb"1(/|%2F)w\.bin", key.encode(), reply.body)
        return reply

    proxy.fault = fault
    assert f"r2: {bucket.url}/m has " in user.resolve(status=1).stderr
    assert user.published() == {}
    assert all("list-type" in request.path for request in proxy.requests)


def test_an_lfs_pointer_anywhere_is_refused(user, bucket):
    bucket.put(under("m", model(2, w=LFS_POINTER)))
    assert f"{bucket.url}/m/1/w.bin is a Git LFS pointer" in user.resolve(status=1).stderr
    assert user.published() == {}


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (
            {"AWS_SECRET_ACCESS_KEY": "wrong-secret"},
            "SignatureDoesNotMatch. Check AWS_ACCESS_KEY_ID",
        ),
        ({"AWS_ACCESS_KEY_ID": "wrong-secret"}, "InvalidAccessKeyId. Check AWS_ACCESS_KEY_ID"),
        ({"AWS_ACCESS_KEY_ID": "wrong-secret\nline"}, "Check AWS_ACCESS_KEY_ID"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "AccessDenied. Check AWS_"),
        ({"AWS_PROFILE": "absent"}, "(ProfileNotFound)"),
        ({"R2_BUCKET": "other"}, "the bucket of s3://other/"),
        ({"R2_MODELS_PREFIX": "other"}, "there is nothing at s3://bucket/other/m"),
        ({"R2_ENDPOINT_URL": "http://me:wrong-secret@127.0.0.1:1"}, "URL with no password"),
    ],
)
def test_wrong_settings_are_named_and_no_key_is(user, bucket, variables, message):
    bucket.put(under("m", model(2)))
    said = user.resolve(status=1, TRITON_VERBOSITY=2, **variables).stderr
    assert message in said
    written = b"".join(contents(user.root).values()).decode()
    assert not re.search(f"wrong-secret|{ACCESS_KEY}|{SECRET_KEY}", said + written)
    assert user.published() == {}


def test_logs_stay_after_a_failure_or_on_request_and_hold_no_key(user, bucket):
    log = user.state / ".staging/m/download.log"
    user.resolve(status=1, TRITON_VERBOSITY=0)
    assert "there is nothing at" in log.read_text()
    bucket.put(under("m", model(2)))
    user.resolve(TRITON_KEEP_LOGS=1, AWS_SECRET_ACCESS_KEY=f"{SECRET_KEY}\n")
    assert "1/model.py" in log.read_text()
    assert not re.search(
        f"{ACCESS_KEY}|{SECRET_KEY}".encode(), b"".join(contents(user.root).values())
    )
    assert (user.state / ".staging").stat().st_mode & 0o777 == 0o700
    user.resolve()
    assert list((user.state / ".staging").iterdir()) == []


def test_objects_are_read_from_the_region_that_the_listing_was_sent_to(user, bucket, proxy):
    bucket.put(under("m", model(2)))

    def fault(request, answer):
        if "/eu-west-3/s3/" in request.headers["authorization"]:
            return answer(request)
        body = b"<Error><Code>PermanentRedirect</Code></Error>"
        return Reply(301, body, {"x-amz-bucket-region": "eu-west-3"})

    proxy.fault = fault
    user.resolve()
    assert user.published() == as_bytes(under("m", model(2)))


def test_a_requester_pays_bucket_is_read_only_on_request(user, bucket, proxy):
    bucket.put(under("m", model(2)))
    denied = Reply(403, b"<Error><Code>AccessDenied</Code></Error>")
    proxy.fault = lambda request, answer: (
        answer(request) if request.headers.get("x-amz-request-payer") == "requester" else denied
    )
    assert "TRITON_S3_REQUESTER_PAYS=1" in user.add("m", f"{bucket.url}/m", status=1).stderr
    user.add("m", f"{bucket.url}/m", TRITON_S3_REQUESTER_PAYS=1)
    assert contents(user.repository / "m") == as_bytes(model(2))


@pytest.mark.parametrize(
    ("host", "region"), [("a.eu.r2.cloudflarestorage.com", "auto"), ("s3.example", "eu-west-1")]
)
def test_r2_gets_its_own_region_whatever_the_profile_says(monkeypatch, host, region):
    """Nothing is sent."""
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    assert Bucket("b", f"https://{host}", 1, pays=False)._client.meta.region_name == region
