"""Faults to set up in a command's process, as `prepare`."""

import ctypes
import errno
import hashlib
import sys
from dataclasses import replace

from support.samples import noise

WEIGHTS = noise(2**20)
WEIGHTS_HASH = hashlib.sha256(WEIGHTS).hexdigest()


def forbid_weights():
    def hook(event, arguments):
        if event == "open" and any(sign in str(arguments[0]) for sign in ("w.bin", WEIGHTS_HASH)):
            raise SystemExit("read the weights")

    sys.addaudithook(hook)


def lose_onnx():
    for name in [name for name in sys.modules if "onnx" in name]:
        package, _, attribute = name.rpartition(".")
        vars(sys.modules.get(package, sys)).pop(attribute, None)
        del sys.modules[name]
    sys.modules["onnx"] = None


def without_exchange():
    """As on NFS."""
    real = ctypes.CDLL

    class Libc(real):
        def renameat2(self, *_):
            ctypes.set_errno(errno.EINVAL)
            return -1

    ctypes.CDLL = Libc


def with_a_better_config():
    """As a later release would have."""
    from triton_runtime.models import recipes
    from triton_runtime.models.recipes import vllm

    vllm.CONFIG += b"# better\n"
    recipes.RECIPES = [replace(vllm.RECIPE, id=replace(vllm.RECIPE.id, version=2))]
