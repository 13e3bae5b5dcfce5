"""Programs that make real models. They run on the Python of the `frameworks` fixture.

Each model gets an example.json with the answer of its framework called directly.
"""

import json
from pathlib import Path

import numpy as np

TYPES = {"float16": "FP16", "float32": "FP32", "float64": "FP64", "object": "BYTES"}


def datatype(array):
    return TYPES.get(array.dtype.name, array.dtype.name.upper())


def parameters(**values):
    return "".join(
        f'parameters {{ key: "{key}" value {{ string_value: {json.dumps(str(value))} }} }}\n'
        for key, value in values.items()
    )


def describe(model, header, inputs, outputs, batches=True, types=()):
    """Write the config and the example, and return the version's directory."""
    (model / "1").mkdir(parents=True, exist_ok=True)
    lines = [header, "max_batch_size: 64 dynamic_batching { }" if batches else ""]
    names = {name: datatype(array) for name, array in (inputs | outputs).items()} | dict(types)
    for side, arrays in (("input", inputs), ("output", outputs)):
        for name, array in arrays.items():
            kind, dims = names[name].replace("BYTES", "STRING"), list(array.shape[batches:]) or [1]
            lines.append(f'{side} {{ name: "{name}" data_type: TYPE_{kind} dims: {dims} }}')
    (model / "config.pbtxt").write_text("\n".join(lines) + "\n")
    request = [
        {"name": n, "datatype": names[n], "shape": a.shape, "data": a.ravel().tolist()}
        for n, a in inputs.items()
    ]
    answers = {name: np.asarray(array).ravel().tolist() for name, array in outputs.items()}
    Path(model, "example.json").write_text(json.dumps({"inputs": request, "outputs": answers}))
    return model / "1"
