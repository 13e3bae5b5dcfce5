"""A forest in each format, for each kind of answer, and some that must be refused."""

import sys
from pathlib import Path

import lightgbm
import numpy as np
import treelite
import xgboost
from sklearn.ensemble import RandomForestClassifier

from support.makers import describe, parameters

ROOT, random = Path(sys.argv[1]), np.random.default_rng(0)
X = random.normal(size=(400, 5)).astype(np.float32)
VALUE = X[:, 0] * 2 + X[:, 1] + random.normal(size=400)
TWO, THREE = (VALUE > 0).astype(int), np.digitize(VALUE, [-1, 1])
ROWS = random.normal(size=(40, 5)).astype(np.float32)
ROWS[::7, 1] = np.nan
FILES = {"xgboost_json": "xgboost.json", "xgboost_ubj": "xgboost.ubj", "lightgbm": "model.txt"}


def version(name, answer, more="", **options):
    outputs = {"output__0": np.float32(answer).reshape(len(ROWS), -1)}
    header = f'backend: "fil"\n{parameters(**options)}{more}'
    return describe(ROOT / name, header, {"input__0": ROWS}, outputs)


def save(name, forest, kind, answer, more="", **options):
    file = version(name, answer, more, model_type=kind, **options) / FILES[kind]
    (forest.booster_ if kind == "lightgbm" else forest.get_booster()).save_model(file)


SIZE = {"n_estimators": 12, "max_depth": 4, "n_jobs": 1}
for kind, classifier, regressor in (
    ("xgboost_json", xgboost.XGBClassifier, xgboost.XGBRegressor),
    ("xgboost_ubj", xgboost.XGBClassifier, xgboost.XGBRegressor),
    ("lightgbm", lightgbm.LGBMClassifier, lightgbm.LGBMRegressor),
):
    two, three = classifier(**SIZE).fit(X, TWO), classifier(**SIZE).fit(X, THREE)
    value, chances = regressor(**SIZE).fit(X, VALUE), two.predict_proba(ROWS)
    save(f"{kind}_value", value, kind, value.predict(ROWS), output_class="false")
    save(f"{kind}_class", three, kind, three.predict(ROWS), output_class="true", threshold=0.5)
    save(
        f"{kind}_chances",
        three,
        kind,
        three.predict_proba(ROWS),
        is_classifier="true",
        predict_proba="true",
    )
    save(f"{kind}_threshold", two, kind, chances[:, 1] > 0.8, output_class="true", threshold=0.8)
    save(f"{kind}_both", two, kind, chances, output_class="true", predict_proba="true")

binary = xgboost.XGBClassifier(**SIZE).fit(X, TWO)
CHANCE, LABEL = binary.predict_proba(ROWS)[:, 1], binary.predict(ROWS)
save("one_chance", binary, "xgboost_json", CHANCE, is_classifier="true", predict_proba="true")
TUNED = {"algo": "ALGO_AUTO", "storage_type": "AUTO", "cpu_nthread": -1, "output_class": "true"}
save("tuned", binary, "xgboost_json", LABEL, 'runtime: "libtriton_fil.so"', **TUNED)
# Since XGBoost 2.1, this name gets UBJSON.
(version("new_binary", CHANCE) / "xgboost.model").write_bytes(binary.get_booster().save_raw("ubj"))

sklearns = RandomForestClassifier(random_state=0, **SIZE).fit(X, THREE)
options = {"model_type": "treelite_checkpoint", "output_class": "true", "predict_proba": "true"}
checkpoint = version("checkpoint", sklearns.predict_proba(ROWS), **options) / "checkpoint.tl"
treelite.sklearn.import_model(sklearns).serialize(checkpoint)

SHAP = 'output { name: "treeshap_output" data_type: TYPE_FP32 dims: 6 }'
save("refused_shap", binary, "xgboost_json", CHANCE, SHAP)
save("refused_width", binary, "xgboost_json", np.tile(CHANCE, 3))
save("refused_threshold", binary, "xgboost_json", LABEL, output_class="true", threshold="half")
(version("refused_file", CHANCE, model_type="xgboost_json") / "xgboost.json").write_text("{}")
