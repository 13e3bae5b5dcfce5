"""Running the commands many times, each in a process of its own but without the imports' cost."""

import json
import multiprocessing
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from support import user_environment

PROCESSES = multiprocessing.get_context("forkserver")
# huggingface_hub is left out, because it reads the environment when it is imported.
PROCESSES.set_forkserver_preload(
    [
        "triton_runtime.cli.group",
        "triton_runtime.repository.onnx.checker",
        "triton_runtime.models.store.history",
        "triton_runtime.models.store.report",
        "triton_runtime.models.store.verify",
        "triton_runtime.models.resolve",
        "triton_runtime.models.sources.s3",
        "triton_runtime.models.store.collect",
    ]
)


def _become(arguments, environment, output, prepare):
    from triton_runtime.cli.group import main

    os.environ.clear()
    os.environ.update(environment)
    for stream, name in ((sys.stdout, "out"), (sys.stderr, "err")):
        os.dup2(os.open(output / name, os.O_WRONLY | os.O_CREAT), stream.fileno())
    if prepare:
        prepare()
    main(arguments)


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str


class Running:
    def __init__(self, arguments, environment, prepare):
        self._output = tempfile.TemporaryDirectory()
        given = (list(map(str, arguments)), environment, Path(self._output.name), prepare)
        self.process = PROCESSES.Process(target=_become, args=given, daemon=True)
        self.process.start()

    def finish(self, status=0):
        """`status` None accepts any."""
        self.process.join(300)
        with self._output as name:
            texts = (Path(name, stream).read_text() for stream in ("out", "err"))
            result = Result(self.process.exitcode, *texts)
        assert status in (None, result.status), result
        assert "unexpected" not in result.stderr, result
        return result


class User:
    """Someone with an empty home, a repository and a state directory, all under `root`."""

    def __init__(self, root, **variables):
        self.root, self.repository, self.state = root, root / "models", root / "state"
        self.variables = {
            "FLOX_ENV": root / "env",
            "TRITON_MODEL_REPOSITORY": self.repository,
            "TRITON_MODEL_STATE_DIR": self.state,
            "TRITON_RESOLVE_RETRY_SLEEP": 0,
            **variables,
        }

    def environment(self, **variables):
        return user_environment(self.root, **self.variables | variables)

    def start(self, *arguments, prepare=None, **variables):
        return Running(arguments, self.environment(**variables), prepare)

    def run(self, *arguments, status=0, **options):
        return self.start(*arguments, **options).finish(status)

    def add(self, name, source, **options):
        return self.run("models", "add", name, source, **options)

    def resolve(self, name="m", **options):
        return self.run("resolve-model", TRITON_MODEL=name, **options)

    def verify(self, **options):
        return self.run("models", "verify", **options)

    def models(self, **options):
        """Return the current repository's models, by name."""
        found = json.loads(self.run("models", "list", "--json", **options).stdout)
        own = (model for model in found["models"] if model["repository"] == found["repository"])
        return {model["name"]: model for model in own}

    def provenance(self):
        newest = max(self.state.glob("*.provenance.json"), key=lambda p: p.stat().st_mtime_ns)
        return json.loads(newest.read_text())

    def read(self, path):
        return (self.repository / path).read_text()

    def published(self):
        return contents(self.repository)


def contents(root):
    """Every file's bytes by relative path, through links. A dangling link fails it."""
    return {
        os.path.relpath(Path(directory, name), root): Path(directory, name).read_bytes()
        for directory, _, names in os.walk(root, followlinks=True)
        for name in names
    }
