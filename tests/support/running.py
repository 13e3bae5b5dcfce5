"""`triton-runtime run`, and the real clients of its routes."""

import http.client
import json
import os
import textwrap

import cohere
import openai
from huggingface_hub import InferenceClient

from support.hosts import Host

# What reaches the Hub or its mirror from this machine.
NETWORK = {
    name: value
    for name, value in os.environ.items()
    if name.startswith(("HF_", "SSL_CERT")) or name.upper().endswith("_PROXY")
}


class Clients:
    def __init__(self, port, key="unused"):
        self.port, self.key, self.url = port, key, f"http://127.0.0.1:{port}"
        self.openai = openai.OpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0)
        self.cohere = cohere.Client(key, base_url=self.url)
        self.cohere_v2 = cohere.ClientV2(key, base_url=self.url)

    def hugging_face(self, model):
        return InferenceClient(f"{self.url}/models/{model}", token=self.key)

    def ask(self, route, body=None, **headers):
        """The status and the answer, whatever they are."""
        return self.ask_with_headers(route, body, **headers)[:2]

    def truncated(self, route, body):
        """How many of its texts were cut, by the word of an answer that must be a success."""
        status, answer, headers = self.ask_with_headers(route, body)
        assert status == 200, answer
        return int(headers.get("X-Truncated-Inputs", 0))

    def ask_with_headers(self, route, body=None, **headers):
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=300)
        connection.request("GET" if body is None else "POST", route, data, headers)
        reply = connection.getresponse()
        answer = reply.read()
        connection.close()
        parsed = json.loads(answer) if answer[:1] in (b"{", b"[") else answer
        return reply.status, parsed, reply.headers

    def refusal(self, route, body, status=400):
        """Its message, in either form."""
        found, answer = self.ask(route, body)
        assert found == status, answer
        return error if isinstance(error := answer["error"], str) else error["message"]

    def tasks(self):
        return {model.id: model.task for model in self.openai.models.list()}


class Runner(Host):
    """A user with no settings but a port and a temporary directory."""

    def __init__(self, prefix, root, **variables):
        (root / "tmp").mkdir(parents=True)
        super().__init__(prefix, root)
        self.variables = {"TRITON_HTTP_PORT": self.ports[0], "TMPDIR": root / "tmp", **variables}
        self.clients = Clients(self.ports[0])

    def up(self, *arguments, under=(), **variables):
        started = self.start(
            *under, self.prefix / "bin/triton-runtime", "run", *arguments, **variables
        )
        started.said("Ctrl-C stops it", seconds=900)
        return started

    def describe(self, text):
        """Write the deployment file, with this runner's port in it."""
        file = self.root / "deployment.toml"
        self.variables.pop("TRITON_HTTP_PORT", None)
        # As an editor saves, so that no reader finds half of it.
        new = file.with_suffix(".new")
        new.write_text(f'listen = "127.0.0.1:{self.ports[0]}"\n{textwrap.dedent(text)}')
        return new.rename(file)

    def loaded(self):
        index = self.client.call("/v2/repository/index", {"ready": True})
        return sorted(entry["name"] for entry in index)

    def refused(self, *arguments, status=1, **variables):
        return self.run("triton-runtime", "run", *arguments, status=status, **variables).stderr
