"""`run --watch`: an edit is checked, then tried in a Triton of its own, and only then served."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from triton_runtime.base.errors import Error, describe
from triton_runtime.base.files import stamp
from triton_runtime.host.installation import Installation
from triton_runtime.repository.check.trial import ANSWERED, FAILED, Trial
from triton_runtime.repository.reader import read_repository
from triton_runtime.running.in_place import files_under
from triton_runtime.running.llms import fitted
from triton_runtime.running.sources import Gatherer, Offered, Source, merged
from triton_runtime.running.stage import Stage
from triton_runtime.serving.supervisor.server import ServerProcess
from triton_runtime.tryout.loading import LOADING, load_each

log = logging.getLogger(__name__)

# An editor or a copy may write several files, or one in several steps.
QUIET_SECONDS = 0.2


def _stamps(root: Path) -> dict[Path, str]:
    try:
        paths = (root, *files_under(root))
        return {path: stamp(path.stat()) if path.is_file() else "" for path in paths}
    except OSError:
        return {}


class Edits:
    def __init__(
        self,
        stage: Stage,
        gatherer: Gatherer,
        installation: Installation,
        seconds: float,
        sources: Sequence[Source],
    ) -> None:
        """It notes how the files are now, so make it before they are read."""
        self._stage, self._gatherer, self._installation = stage, gatherer, installation
        self._seconds = seconds
        self._seen = {source: _stamps(source.path) for source in sources if source.path}
        self.parts: dict[Source, dict[str, Offered]] = {}

    def _trials(self, directory: Path, names: Sequence[str]) -> list[Trial]:
        """Of these, and of the ensembles that they are part of."""
        judge = self._gatherer.judge
        whole = read_repository(directory, judge.target)
        if faults := [finding for model in whole.models.values() for finding in model.blockers]:
            raise Error("\n".join(map(str, dict.fromkeys(faults))))
        members = {name: {m.name for m in whole.with_steps([name])} for name in whole.models}
        touched = [name for name in members if not members[name].isdisjoint(names)]
        trying = load_each(whole, self._installation, judge.environment, self._seconds, touched)
        with closing(trying):
            return list(trying)

    def _faults(self, changed: Sequence[str]) -> list[Trial]:
        """Refusing a made-up request is no fault, unless the last good code took it."""
        failed = [one for one in self._trials(self._stage.trials, changed) if one.state != ANSWERED]
        loaded = (trial for trial in failed if not trial.detail.startswith(LOADING))
        refusing = [trial.model for trial in loaded if trial.state == FAILED]
        earlier = self._trials(self._stage.repository, refusing) if refusing else []
        answered = {trial.model for trial in earlier if trial.state == ANSWERED}
        return [trial for trial in failed if trial.model in answered or trial.model not in refusing]

    def _serve(
        self, server: ServerProcess, entries: Mapping[str, Offered], names: Sequence[str]
    ) -> None:
        for name in self._stage.entries.keys() - entries.keys():
            server.client.unload(name)
            log.info("%s is unloaded.", name)
        self._stage.publish(entries)
        for name in names:
            server.load(name, self._seconds)

    def _apply(self, source: Source, server: ServerProcess) -> None:
        stage, before = self._stage, self._stage.entries
        parts = self.parts | {source: self._gatherer.entries(source)}
        entries = fitted(merged(parts.values()), self._gatherer.judge.target.cards)
        changed = [name for name in entries if entries[name] != before.get(name)]
        stage.lay_out(stage.trials, entries)
        if faults := self._faults(changed):
            raise Error("\n".join(line for trial in faults for line in trial.lines()))
        try:
            self._serve(server, entries, changed)
        except Error:
            stage.publish(before)  # Triton keeps what it had, and a restart must find that too.
            raise
        self.parts = parts
        for name in changed:
            log.info("%s is %s.", name, "reloaded" if name in before else "loaded")

    def look(self, server: ServerProcess) -> None:
        for source, seen in self._seen.items():
            assert source.path
            if (now := _stamps(source.path)) == seen:
                continue
            time.sleep(QUIET_SECONDS)
            if _stamps(source.path) != now:
                continue
            self._seen[source] = now
            try:
                self._apply(source, server)
            except (Error, OSError) as error:
                log.error("%s", "\n".join(describe(error)))
                log.warning("that edit is not served. The last good one still answers.")
