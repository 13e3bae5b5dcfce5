"""Makes the models that frameworks.py measures, and runs ResNet-50 with no server.

It runs where the frameworks are installed. Weights are random, which changes no timing.
"""

import json
import sys
import time
from pathlib import Path

IMAGE = (1, 3, 224, 224)
FEATURES, TREES, DEPTH = 32, 200, 6


def resnet(version: str) -> None:
    """Prints the answer for the image that it leaves beside the model."""
    import torch
    import torchvision

    torch.manual_seed(0)
    network, image = torchvision.models.resnet50().eval(), torch.randn(IMAGE)
    torch.jit.trace(network, image).save(Path(version, "model.pt"))
    Path(version, "image").write_bytes(image.numpy().tobytes())
    print(json.dumps(network(image).ravel().tolist()))


def rate(version: str, seconds: str) -> None:
    import torch

    network, image = torch.jit.load(Path(version, "model.pt")).eval(), torch.randn(IMAGE)
    with torch.inference_mode():
        for _ in range(5):
            network(image)
        start, count = time.perf_counter(), 0
        while time.perf_counter() < start + float(seconds):
            network(image)
            count += 1
    print(count / (time.perf_counter() - start))


def forest(version: str) -> None:
    """Prints some rows, each with its answer."""
    import numpy as np
    import xgboost

    rows = np.random.default_rng(0).normal(size=(5000, FEATURES)).astype(np.float32)
    model = xgboost.XGBRegressor(n_estimators=TREES, max_depth=DEPTH)
    model.fit(rows, 10 + rows[:, :8].sum(1) + rows[:, 8] * rows[:, 9])
    model.save_model(Path(version, "xgboost.json"))
    print(json.dumps([rows[:64].tolist(), model.predict(rows[:64]).tolist()]))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
