"""FIL: a forest of trees, in the file that model_type implies."""

from triton_runtime.repository.backend import BOOLEAN, THREADS, Allowed, Backend
from triton_runtime.repository.model import Model
from triton_runtime.repository.schema import declared, type_name

FILES = {
    "xgboost": "xgboost.model",
    "xgboost_json": "xgboost.json",
    "xgboost_ubj": "xgboost.ubj",
    "lightgbm": "model.txt",
    "treelite_checkpoint": "checkpoint.tl",
}
SWITCHES = ("is_classifier", "output_class", "predict_proba", "xgboost_allow_unknown_field")
SHAP = "treeshap_output"


class Fil(Backend):
    def artifact_name(self, model: Model) -> str:
        kind = (model.parameter("model_type") or "xgboost").lower()
        return str(model.config.default_model_filename or FILES.get(kind, ""))

    def check(self, model: Model) -> None:
        super().check(model)
        model.may_complete_itself = False
        for at, tensor in declared(model.config):
            if tensor.name == SHAP and model.runs_in_stub:
                fix = "Remove it, or use NVIDIA's triton-fil-backend."
                model.error(at, f"this backend cannot give the output {SHAP}.", fix)
            elif tensor.name not in (SHAP, f"{at[0]}__0") or type_name(tensor) != "TYPE_FP32":
                cause = f"the {at[0]} is {tensor.name!r}, of {type_name(tensor)}."
                model.error(at, cause, f"Name it {at[0]}__0, and make it TYPE_FP32.")


BACKEND = Fil(
    "fil",
    uses_stub="ours",
    package="triton-forest-backend",
    extra="forest",
    parameters={
        **dict.fromkeys(SWITCHES, BOOLEAN),
        "cpu_nthread": THREADS,
        "model_type": Allowed("|".join(FILES), f"Use one of: {', '.join(FILES)}."),
        "threshold": Allowed(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", "Use a number, such as 0.5."),
    },
)
