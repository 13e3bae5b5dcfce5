"""A program that prints what an ONNX Runtime can load. Its arguments are where to find that."""

import json
import re
import sys

# A model that has only an IR version, of 1000, and an operator set.
FROM_THE_FUTURE = bytes.fromhex("08e807 3a00 42021001")


def main() -> None:
    sys.path[:0] = sys.argv[1:]
    import onnxruntime
    from onnxruntime.capi._pybind_state import get_all_operator_schema

    newest_ir = None
    try:
        onnxruntime.InferenceSession(FROM_THE_FUTURE, providers=["CPUExecutionProvider"])
    except Exception as error:
        found = re.search(r"max supported IR version: (\d+)", str(error))
        newest_ir = found and int(found[1])
    opsets: dict[str, int] = {}
    operators: dict[str, dict[str, int]] = {}
    for schema in sorted(get_all_operator_schema(), key=lambda schema: schema.since_version):
        opsets[schema.domain] = schema.since_version
        operators.setdefault(schema.domain, {}).setdefault(schema.name, schema.since_version)
    version = onnxruntime.__version__
    print(json.dumps({"version": version, "ir": newest_ir, "opsets": opsets, "since": operators}))


if __name__ == "__main__":
    main()
