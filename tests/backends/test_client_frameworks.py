"""The manual's lines for LangChain, LlamaIndex and LiteLLM, and KServe's own client."""

import json
import shlex

import numpy as np
import pytest

from support import run, user_environment
from support.hub import DOCUMENTS, QUERY, TEXTS
from support.manual import documented
from support.running import NETWORK, Runner
from triton_dev import environments, pins

pytestmark = pytest.mark.slow

PAGE, TITLE = "docs/clients.md", "LangChain, LlamaIndex and LiteLLM"
LITELLMS_LISTS = (
    *("ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "MODEL_COST_MAP"),
    "POLICY_TEMPLATES",
)
KSERVE = """
import asyncio, kserve

async def ask():
    client = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2"))
    text = kserve.InferInput("text", [1, 1], "BYTES", ["hello"])
    reply = await client.infer(url, kserve.InferRequest("embed", [text]), "embed")
    checks = [client.is_server_live(url), client.is_server_ready(url)]
    checks.append(client.is_model_ready(url, "embed"))
    return [*await asyncio.gather(*checks), reply.get_output_by_name("embedding").data]

found = asyncio.run(ask())
"""


@pytest.fixture(scope="module")
def right(made):
    return json.loads((made("hub_answers") / "answers.json").read_text())


@pytest.fixture(scope="module")
def program(torch_env, tmp_path_factory):
    """Runs code after the page's first lines, and gives the value of an expression."""
    venv = environments.venv("clients", list(pins.read(pins.CLIENTS)["wheels"].values()))
    (vocabularies,) = venv.glob("lib/*/site-packages/litellm/litellm_core_utils/tokenizers")
    # With these, no framework fetches a price list or a vocabulary, or sends a trace.
    offline = {f"LITELLM_LOCAL_{name}": "True" for name in LITELLMS_LISTS}
    offline |= {"LANGSMITH_TRACING": "false", "TIKTOKEN_CACHE_DIR": vocabularies}
    with Runner(torch_env, tmp_path_factory.mktemp("clients"), **NETWORK) as runner:
        runner.up(*shlex.split(documented(PAGE, TITLE))[2:])
        start = documented(PAGE, TITLE, "python").replace(":8000", f":{runner.clients.port}")

        def run_code(code, expression, status=0):
            text = f"{start}\n{code}\nimport json\nprint(json.dumps({expression}))"
            environment = user_environment(runner.root, **offline)
            result = run(venv / "bin/python", "-", input=text, env=environment, status=status)
            return result.stderr if status else json.loads(result.stdout.splitlines()[-1])

        yield run_code


@pytest.mark.parametrize("framework", ["LangChain", "LlamaIndex", "LiteLLM"])
def test_each_framework_gets_the_librarys_answers(program, right, framework):
    given = f"query, texts = {QUERY!r}, {[*DOCUMENTS, *TEXTS[:-1]]!r}\n"
    vectors, scores = program(given + documented(PAGE, framework, "python"), "[vectors, scores]")
    # The last of the documents is the last of the texts.
    expected = right["minilm"]["vectors"]
    np.testing.assert_allclose(vectors[3:], [expected[-1], *expected[:-1]], atol=1e-4)
    chances = 1 / (1 + np.exp(-np.array(right["ranker"])))
    documents = {int(index): score for index, score in scores.items() if int(index) < len(chances)}
    assert len(documents) > 1
    assert documents == pytest.approx({index: chances[index] for index in documents}, rel=1e-3)


def test_langchains_default_is_refused_with_its_fix(program):
    code = documented(PAGE, "LangChain", "python").replace("check_embedding_ctx_length=False", "")
    said = program(code, "vectors", status=1).splitlines()[-1]
    assert "BadRequestError" in said
    assert "check_embedding_ctx_length=False" in said


def test_kserves_client_checks_health_and_infers(program, right):
    *checks, vector = program(KSERVE, "found")
    assert checks == [True] * 3
    np.testing.assert_allclose(vector, right["minilm"]["vectors"][0], atol=1e-4)
