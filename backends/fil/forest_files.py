"""Reading each kind of forest through Treelite."""

from pathlib import Path
from typing import Any

import treelite
from treelite import frontend

from triton_backend.config import ConfigError, Parameters
from triton_backend.instance import Instance

# By model_type.
FILES = {
    "xgboost": "xgboost.model",
    "xgboost_json": "xgboost.json",
    "xgboost_ubj": "xgboost.ubj",
    "lightgbm": "model.txt",
    "treelite_checkpoint": "checkpoint.tl",
}


def _xgboost(file: str, allows_unknown: bool) -> Any:
    """By its content, since XGBoost's choice of format for a name has changed between releases."""
    with Path(file).open("rb") as opened:
        if not opened.read(1).startswith(b"{"):
            return frontend.load_xgboost_model_legacy_binary(file)
    options = {"format_choice": "inspect", "allow_unknown_field": allows_unknown}
    return frontend.load_xgboost_model(file, **options)


def load_forest(instance: Instance, parameters: Parameters) -> Any:
    kind = parameters.choice("model_type", {name: name for name in FILES}, "xgboost")
    allows_unknown = parameters.is_on("xgboost_allow_unknown_field")
    file = instance.file(FILES[kind])
    try:
        if kind == "lightgbm":
            return frontend.load_lightgbm_model(file)
        if kind == "treelite_checkpoint":
            return treelite.Model.deserialize(file)
        return _xgboost(file, allows_unknown)
    except (treelite.TreeliteError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise ConfigError(f"{file} is no {kind} model: {cause}. Check model_type.") from None
