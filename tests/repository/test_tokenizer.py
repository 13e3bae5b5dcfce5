import json

from support import write_tree
from triton_runtime.repository.backend import HubModel
from triton_runtime.repository.tokenizer import tokenizers_of


def test_the_engines_own_comes_first_then_the_versions_then_the_models(tmp_path):
    engine = {"model": "./weights", "tokenizer": "org/words", "revision": "v2"}
    files = {"1/model.json": json.dumps(engine).encode("utf-8-sig"), "1/tokenizer.json": "{}"}
    write_tree(tmp_path, files | {"tokenizer": None, "2/model.json": '{"model": "./weights"}'})
    shared = tmp_path / "tokenizer"
    assert list(tokenizers_of(tmp_path, 1)) == [HubModel("org/words", "v2"), tmp_path / "1", shared]
    assert list(tokenizers_of(tmp_path, 2)) == [tmp_path / "2/weights", shared]
