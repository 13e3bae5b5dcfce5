import re

import pytest

from support import CHECKOUT
from support.manual import pages
from triton_dev import commands_page
from triton_dev.reference import settings_page
from triton_runtime.base.errors import Error
from triton_runtime.settings import Access, Listening, ModelChoice, Server, check_all, load
from triton_runtime.settings.spelling import misspellings


def test_defaults_keep_the_server_on_loopback():
    listening = load(Listening, {"TRITON_HOST": "", "TRITON_HTTP_PORT": ""})
    assert (listening.host, listening.http_port) == ("127.0.0.1", 8000)


def test_values_as_people_type_them():
    typed = {
        "TRITON_HOST": "[::1]",
        "TRITON_HTTP_PORT": " 9000\r",
        "TRITON_ALLOW_GRPC": "No",
        "TRITON_MODEL_CONTROL_MODE": "POLL",
        "TRITON_BACKEND_CONFIG": "python:a=b:c=d, default-max-batch-size=8,",
    }
    listening, server = load(Listening, typed), load(Server, typed)
    assert (listening.host, listening.ports) == ("::1", {"http": 9000, "metrics": 8002})
    assert server.control_mode == "poll"
    assert server.backend_config == ("python,a=b:c=d", "default-max-batch-size=8")


def test_all_bad_values_are_reported_together():
    bad = {
        "TRITON_HOST": "localhost:8000",
        "TRITON_HTTP_PORT": "65536",
        "TRITON_GRPC_PORT": "8_001",
        "TRITON_ALLOW_HTTP": "maybe",
        "TRITON_MODEL_CONTROL_MODE": "auto",
        "TRITON_LOG_VERBOSE": "-1",
        "TRITON_BACKEND_CONFIG": "python,a=b",
    }
    with pytest.raises(Error) as raised:
        check_all((Listening, Server), bad)
    lines = str(raised.value).splitlines()
    assert [line.split(". Use ")[0] for line in lines] == [f"{k} is {v!r}" for k, v in bad.items()]
    assert lines[4].endswith("Use none, explicit or poll.")


@pytest.mark.parametrize("name", [".", "..", "a/b", "a\\b", "a\nb", "a\tb", " "])
def test_a_model_name_cannot_leave_the_repository(name):
    with pytest.raises(Error, match="TRITON_MODEL is"):
        load(ModelChoice, {"TRITON_MODEL": name})


def test_equal_ports_are_reported_beside_bad_values_unless_one_is_off():
    equal = {"TRITON_GRPC_PORT": "8000", "TRITON_OPENAI_PORT": "8002"}
    with pytest.raises(
        Error, match=r"HOST is.*\nTRITON_HTTP_PORT and TRITON_GRPC_PORT are both 8000[^\n]*$"
    ):
        load(Listening, equal | {"TRITON_HOST": "a b"})
    assert load(Listening, equal | {"TRITON_ALLOW_GRPC": "0"}).ports == {
        "http": 8000,
        "metrics": 8002,
    }


def test_a_bad_key_is_not_shown():
    with pytest.raises(Error, match=r"^TRITON_ADMIN_KEY is not valid. Use 8 to"):
        load(Access, {"TRITON_ADMIN_KEY": "open sesame"})


def test_a_port_that_kubernetes_overwrote_says_so():
    with pytest.raises(Error, match="enableServiceLinks"):
        load(Listening, {"TRITON_HTTP_PORT": "tcp://10.0.0.1:8000"})


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("TRITON_HTTP_PROT", "TRITON_HTTP_PORT"),
        ("TRITON_PORT", "TRITON_HTTP_PORT"),
        ("TRITON_MODLE", "TRITON_MODEL"),
        ("TRITON_MODEL_REPOSITORIES", "TRITON_MODEL_REPOSITORY"),
        ("TRITON_SUPERVISE", "TRITON_SERVE_SUPERVISE"),
        ("TRITON_CONTROL_MODE", "TRITON_MODEL_CONTROL_MODE"),
        ("TRTION_HOST", "TRITON_HOST"),
        ("triton_host", "TRITON_HOST"),
    ],
)
def test_a_misspelt_variable_gets_a_guess(typed, meant):
    assert list(misspellings({typed: "1"})) == [f"{typed} is not a setting. Did you mean {meant}?"]


def test_the_variables_of_other_programs_get_no_warning():
    address = "tcp://10.0.0.1:8000"
    kubernetes = {"PORT": address, "PORT_8000_TCP": address, "PORT_8000_TCP_PORT": "8000"}
    names = (
        "SERVICE_HOST SERVICE_PORT SERVICE_PORT_HTTP SERVICE_PORT_METRICS PORT_8000_TCP_ADDR "
        "PORT_8000_TCP_PROTO SERVER_VERSION CACHE_DIR HOME DEBUG INTERPRET PTXAS_PATH HOST"
    )
    variables = kubernetes | dict.fromkeys(names.split(), "1")
    assert not list(misspellings({f"TRITON_{name}": value for name, value in variables.items()}))


def test_the_reference_pages_are_current():
    assert commands_page.FILE.read_text() == commands_page.page(), "run scripts/reference"
    page = (CHECKOUT / "docs/settings.md").read_text()
    assert page == settings_page(), "run scripts/reference"


def test_the_docs_name_only_files_that_exist():
    named = {
        path
        for page in pages()
        for path in re.findall(
            r"(?<![\w/.-])(?:python/triton_|tests/)[\w/.-]*[\w/]", page.read_text()
        )
    }
    assert "python/triton_runtime/settings/" in named
    assert [path for path in named if not (CHECKOUT / path).exists()] == []
