"""Starting and ending the engine's process, and the lines of JSON that pass to and from it."""

import importlib.util
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]

HERE = Path(__file__).parent
EXIT_SECONDS = 8
EXECUTOR = "distributed_executor_backend"
PATH_KEYS = ("model", "tokenizer")
DEFAULTS = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "PYTHONUTF8": "1",
}


class EngineError(Exception):
    """The engine cannot start."""


def _read_object(file: Path) -> Json:
    try:
        value = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise EngineError(f"{file} cannot be read: {error}") from None
    if not isinstance(value, dict):
        raise EngineError(f"{file} must hold a JSON object.")
    return value


def _beside(directory: Path, name: object) -> object:
    """A path that exists beside model.json, or else the name as it is, for the Hub."""
    path = directory / str(name)
    if not path.exists() and str(name).startswith((".", "/")):
        raise EngineError(f"{path} is missing. Correct its path in {directory}.")
    # Resolved, so that a newly published copy cannot mix its files into this one's.
    return str(path.resolve()) if path.exists() else name


def _interpreter(environment: dict[str, str]) -> str:
    if chosen := environment.get("TRITON_VLLM_PYTHON"):
        if found := shutil.which(chosen, path=environment.get("PATH")):
            return found
        raise EngineError(f"TRITON_VLLM_PYTHON is {chosen!r}. Use a Python that has vLLM.")
    packaged = HERE / "child-python-path.txt"
    if not packaged.exists():
        raise EngineError(
            "vLLM is missing. Install triton-vllm-backend, or set TRITON_VLLM_PYTHON."
        )
    venv = Path(packaged.read_text().strip()).parents[2]
    for name in ("PYTHONHOME", "PYTHONPATH"):
        environment.pop(name, None)
    # The host's compilers have no headers for this Python, and a toolkit's nvcc would call them.
    environment |= {"CC": f"{venv}/bin/cc", "CXX": f"{venv}/bin/c++", "CUDA_HOME": str(venv)}
    return f"{venv}/bin/python3"


def _image_code() -> Path:
    """Return the path of the one file of ours that the engine's Python runs beside its own."""
    if (library := importlib.util.find_spec("triton_backend")) and library.origin:
        return Path(library.origin).with_name("images.py")
    # Flox in a checkout takes this backend from the checkout, with none of its packages.
    return Path(__file__).resolve().parents[2] / "python/triton_backend/images.py"


def _environment(device: int | None) -> dict[str, str]:
    """The server's, without what the stub's launcher added."""
    variables = DEFAULTS | dict(os.environ)
    for name in ("PATH", "LD_LIBRARY_PATH"):
        kept = (part for part in variables.get(name, "").split(":") if "/stub-env/" not in part)
        variables[name] = ":".join(kept)
    # Without this, the kernel compiler runs ldconfig to find the driver.
    directories = filter(None, variables["LD_LIBRARY_PATH"].split(":"))
    if found := next((one for one in directories if Path(one, "libcuda.so").exists()), None):
        variables.setdefault("TRITON_LIBCUDA_PATH", found)
    if device is not None:
        visible = variables.get("CUDA_VISIBLE_DEVICES")
        variables["CUDA_VISIBLE_DEVICES"] = visible.split(",")[device] if visible else str(device)
    return variables


@dataclass(frozen=True)
class EngineSpec:
    arguments: Json
    adapters: Json
    """The path of each LoRA adapter, by name."""
    device: int | None

    @classmethod
    def read(cls, version_directory: str, device: int | None) -> "EngineSpec":
        directory = Path(version_directory)
        arguments = _read_object(directory / "model.json")
        if not arguments.get("model"):
            raise EngineError(f'{directory}/model.json has no "model". Add a path or a Hub id.')
        arguments |= {k: _beside(directory, arguments[k]) for k in PATH_KEYS if arguments.get(k)}
        sizes = (arguments.get(f"{kind}_parallel_size", 1) for kind in ("tensor", "pipeline"))
        if device is not None and any(size != 1 for size in sizes):
            raise EngineError("a KIND_GPU instance has one GPU. Use KIND_MODEL for parallel sizes.")
        # Ray is only for a cluster that is running. One that it starts for itself never answers.
        if arguments.get(EXECUTOR) == "ray" and not os.environ.get("RAY_ADDRESS"):
            del arguments[EXECUTOR]
        arguments["enable_lora"] = str(arguments.get("enable_lora")).lower() == "true"
        named = _read_object(directory / "multi_lora.json") if arguments["enable_lora"] else {}
        return cls(arguments, {k: _beside(directory, path) for k, path in named.items()}, device)

    @property
    def hides_statistics(self) -> bool:
        return bool(self.arguments.get("disable_log_stats"))


class Child:
    def __init__(self, spec: EngineSpec) -> None:
        """Returns when the engine has loaded its model."""
        environment = _environment(spec.device)
        python = _interpreter(environment)
        self._scratch = environment["VLLM_RPC_BASE_PATH"] = tempfile.mkdtemp(prefix="vllm-")
        self._socket, theirs = socket.socketpair()
        self._sending = threading.Lock()
        with theirs:
            # A group of its own, so that its workers can be killed with it.
            self._process = subprocess.Popen(
                [python, HERE / "vllm_engine.py", str(theirs.fileno()), _image_code()],
                env=environment,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.messages = self._receive()
        self.send({"arguments": spec.arguments, "adapters": spec.adapters})
        reply = next(self.messages, {"error": "it ended. Its output is above"})
        if "error" in reply:
            self.close()
            raise EngineError(f"vLLM did not start: {reply['error']}")

    def _receive(self) -> Iterator[Json]:
        with suppress(OSError, ValueError), self._socket.makefile("rb") as lines:
            yield from map(json.loads, lines)

    def send(self, message: Json) -> None:
        """If the engine has died, `messages` ends and so tells of it."""
        with self._sending, suppress(OSError):
            self._socket.sendall(json.dumps(message).encode() + b"\n")

    def has_ended(self) -> bool:
        """It is not reaped, so that its group's id stays ours until `close`."""
        with suppress(ChildProcessError):
            flags = os.WEXITED | os.WNOHANG | os.WNOWAIT
            return os.waitid(os.P_PID, self._process.pid, flags) is not None
        return True

    def hang_up(self) -> None:
        """The engine exits on this, and `messages` ends."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()
        deadline = time.monotonic() + EXIT_SECONDS
        while not self.has_ended() and time.monotonic() < deadline:
            time.sleep(0.05)
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._socket.close()
        shutil.rmtree(self._scratch, ignore_errors=True)
