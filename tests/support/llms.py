"""A host that has the vLLM backend and the gateway."""

import json
import sys

from support import CHECKOUT, write_tree
from support.hosts import Host
from triton_dev.ports import reserve_ports
from triton_runtime.client.http import model_route

VLLM_CONFIG = 'backend: "vllm" instance_group { kind: KIND_MODEL count: 1 }\n'
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}] {{ m.content }} {% endfor %}[assistant]"
)


def llm(name, config="", template=TEMPLATE, **arguments):
    tokenizer = {"chat_template": template, "bos_token": "<s>", "add_bos_token": True}
    return {
        f"{name}/config.pbtxt": VLLM_CONFIG + config,
        f"{name}/1/model.json": json.dumps({"model": "./weights", **arguments}),
        f"{name}/1/weights/tokenizer_config.json": json.dumps(tokenizer),
    }


class LlmHost(Host):
    def __init__(self, prefix, root, python=None):
        """Without `python`, the engine is scripted."""
        super().__init__(prefix, root)
        script = (
            f'#!/bin/sh\nexec {sys.executable} {CHECKOUT}/tests/support/scripted_vllm.py "$@"\n'
        )
        write_tree(root, {"project/backends/vllm": CHECKOUT / "backends/vllm", "python": script})
        (root / "python").chmod(0o755)
        (self.openai_port,) = reserve_ports(1)
        self.variables |= {
            "FLOX_ENV_PROJECT": root / "project",
            "TRITON_VLLM_PYTHON": python or root / "python",
            "TRITON_OPENAI_PORT": self.openai_port,
        }

    def front(self, *flags, **variables):
        self.variables |= {"TRITON_OPENAI_FRONTEND": "true", **variables}
        started = self.launch(*flags)
        started.said("Triton is ready", seconds=600)
        return started

    def openai(self, key="unused"):
        import openai  # The checks for a borrowed GPU have none.

        url = f"http://127.0.0.1:{self.openai_port}/v1"
        return self.enter_context(
            openai.OpenAI(base_url=url, api_key=key, max_retries=0, timeout=120)
        )

    def generate(self, model, text, sampling=None, **inputs):
        body = {"text_input": text, "sampling_parameters": json.dumps(sampling or {}), **inputs}
        return list(self.client.events(model_route(model, "generate_stream"), body))

    def notes(self, key):
        """What the scripted engine has noted under `key`."""
        lines = (self.root / "engine.jsonl").read_text().splitlines()
        return [found[key] for found in map(json.loads, lines) if key in found]
