from hypothesis import given
from hypothesis import strategies as st

from triton_runtime.base.walk import with_steps

NAMES = st.integers(0, 7)


@given(st.lists(NAMES), st.dictionaries(NAMES, st.lists(NAMES)))
def test_each_model_comes_once_and_after_its_steps_unless_they_lead_back(names, steps):
    def reached(starts):
        found = set(starts)
        for _ in range(8):
            found |= {step for name in found for step in steps.get(name, ())}
        return found

    asked = []
    order = with_steps(names, lambda name: asked.append(name) or steps.get(name, ()))
    assert sorted(order) == sorted(asked) == sorted(reached(names))
    for name in order:
        for step in steps.get(name, ()):
            assert order.index(step) < order.index(name) or name in reached([step])


def test_depth_is_no_limit():
    order = with_steps([5000], lambda depth: [depth - 1] if depth else [])
    assert order == list(range(5001))
