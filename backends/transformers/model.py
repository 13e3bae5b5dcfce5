"""A Python-based Triton backend for models in Hugging Face's layout, with text or bytes in."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import triton_python_backend_utils as triton
from hub_folder import Folder, Overflow, Placement
from hub_length import MAX_INPUT_TOKENS, configured_tokens
from hub_prompts import DEFAULT_PROMPT_NAME, PROMPTS, Prompts
from hub_scheduler import Answer, Job, Scheduler
from hub_tasks import EMBEDDING, ENCODER_TASKS, RERANKING, Ask, NotFinite, answer_all, open_task

from triton_backend.batches import BadRequest
from triton_backend.config import ConfigError, Parameters
from triton_backend.gpu_faults import end_if_broken
from triton_backend.host import usable_memory
from triton_backend.model import instance_of, response_of
from triton_backend.signals import TICKET_PARAMETER

MAX_OPTIONS_CHARACTERS = 2**20
PRECISIONS = {name: name for name in ("auto", "fp32", "int8", "bf16", "fp16")}
# The parameters that only some tasks read.
TASKS_BY_PARAMETER = {
    MAX_INPUT_TOKENS: ENCODER_TASKS,
    PROMPTS: (EMBEDDING, RERANKING),
    DEFAULT_PROMPT_NAME: (EMBEDDING, RERANKING),
}


def _options(text: str) -> dict[str, Any]:
    """Parse the options. Triton's parameters are flat, so ours come as JSON in one of them."""
    if len(text) > MAX_OPTIONS_CHARACTERS:
        cause = f"the parameters are over the limit of {MAX_OPTIONS_CHARACTERS} characters."
        raise BadRequest(f"{cause} Shorten them.")
    try:
        options = json.loads(text)
        json.dumps(options, ensure_ascii=False).encode()  # A tokenizer fails on half a surrogate.
    except (ValueError, RecursionError):
        options = None
    if not isinstance(options, dict):
        raise BadRequest("the parameter options is not the text of a JSON object, in Unicode.")
    return options


def _ask(request: Any) -> Ask:
    inputs = {tensor.name(): tensor.as_numpy().ravel().tolist() for tensor in request.inputs()}
    try:
        parameters = json.loads(request.parameters())
    except UnicodeDecodeError:
        raise BadRequest("a parameter is not UTF-8.") from None
    options = _options(str(parameters.get("options", "{}")))
    # The gateway sends a long list in several requests, and a refusal counts from its start.
    if type(first := options.pop("first_row", 0)) is not int:
        raise BadRequest("the parameter first_row must be a number.")
    rows = range(first, first + len(next(iter(inputs.values()))))
    ticket = str(parameters.get(TICKET_PARAMETER))
    return Ask(inputs, options, request.requested_output_names(), rows, ticket)


def _send(sender: Any, answer: Answer) -> None:
    sender.send(response_of(answer), triton.TRITONSERVER_RESPONSE_COMPLETE_FINAL)


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        instance = instance_of(arguments)
        parameters = Parameters.of(instance.config)
        if not (task := parameters.get("task")):
            raise ConfigError("the parameter task is missing. Add the model with models add.")
        for name, tasks in TASKS_BY_PARAMETER.items():
            if name in parameters and task not in tasks:
                raise ConfigError(f"the parameter {name} has no effect on {task}. Remove it.")
        prompts = Prompts.from_parameters(parameters)
        placement = Placement(
            parameters.threads("intra_op_thread_count") or instance.cores,
            parameters.choice("precision", PRECISIONS, "fp32"),
            instance.device,
            instance.give_up_gpu,
            instance.warn,
            max_tokens=configured_tokens(parameters),
            max_tokens_is_parameter=MAX_INPUT_TOKENS in parameters,
            memory_bytes=usable_memory(),
            instances=instance.count,
        )
        self._open = partial(open_task, task, Folder(instance.version_directory), prompts=prompts)
        self._placement, self._warn = placement, instance.warn
        self._name, self._task = arguments["model_name"], self._open(placement)
        sizes = self._task.slice_sizes(instance.config["input"][0]["name"])
        self._scheduler = Scheduler(self._answer, self._validate, sizes)

    def _validate(self, ask: Ask) -> None:
        """Raise BadRequest for an input that the task refuses, without running the model."""
        self._task.read(ask)

    def _answer(self, asks: Sequence[Ask]) -> list[Answer]:
        answers = answer_all(self._task, asks)
        if any(isinstance(answer, Overflow) for answer in answers):
            self._warn("it overflows in half precision, so it runs in fp32 from now on.")
            self._task = self._open(replace(self._placement, precision="fp32"))
            answers = answer_all(self._task, asks)
        end_if_broken(answers, self._warn)
        return list(map(self._explained, answers))

    def execute(self, requests: list[Any]) -> list[Any]:
        """Return a response for each request, or None for a long one, which gets it later."""
        responses: list[Any] = [None] * len(requests)
        short: dict[int, Job] = {}
        long: list[tuple[Job, Any]] = []
        for index, request in enumerate(requests):
            try:
                ask = _ask(request)
                job = Job(ask, self._task.costs(ask))
            except Exception as error:
                responses[index] = response_of(error)
                continue
            if self._scheduler.is_short(job):
                short[index] = job
            else:
                long.append((job, request.get_response_sender()))
        answers = self._scheduler.answer_short(list(short.values()))
        for index, answer in zip(short, answers, strict=True):
            responses[index] = response_of(answer)
        for job, sender in long:
            self._scheduler.start_long(job, partial(_send, sender))
        return responses

    def finalize(self) -> None:
        self._scheduler.close()

    def _explained(self, answer: Answer) -> Answer:
        if not isinstance(answer, NotFinite):
            return answer
        cause = f"the model {self._name} gave NaN or infinity for this input."
        return NotFinite(f"{cause} Check its weights, and add it with --precision fp32.")
