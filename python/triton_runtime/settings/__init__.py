"""Every environment variable that the commands read, declared once.

A declaration gives the name, type, default and help. docs/settings.md is generated from them.
"""

from triton_runtime.settings.declare import check_all, declarations, load
from triton_runtime.settings.general import General, Images
from triton_runtime.settings.llms import Engine, Gateway, TextModels
from triton_runtime.settings.models import HubModels, ModelChoice, Network, Publishing, Validation
from triton_runtime.settings.preflight import Gpus, Preflight
from triton_runtime.settings.serving import Access, Director, Listening, Running, Server, Starting

GROUPS = (
    *(General, Running, ModelChoice, HubModels, Validation, Network, Publishing),
    *(Listening, Access, Server, Starting, Preflight, Gpus, Engine, TextModels, Gateway),
    *(Director, Images),
)
