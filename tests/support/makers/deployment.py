"""A repository as a team would have it: five kinds of model, and an ensemble over them."""

import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import sklearn
import torch
import xgboost
from sklearn.preprocessing import StandardScaler

from support import python_code
from support.makers import describe, parameters

ROOT, ENVIRONMENT = map(Path, sys.argv[1:])
random = np.random.default_rng(0)
torch.manual_seed(0)
X, ROWS = (random.normal(3, 2, (count, 4)).astype(np.float32) for count in (200, 3))
PYTHON = 'backend: "python"\n'

scaler = StandardScaler().fit(X)
scaled = scaler.transform(ROWS)
home = describe(ROOT / "scale", PYTHON, {"INPUT0": ROWS}, {"OUTPUT0": scaled})
(home / "scaler.pkl").write_bytes(pickle.dumps(scaler))
LOADING = "import pickle; scaler = pickle.load(open(__file__[:-8] + 'scaler.pkl', 'rb'))"
(home / "model.py").write_text(python_code("scaler.transform(x)", LOADING))
(ROOT / "scale/requirements.txt").write_text(
    f"scikit-learn=={sklearn.__version__}\nnumpy=={np.__version__}\n"
)

network = torch.nn.Linear(4, 4)
embedded = network(torch.from_numpy(scaled)).detach().numpy()
home = describe(
    ROOT / "embed", 'platform: "pytorch_libtorch"', {"INPUT__0": scaled}, {"OUTPUT__0": embedded}
)
torch.jit.script(network).save(home / "model.pt")

text = '<ir_version: 8, opset_import: ["": 17]> g (float[n,4] x) => (float[n,4] y) { y = Neg(x) }'
home = describe(ROOT / "negate", 'platform: "onnxruntime_onnx"', {"x": embedded}, {"y": -embedded})
onnx.save(onnx.parser.parse_model(text), home / "model.onnx")

forest = xgboost.XGBRegressor(n_estimators=20, n_jobs=1).fit(X - 3, X[:, 0])
score = forest.predict(-embedded)[:, None]
header = 'backend: "fil"\n' + parameters(model_type="xgboost_json", output_class="false")
home = describe(ROOT / "score", header, {"input__0": -embedded}, {"output__0": score})
forest.save_model(home / "xgboost.json")

# The environment has Python 3.10, and lies beside the model, as one that several share does.
header = PYTHON + parameters(EXECUTION_ENV_PATH="$$TRITON_MODEL_DIRECTORY/../env.tar.gz")
home = describe(ROOT / "finish", header, {"INPUT0": score}, {"OUTPUT0": score * 10})
(home / "model.py").write_text(python_code("x * sys.version_info.minor", "import sys"))
shutil.copy(ENVIRONMENT, ROOT / "env.tar.gz")

STEPS = [
    ("scale", "INPUT0", "OUTPUT0"),
    ("embed", "INPUT__0", "OUTPUT__0"),
    ("negate", "x", "y"),
    ("score", "input__0", "output__0"),
    ("finish", "INPUT0", "OUTPUT0"),
]
steps = "".join(
    f'step {{ model_name: "{name}" model_version: -1 input_map {{ key: "{takes}" value: "t{n}" }}'
    f' output_map {{ key: "{gives}" value: "t{n + 1}" }} }}\n'
    for n, (name, takes, gives) in enumerate(STEPS)
)
header = f'platform: "ensemble" ensemble_scheduling {{\n{steps}}}'
describe(ROOT / "pipeline", header, {"t0": ROWS}, {"t5": score * 10})
config = ROOT / "pipeline/config.pbtxt"
config.write_text(config.read_text().replace("dynamic_batching { }", ""))
