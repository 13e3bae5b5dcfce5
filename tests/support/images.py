"""An image laid out as NVIDIA's are, from the wheel's binaries and this Debian's libraries."""

import gzip
import hashlib
import io
import json
import tarfile
from dataclasses import dataclass
from pathlib import Path

from support import CHECKOUT, run, write_tree
from triton_runtime.host import pytriton

SYSTEM, HOME = "usr/lib/x86_64-linux-gnu", "opt/tritonserver"
CUDA = "usr/local/cuda-13.1/targets/x86_64-linux/lib"
RESOURCE = "libnvinfer_builder_resource_sm90.so.10.15.1"
DEBIAN = ("ld-linux-x86-64.so.2", "libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0")
DEBIAN += ("librt.so.1", "libutil.so.1", "libstdc++.so.6", "libgcc_s.so.1", "libz.so.1")
DEBIAN += ("libresolv.so.2",)
UNNEEDED = "libselinux.so.1"


@dataclass
class Hard:
    target: str


def tar_of(files):
    """Values are bytes, a Path to link to, a Hard link, or None for a directory."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.mode = 0o755
            if isinstance(content, bytes):
                info.size = len(content)
            elif content is None:
                info.type = tarfile.DIRTYPE
            elif isinstance(content, Hard):
                info.type, info.linkname = tarfile.LNKTYPE, content.target
            else:
                info.type, info.linkname = tarfile.SYMTYPE, str(content)
            archive.addfile(info, io.BytesIO(content) if info.size else None)
    return buffer.getvalue()


def digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def write_layout(root, layers, architecture="amd64", tag="26.02-py3"):
    def blob(kind, content):
        write_tree(root, {f"blobs/{digest(content).replace(':', '/')}": content})
        media_type = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media_type, "digest": digest(content), "size": len(content)}

    tars = list(map(tar_of, layers))
    config = {
        "os": "linux",
        "architecture": architecture,
        "config": {"Env": ["LD_LIBRARY_PATH=/usr/local/cuda/compat/lib:/opt/hpcx/ucx/lib/"]},
        "rootfs": {"type": "layers", "diff_ids": list(map(digest, tars))},
    }
    manifest = {
        "schemaVersion": 2,
        "config": blob("config.v1+json", json.dumps(config).encode()),
        "layers": [blob("layer.v1.tar+gzip", gzip.compress(tar, 1, mtime=0)) for tar in tars],
    }
    entry = blob("manifest.v1+json", json.dumps(manifest).encode())
    entry["annotations"] = {"org.opencontainers.image.ref.name": tag}
    index = json.dumps({"schemaVersion": 2, "manifests": [entry]})
    return write_tree(root, {"index.json": index, "oci-layout": '{"imageLayoutVersion": "1.0.0"}'})


def compile_part(directory, name, part, *needed, number=0):
    flags = ("-shared", "-fPIC", f"-Wl,-soname,{name}") if part else ()
    flags += (f"-DPART={part}", f"-DNUMBER={number}", "-Wl,--no-as-needed", f"-L{directory}")
    source = CHECKOUT / "tests/support/backend.c"
    links = (f"-Wl,-rpath-link,{directory}", *(f"-l:{library}" for library in needed))
    run("cc", *flags, source, "-o", directory / name, *links)
    return (directory / name).read_bytes()


def debian_layer():
    return {
        **{f"{SYSTEM}/{n}": Path("/", SYSTEM, n).read_bytes() for n in (*DEBIAN, UNNEEDED)},
        "lib": Path("usr/lib"),
        "etc/ld.so.conf": b"include /etc/ld.so.conf.d/*.conf\n",
        "etc/ld.so.conf.d/000_cuda.conf": b"# CUDA\n/usr/local/cuda/targets/x86_64-linux/lib\n",
        "etc/alternatives/cuda": Path("/usr/local/cuda-13.1"),
        "usr/local/cuda": Path("/etc/alternatives/cuda"),
    }


def triton_layer(scratch, is_real):
    """With `is_real` off, the server is a few kilobytes that cannot serve."""
    python = f"{HOME}/backends/python"
    files = {f"{HOME}/TRITON_VERSION": b"2.66.0\n", f"{HOME}/LICENSE": b"terms"}
    if not is_real:
        names = (f"{HOME}/bin/tritonserver", f"{python}/libtriton_python.so")
        names += (f"{python}/triton_python_backend_stub",)
        return files | {name: compile_part(scratch, Path(name).name, 3) for name in names}
    root = pytriton.find_root()
    files[f"{HOME}/bin/tritonserver"] = (root / "bin/tritonserver").read_bytes()
    for path in (*root.glob("backends/python/*.*"), *root.glob("python_backend_stubs/3.12/*")):
        files[f"{python}/{path.name}"] = path.read_bytes()
    for path in (root.parents[1] / "nvidia_pytriton.libs").iterdir():
        homes = {"libtritonserver": f"{HOME}/lib", "libcudart": CUDA, "libpython3": None}
        if home := homes.get(path.name.partition("-")[0], SYSTEM):
            files[f"{home}/{path.name}"] = path.read_bytes()
    return files


def ngc_layers(scratch, is_real=False):
    stale, resource = (compile_part(scratch, RESOURCE, 3, number=number) for number in (666, 3))
    driver = compile_part(scratch, "libcuda.so.1", 3)
    nvinfer = compile_part(scratch, "libnvinfer.so.10", 2)
    backends = {
        f"{HOME}/backends/{name}/libtriton_{name}.so": compile_part(
            scratch, f"libtriton_{name}.so", 1, "libnvinfer.so.10", *more
        )
        for name, more in {"tensorrt": (), "onnxruntime": (), "pytorch": ["libcuda.so.1"]}.items()
    }
    cuda = {
        "usr/local/cuda-13.1/compat/lib/libcuda.so.1": driver,
        f"{CUDA}/stubs/libcuda.so": driver,
        # It would be found first, had the next layers not removed it.
        f"opt/hpcx/ucx/lib/{RESOURCE}": stale,
        f"{HOME}/backends/removed/libtriton_removed.so": stale,
        "opt/first-name": resource,
    }
    tensorrt = {
        "opt/hpcx/ucx/lib/.wh..wh..opq": b"",
        f"{HOME}/backends/.wh.removed": b"",
        "lib/x86_64-linux-gnu/libnvinfer.so.10.15.1": nvinfer,
        f"{SYSTEM}/libnvinfer.so.10": Path(f"/{SYSTEM}/libnvinfer.so.10.15.1"),
        f"{SYSTEM}/{RESOURCE}": Hard("opt/first-name"),
        f"{SYSTEM}/libnvinfer_builder_resource_win.so.10.15.1": stale,
        "usr/src/tensorrt/bin/trtexec": compile_part(scratch, "trtexec", 0, "libnvinfer.so.10"),
    }
    last = {f"{HOME}/backends/pytorch/libcuda.so.1": driver, "opt/.wh.first-name": b""}
    return [debian_layer(), cuda, tensorrt, triton_layer(scratch, is_real) | backends | last]
