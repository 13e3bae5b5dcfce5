"""The quick reading of a request's JSON agrees with a whole parse."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from triton_runtime.gateway.failures import ApiError
from triton_runtime.gateway.json_outline import MAX_DEPTH, MAX_STRINGS, outline, require_shallow

TEXTS = st.text('"\\[]{},: data', max_size=12) | st.sampled_from(['"data":[', "data", "shape"])
VALUES = st.recursive(
    st.none() | st.integers() | st.floats() | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=12,
)
NUMBERS = st.recursive(st.floats() | st.booleans(), lambda inner: st.lists(inner, max_size=3))
DATA = st.lists(NUMBERS, max_size=3) | st.lists(TEXTS) | st.lists(st.lists(TEXTS, min_size=1))
TENSORS = st.fixed_dictionaries({"name": TEXTS, "data": DATA, "shape": st.lists(st.integers())})


def depth(value):
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(depth, value), default=0) if isinstance(value, list) else 0


def is_refused(check, text):
    try:
        check(text)
    except ApiError as error:
        return error.status == 400
    return False


@settings(max_examples=300)
@given(VALUES, st.integers(MAX_DEPTH - 4, MAX_DEPTH + 1), st.booleans())
def test_only_what_is_too_deep_is_refused(value, wrappers, as_object):
    for _ in range(wrappers):
        value = {"]": value} if as_object else ["[", value]
    assert is_refused(require_shallow, json.dumps(value).encode()) == (depth(value) > MAX_DEPTH)


@settings(max_examples=300)
@given(st.lists(TENSORS, max_size=3), st.sampled_from([None, 1]), st.booleans())
def test_every_shape_is_found_however_it_is_written(inputs, indent, is_escaped):
    text = json.dumps({"inputs": inputs}, indent=indent)
    if is_escaped:
        text = text.replace('"shape":', '"sh\\u0061pe" :')
    found = outline(text.encode())["inputs"]
    assert [(one["name"], one["shape"]) for one in found] == [
        (one["name"], one["shape"]) for one in inputs
    ]


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*'[]{}",:\\1 ', '"data":[', '"a"', "\xff", "\0"]), max_size=12))
def test_damaged_json_is_refused_or_left_to_triton(parts):
    text = "".join(parts).encode("latin-1")
    if not is_refused(outline, text) and b'"data"' not in text:
        assert outline(text) == json.loads(text.decode(errors="replace"))


def test_millions_of_strings_get_the_advice_to_send_binary_tensors():
    with pytest.raises(ApiError, match="binary tensors"):
        outline(json.dumps({"data": [""] * (MAX_STRINGS + 1)}).encode())
    assert outline(json.dumps({"data": [0] * (2 * MAX_STRINGS)}).encode()) == {"data": []}
