"""Every environment variable that the commands read, declared once.

A declaration gives the name, type, default and help. docs/settings.md is generated from them.
"""

from triton_runtime.settings.declare import check_all, declarations, load
from triton_runtime.settings.director import Director
from triton_runtime.settings.general import General, Images
from triton_runtime.settings.llms import Engine, Gateway
from triton_runtime.settings.models import ModelChoice, Network, Publishing, Validation
from triton_runtime.settings.preflight import Gpus, Preflight
from triton_runtime.settings.serving import Access, Listening, Server, Starting

__all__ = [
    "GROUPS",
    "Access",
    "Director",
    "Engine",
    "Gateway",
    "General",
    "Gpus",
    "Images",
    "Listening",
    "ModelChoice",
    "Network",
    "Preflight",
    "Publishing",
    "Server",
    "Starting",
    "Validation",
    "check_all",
    "declarations",
    "load",
]

GROUPS = (
    *(General, ModelChoice, Validation, Network, Publishing),
    *(Listening, Access, Server, Starting, Preflight, Gpus, Engine, Gateway, Director),
    Images,
)
