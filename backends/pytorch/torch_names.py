"""Which argument each input is, and which part of the result each output."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch.utils import _pytree as pytree
from torch_files import Program

from triton_backend.config import Config, ConfigError, supplied_by_triton

Call = tuple[Sequence[Any], Mapping[str, Any]]
Binder = Callable[[dict[str, Any]], Call]


def _index(name: str) -> int | None:
    """Of NAME__INDEX."""
    digits = name.partition("__")[2]
    return int(digits) if digits.isascii() and digits.isdecimal() else None


def _positions(declared: Sequence[str], others: Sequence[str] = ()) -> dict[str, int]:
    """By their indexes if all of the declared have one, and otherwise in the config's order."""
    is_indexed = None not in map(_index, declared)
    return {
        name: index if (index := _index(name)) is not None and is_indexed else position
        for position, name in enumerate([*declared, *others])
    }


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """By names such as RESULT[key][0]. A list of strings is one tensor."""
    is_text = isinstance(value, list) and all(isinstance(item, str) for item in value)
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, f"{path}[{key}]")
    elif isinstance(value, tuple | list) and not is_text:
        for index, item in enumerate(value):
            yield from _leaves(item, f"{path}[{index}]")
    else:
        yield path, value


def _paths(structure: Any) -> dict[str, int]:
    arguments, keywords = pytree.tree_unflatten(range(structure.num_leaves), structure)
    return dict([*_leaves(arguments, "ARGS"), *_leaves(keywords, "KWARGS")])


def _require_whole(positions: Mapping[str, int], program: Program) -> None:
    names = [argument.name for argument in program.arguments]
    needed = {index for index, argument in enumerate(program.arguments) if argument.is_required}
    given = set(positions.values())
    is_over = max(given, default=-1) >= len(names) and not program.takes_more
    if is_over or len(given) < len(positions) or not needed <= given:
        raise ConfigError(
            f"the config has the inputs {', '.join(positions) or '(none)'}, and the model takes "
            f"{', '.join(names) or 'none'}. Declare one for each, by that name or as NAME__INDEX."
        )


def input_binder(config: Config, program: Program) -> Binder:
    if not (config["input"] and config["output"]):
        raise ConfigError("a PyTorch model's config must declare its inputs and outputs.")
    if [argument.is_dict for argument in program.arguments] == [True]:
        return lambda inputs: ([inputs], {})
    declared, others = [one["name"] for one in config["input"]], list(supplied_by_triton(config))
    names = [argument.name for argument in program.arguments]
    known = {name: index for index, name in enumerate(names)}
    known |= _paths(program.structure) if program.structure else {}
    if known.keys() >= set(declared):
        positions = {name: known.get(name, _index(name) or 0) for name in (*declared, *others)}
    else:
        positions = _positions(declared, others)
    _require_whole(positions, program)

    def bind(inputs: dict[str, Any]) -> Call:
        values = {positions[name]: value for name, value in inputs.items()}
        # After an optional input that the request left out, the rest go by keyword.
        count = next(index for index in range(len(values) + 1) if index not in values)
        leading = [values.pop(index) for index in range(count)]
        if program.structure:
            call: Call = pytree.tree_unflatten(leading, program.structure)
            return call
        return leading, {names[index]: value for index, value in values.items()}

    return bind


def pick_outputs(result: Any, declared: Sequence[str], wanted: Sequence[str]) -> dict[str, Any]:
    leaves = dict(_leaves(result, "RESULT"))
    in_order, positions = list(leaves), _positions(declared)

    def pick(name: str) -> Any:
        paths = [name, f"RESULT[{name}]", f"RESULT[{name.partition('__')[0]}]"]
        # The order of a dictionary is nothing that its author meant, unless an index says so.
        is_by_position = _index(name) is not None or not isinstance(result, Mapping)
        if is_by_position and not name.startswith("RESULT["):
            paths += in_order[positions[name] :][:1]
        if (path := next(filter(leaves.__contains__, paths), None)) is None:
            raise ValueError(
                f"the model gave {', '.join(leaves)}, and none is the output {name!r}."
            )
        return leaves[path]

    return {name: pick(name) for name in wanted}
