"""Who may use Triton's administration APIs, on the ports that the gateway holds for it."""

from collections.abc import Collection
from dataclasses import dataclass

from starlette.types import Scope

from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.keys import USERS, Gate
from triton_runtime.host.admin_key import HEADER

REPOSITORY, SHARED_MEMORY, LOGGING, TRACE = "model-repository", "shared-memory", "logging", "trace"


class RestrictedApi(ApiError):
    """The refusal of a request with no admin key, in Triton's words, which its clients know."""

    def __init__(self) -> None:
        super().__init__(403, f"This API is restricted, expecting header '{HEADER}'")


@dataclass(frozen=True)
class Administration:
    gate: Gate
    left_to_triton: Collection[str]
    """The APIs that the user's own flag has given a key."""
    is_fixed: bool
    """Whether the control mode is `none`. Triton's own is `explicit`, for the supervisor."""

    def admit(self, scope: Scope, api: str, changes_models: bool) -> None:
        if api in self.left_to_triton or not self.gate.operators:
            self.gate.admit(scope, USERS)
        elif not self.gate.has_admin_key(scope):
            raise RestrictedApi
        if changes_models and self.is_fixed:
            fix = "Set TRITON_MODEL_CONTROL_MODE=explicit."
            raise ApiError(400, f"No model is loaded or unloaded in the control mode none. {fix}")
