"""`run`, `triton-serve` and the director offer the same routes."""

import numpy as np
import pytest
import tritonclient.http as triton

from support import write_tree
from support.directors import Director
from support.fronts import EVERY_WAY
from support.hub import minilm_repository
from support.running import Clients
from triton_runtime.client.tensors import cosine

SENTIMENT = """
import numpy as np
import triton_python_backend_utils as triton

class TritonPythonModel:
    def execute(self, requests):
        logits = triton.Tensor("logits", np.zeros(2, np.float32))
        return [triton.InferenceResponse([logits]) for _ in requests]
"""
CLASSIFIER = {
    "mood/1/model.py": SENTIMENT,
    "mood/config.pbtxt": 'backend: "python" input { name: "text" data_type: TYPE_STRING dims: 1 }'
    'output { name: "logits" data_type: TYPE_FP32 dims: 2 }',
}


@pytest.mark.parametrize("start", EVERY_WAY)
def test_each_has_every_route(triton_env, scratch, user, hub, start):
    hub.push(minilm_repository(triton_env))
    with Director(triton_env, scratch) as host:
        adding = ("models", "add", "m", "hf://org/repo", "--task", "auto")
        host.run("triton-runtime", *adding, HF_ENDPOINT=hub.server.url)
        write_tree(host.repository, CLASSIFIER)
        clients = Clients(start(host).port)
        assert clients.tasks() == {"m": "embedding", "mood": "text-classification"}
        (right,) = clients.openai.embeddings.create(model="org/repo", input="hello").data
        found = [clients.hugging_face("m").feature_extraction("hello")]
        text = triton.InferInput("text", [1, 1], "BYTES")
        text.set_data_from_numpy(np.array([[b"hello"]], object))
        with triton.InferenceServerClient(f"127.0.0.1:{clients.port}") as client:
            assert client.is_server_ready()
            found += list(client.infer("m", [text]).as_numpy("embedding"))
        assert [cosine(vector, right.embedding) for vector in found] == pytest.approx([1, 1])
        ranking = {"model": "m", "query": "a", "documents": ["b"]}
        assert "m is for embedding" in clients.refusal("/v1/rerank", ranking)
        assert "file: it is missing" in clients.refusal("/v1/audio/transcriptions", {})
