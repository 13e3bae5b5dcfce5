"""Drawing ensembles with Graphviz: steps as boxes, tensors as edges, and faults in red."""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from triton_runtime.base.files import replacing
from triton_runtime.base.process import Command
from triton_runtime.repository.backends import label
from triton_runtime.repository.model import Model
from triton_runtime.repository.reader import Repository
from triton_runtime.repository.rules.ensemble_flow import readers_of
from triton_runtime.repository.rules.ensemble_steps import End, ends_of

log = logging.getLogger(__name__)


def _style(*lines: str, faulty: bool) -> str:
    """Attributes whose label shows the lines as they are."""
    escapes = {"\\": "\\\\", '"': '\\"', "&": "&amp;"}
    text = "\\n".join(
        "".join(escapes.get(c, c if c.isprintable() else "?") for c in line[:200]) for line in lines
    )
    return f'label="{text}"' + (" color=red fontcolor=red" if faulty else "")


def _forms(ends: list[End], writer: int | None, reader: int | None) -> list[str]:
    """The type and shape at each end of one edge, or once if they agree."""
    written = [e for e in ends if e.step == writer and ("output_map" in e.at or not e.at[2:])]
    read = [end for end in ends if end.step == reader and ("input_map" in end.at or not end.at[2:])]
    forms = list(dict.fromkeys(end.form for end in written[:1] + read[:1]))
    return [" \u2192 ".join(forms)] if forms else []


def _ensemble(prefix: str, model: Model, models: Mapping[str, Model]) -> Iterator[str]:
    faulty = {subject for finding in model.errors for subject in finding.subjects}
    steps, ends = model.steps, ends_of(model, models)
    # Each tensor's sources and sinks, as a node and the position of its step.
    sources: dict[str, list[tuple[str, int | None]]] = defaultdict(list)
    sinks: dict[str, list[tuple[str, int | None]]] = defaultdict(list)

    yield f"  subgraph cluster_{prefix} {{"
    yield f"    graph [{_style(model.name, faulty=bool(model.errors))}]"
    for side, nodes in (("input", sources), ("output", sinks)):
        for index, tensor in enumerate(getattr(model.config, side)):
            nodes[tensor.name].append((node := f"{prefix}_{side}{index}", None))
            yield f"    {node} [shape=oval {_style(tensor.name, faulty=tensor.name in faulty)}]"
    for index, step in enumerate(steps):
        owner = models.get(step.model_name)
        is_faulty = index in faulty or bool(owner and owner.errors)
        kind = label(owner) if owner else "missing"
        yield f"    {prefix}_step{index} [{_style(step.model_name, kind, faulty=is_faulty)}]"
        for name in step.output_map.values():
            sources[name].append((f"{prefix}_step{index}", index))
    for name, readers in readers_of(steps).items():
        sinks[name] += [(f"{prefix}_step{index}", index) for index in readers]

    for number, name in enumerate(sorted({*sources, *sinks})):
        loose = [(f"{prefix}_loose{number}", -1)]
        if not (sources[name] and sinks[name]):
            yield f"    {loose[0][0]} [shape=plain {_style('?', faulty=True)}]"
        for tail, writer in sources[name] or loose:
            for head, reader in sinks[name] or loose:
                forms = _forms(ends.get(name, []), writer, reader)
                yield f"    {tail} -> {head} [{_style(name, *forms, faulty=name in faulty)}]"
    yield "  }"


def _source(ensembles: list[Model], models: Mapping[str, Model]) -> str:
    lines = ["digraph ensembles {"]
    lines += [f'  {kind} [fontname="sans-serif" fontsize=11]' for kind in ("graph", "node", "edge")]
    lines.append("  node [shape=box style=rounded]")
    for number, model in enumerate(ensembles):
        lines += _ensemble(f"e{number}", model, models)
    return "\n".join([*lines, "}\n"])


def draw(repository: Repository, file: Path, dot: str | None) -> None:
    """Write an SVG with the program `dot`, or without one the text that it would read."""
    ensembles = [model for model in repository.models.values() if model.steps]
    if not ensembles:
        log.warning("%s has no readable ensemble, so %s is not written.", repository.path, file)
        return
    source = _source(ensembles, repository.models).encode()
    with replacing(file) as draft:
        if dot is None:
            draft.write_bytes(source)
            return
        with tempfile.TemporaryFile() as text, draft.open("wb") as picture:
            text.write(source)
            text.seek(0)
            Command([dot, "-Tsvg"]).output(stdin=text, stdout=picture)
