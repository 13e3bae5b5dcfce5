import shlex

import pytest

from triton_runtime.base.process import Command


@pytest.mark.parametrize(
    "line",
    [
        "--http-restricted-api=logging,trace:name=SECRET",
        "--grpc-restricted-protocol health:name=SECRET",
        "--openai-restricted-api inference name SECRET",
        "--api-key SECRET",
        "--hf-token=SECRET",
        "HF_TOKEN=SECRET",
        "aws_secret_access_key=SECRET",
        "--cache-config=redis,password=SECRET",
        "--backend-config vllm,hf_token=SECRET",
        "--model-repository=s3://user:SECRET@host/bucket",
    ],
)
def test_a_secret_is_not_printed(line):
    arguments = ["program", *line.replace("SECRET", "hu=sh,1").split(), "--next=shown"]
    hidden = line.replace("user:SECRET", "SECRET").replace("SECRET", "***")
    assert shlex.split(str(Command(arguments))) == ["program", *hidden.split(), "--next=shown"]


def test_what_only_looks_like_one_is():
    line = "program --tokenizer=a --max-tokens 5 --model-repository=/keys/monkey --use-key --b"
    assert str(Command(line.split())) == line
