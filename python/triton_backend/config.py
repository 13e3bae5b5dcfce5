"""Reading the config that Triton hands to a backend."""

from collections.abc import Mapping
from typing import Any, TypeVar

Config = Mapping[str, Any]
Choice = TypeVar("Choice")
BOOLEANS = {"1": True, "true": True, "on": True, "0": False, "false": False, "off": False}
MAX_THREADS = 1024
CONTROL_TYPES = {
    "int32_false_true": "TYPE_INT32",
    "fp32_false_true": "TYPE_FP32",
    "bool_false_true": "TYPE_BOOL",
}


class ConfigError(Exception):
    """The config and the model cannot be served together."""


def whole_number(name: str, text: str) -> int:
    if not (text.strip().isascii() and text.strip().isdecimal() and len(text) < 20):
        raise ConfigError(f"{name} is {text!r}. Use a whole number.")
    return int(text)


class Parameters(dict[str, str]):
    """Reading one removes it, so that those with no effect remain."""

    @classmethod
    def of(cls, config: Config) -> "Parameters":
        return cls({n: found["string_value"].strip() for n, found in config["parameters"].items()})

    def choice(self, name: str, choices: Mapping[str, Choice], default: str) -> Choice:
        text = self.pop(name, default)
        if text.lower() not in choices:
            raise ConfigError(
                f"the parameter {name} is {text!r}. Use one of: {', '.join(choices)}."
            )
        return choices[text.lower()]

    def is_on(self, name: str, default: bool = False) -> bool:
        return self.choice(name, BOOLEANS, str(default))

    def threads(self, name: str, default: str = "0") -> int:
        """0 is automatic, as a negative number is in NVIDIA's backends."""
        text = self.pop(name, default)
        count = whole_number(f"the parameter {name}", text.removeprefix("-"))
        if text.startswith("-"):
            return 0
        if count > MAX_THREADS:
            raise ConfigError(f"{name} is over {MAX_THREADS}. Use 0 for automatic.")
        return count


def states(config: Config) -> list[Config]:
    return list(config.get("sequence_batching", {}).get("state", []))


def controls(config: Config) -> list[Config]:
    return list(config.get("sequence_batching", {}).get("control_input", []))


def tensors_of(config: Config, side: str) -> list[Config]:
    """The config's inputs or outputs, with those that carry a sequence's state."""
    return [*config[side], *({**state, "name": state[f"{side}_name"]} for state in states(config))]


def supplied_by_triton(config: Config) -> dict[str, str]:
    """The type of each input that comes from no client."""
    found = {n: batch["data_type"] for batch in config["batch_input"] for n in batch["target_name"]}
    found |= {state["input_name"]: state["data_type"] for state in states(config)}
    for tensor in controls(config):
        for control in tensor["control"]:
            stated = (kind for field, kind in CONTROL_TYPES.items() if control.get(field))
            found[tensor["name"]] = next(stated, control.get("data_type", ""))
    return found


def data_types(config: Config, side: str) -> dict[str, str]:
    return {declared["name"]: declared["data_type"] for declared in tensors_of(config, side)}


def full_shape(declared: Config, config: Config) -> list[int]:
    """As the backend sees it: after any reshape, and with the batch."""
    dims = declared["reshape"].get("shape", []) if "reshape" in declared else declared["dims"]
    return [-1] * (config["max_batch_size"] > 0) + list(map(int, dims))
