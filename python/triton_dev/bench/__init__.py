"""Measure the built commands against their targets. Exits 1 if one is missed."""

import argparse
import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from triton_dev import CACHE, build
from triton_dev.bench import (
    activation,
    bundle,
    chart,
    check,
    director,
    download,
    frameworks,
    idle,
    installer,
    llm,
    on_demand,
    service,
    serving,
    texts,
    throughput,
)

# Each takes the built packages and a scratch directory.
SUBJECTS = {
    "activation": activation.results,
    "bundle": bundle.results,
    "check": check.results,
    "director": director.results,
    "download": download.results,
    "forest": frameworks.forest_results,
    "idle": idle.results,
    "installer": installer.results,
    "large": download.large_results,
    "llm": llm.results,
    "on-demand": on_demand.results,
    "recovery": service.recovery_results,
    "serving": serving.results,
    "text": texts.results,
    "throughput": throughput.results,
    "torch": frameworks.torch_results,
    "image": throughput.image_results,
    "soak": throughput.soak_results,
    "service": service.soak_results,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--only", action="append", choices=SUBJECTS, help="measure only this")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the throughputs here")
    options = parser.parse_args()
    prefix = build.kept("triton-env", "bench")
    results = []
    for subject in options.only or SUBJECTS:
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            for found in SUBJECTS[subject](prefix, Path(scratch)):
                results.append(found)
                if not options.json:
                    print(found, flush=True)
    if options.chart:
        options.chart.write_text(chart.draw(results))
    if options.json:
        print(json.dumps(list(map(asdict, results)), indent=2))
    sys.exit(any(found.is_missed for found in results))
