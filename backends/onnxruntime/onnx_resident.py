"""Running a session on tensors that are on the GPU already, and leaving its outputs there."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnxruntime import OrtValue


def run_bound(
    session: Any,
    options: Any,
    device: tuple[str, int],
    names: Sequence[str],
    feed: Mapping[str, Any],
) -> list[Any]:
    binding = session.io_binding()
    for name, tensor in feed.items():
        binding.bind_ortvalue_input(name, OrtValue.from_dlpack(tensor))
    for name in names:
        binding.bind_output(name, *device)
    binding.synchronize_inputs()
    session.run_with_iobinding(binding, options)
    binding.synchronize_outputs()
    return [value.__dlpack__() for value in binding.get_outputs()]
