"""The keys of the deployment file, and what each allows."""

import json
import re
from ipaddress import ip_address
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from triton_runtime.base.text import Json
from triton_runtime.deployment import GATEWAY, IDLE_SECONDS, LOAD_SECONDS, MAX_BODY_MIB
from triton_runtime.deployment.toml_file import Table
from triton_runtime.host.ports import Endpoint
from triton_runtime.settings import HubModels, declarations
from triton_runtime.settings.serving import DEFAULT_ADDRESS

FORMAT = 1
MAX_COUNT = 256


def parse_address(text: str) -> Endpoint:
    found = re.fullmatch(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})", text.strip())
    if not (found and 0 < int(found[3]) < 2**16):
        raise ValueError(ascii(text))  # pydantic cannot hold a message that is not UTF-8.
    host = (found[1] or found[2]).replace("localhost", "127.0.0.1")
    return Endpoint.at(GATEWAY, str(ip_address(host)), int(found[3]))


def _distinct(gpus: list[int | str]) -> list[int | str]:
    # CUDA gives a process only the first of several slices.
    has_slice = any(str(gpu).startswith("MIG-") for gpu in gpus)
    if len(set(gpus)) < len(gpus) or (has_slice and len(gpus) > 1):
        raise ValueError(gpus)
    return gpus


def _gpu_name(name: object) -> object:
    is_number = type(name) is int and 0 <= name < 1024
    if not (
        is_number or (isinstance(name, str) and re.fullmatch(r"(GPU|MIG)-[\w/-]+", name, re.A))
    ):
        raise ValueError(ascii(name))
    return name


def _as_variable(value: object) -> object:
    return json.dumps(value) if isinstance(value, int | float) else value


Text = Annotated[str, Field(pattern=r"\A[^\x00]*\z")]
Word = Annotated[Text, Field(min_length=1)]
VariableName = Annotated[str, Field(pattern=r"\A[A-Za-z][A-Za-z0-9_]*\z")]
GpuName = Annotated[int | str, BeforeValidator(_gpu_name)]
Seconds = Annotated[
    float, Field(gt=0, lt=10**9, description="a number of seconds above 0, with no quotes")
]


def _as_option(name: str) -> Any:
    """Return the field of a choice, which takes what the option of the same name takes."""
    return Field(None, description=f"{declarations(HubModels)[name].kind.allowed}, in quotes")


def _parsed_as(name: str) -> AfterValidator:
    kind = declarations(HubModels)[name].kind

    def parse(text: str) -> object:
        try:
            return kind.parse(text)
        except (KeyError, ValueError):
            raise ValueError(ascii(text)) from None

    return AfterValidator(parse)


def _as_json(arguments: Json) -> Json:
    """Refuse the values that TOML has and JSON lacks, which are dates and infinities."""
    try:
        json.dumps(arguments, allow_nan=False)
    except TypeError:
        raise ValueError("not JSON") from None
    return arguments


class RootTable(Table):
    format: Literal[1] = Field(1, description=f"{FORMAT}, or upgrade triton-runtime")
    repository: Annotated[str, Field(pattern=re.compile(r"(?s)\A(?!.*(://|\0)).+"))] = Field(
        "", description="the path of a local directory, in quotes"
    )
    listen: Annotated[str, AfterValidator(lambda text: parse_address(text) and text)] = Field(
        "", description=f'an IP address and a port, as in "{DEFAULT_ADDRESS}"'
    )
    sockets: Text = Field("", description='the path of a directory, as in "state/sockets"')
    sources: list[Word] = Field([], description='a list of sources, as in ["hf://ORG/REPO"]')
    installed: bool | None = Field(None, description="true or false")
    load_on_demand: bool = Field(False, description="true or false")
    idle_seconds: Seconds = IDLE_SECONDS
    load_seconds: Seconds = LOAD_SECONDS
    max_body_mib: int = Field(MAX_BODY_MIB, ge=1, le=2**30, description="a number from 1")
    models: Json = Field({}, description="a table for each, [models.NAME]")
    instances: Json = Field({}, description="a table for each, [instances.NAME]")
    profiles: Json = Field({}, description="a table for each, [profiles.NAME]")


class ModelTable(Table):
    source: Word | None = Field(None, description='a source in quotes, as in "hf://ORG/REPO"')
    task: Annotated[str, _parsed_as("task")] | None = _as_option("task")
    engine: Annotated[str, _parsed_as("engine")] | None = _as_option("engine")
    precision: Annotated[str, _parsed_as("precision")] | None = _as_option("precision")
    pooling: Annotated[str, _parsed_as("pooling")] | None = _as_option("pooling")
    max_input_tokens: int | None = Field(
        None, ge=8, lt=2**31, description="a number from 8, with no quotes"
    )
    prompts: dict[Word, Text] = Field({}, description='a table, as in { query = "query: " }')
    default_prompt_name: Word | None = Field(None, description="the name of a prompt, in quotes")
    count: int | None = Field(
        None, ge=1, le=MAX_COUNT, description=f"a number from 1 to {MAX_COUNT}, with no quotes"
    )
    arguments: Annotated[Json, AfterValidator(_as_json)] = Field(
        {}, description="a table of the engine's arguments, as in { max_model_len = 4096 }"
    )
    load_on_demand: bool | None = Field(None, description="true or false")
    idle_seconds: Seconds | None = Field(
        None, description="a number of seconds above 0, with no quotes"
    )


class InstanceTable(Table):
    gpus: Annotated[list[GpuName], AfterValidator(_distinct)] = Field(
        description="a list of distinct GPU numbers or whole UUIDs, as in [0, 1], "
        'one slice, as in ["MIG-..."], or [] for the CPU'
    )
    port: int = Field(0, ge=1, le=65533, description="a number from 1 to 65533, with no quotes")
    flags: list[Word] = Field([], description='a list of flags, as in ["--log-verbose=1"]')
    env: dict[VariableName, Annotated[Text, BeforeValidator(_as_variable)]] = Field(
        {}, description='a table of variables, as in { OMP_NUM_THREADS = "4" }'
    )


class ProfileTable(Table, extra="allow"):
    others = 'a list of models, as in ["a"]'
    __pydantic_extra__: dict[str, list[str]]
