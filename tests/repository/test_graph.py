from xml.etree import ElementTree

from support import write_tree
from support.checking import STOCK, ensemble, step, tensor, zeros_model
from triton_runtime.repository.check import report
from triton_runtime.repository.check.graph import draw

ODD = '\\"] -> <b> &lt; \\\\N'


def test_shapes_are_on_the_edges_faults_are_red_and_names_stay_text(tmp_path):
    plain = 'backend: "python"\n' + tensor("input", "x") + tensor("output", "y")
    steps = [step("m", {"x": ODD}, {"y": "t"}), step("m", {"x": "t"}, {"y": "out"})]
    steps.append(step("absent", {"x": "t"}, {"y": "loose"}))
    header = tensor("input", ODD) + tensor("output", "out", "6")
    write_tree(tmp_path / "r", zeros_model("m", plain) | ensemble("e", header, *steps))
    draw(report.check(tmp_path / "r", STOCK, None), tmp_path / "a.svg", "dot")

    drawn = {"edge": set(), "node": set()}
    for group in ElementTree.parse(tmp_path / "a.svg").iterfind(".//{*}g"):
        if group.get("class") in drawn:
            texts = group.findall("{*}text")
            drawn[group.get("class")].add((*(t.text for t in texts), texts[0].get("fill", "black")))
    assert drawn["edge"] == {
        ('"] -> <b> &lt; \\N', "FP32 [4]", "black"),
        ("t", "FP32 [4]", "black"),
        ("out", "FP32 [4] \u2192 FP32 [6]", "red"),
        ("loose", "red"),
    }
    assert {("m", "python", "black"), ("absent", "missing", "red"), ("?", "red")} <= drawn["node"]


def test_with_no_ensemble_nothing_is_written(tmp_path, caplog):
    draw(report.check(tmp_path, STOCK, None), tmp_path / "a.dot", None)
    assert "no readable ensemble" in caplog.text
    assert list(tmp_path.iterdir()) == []
