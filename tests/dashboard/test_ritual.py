"""Watching a director's profiles load and drain."""

import re
import signal

import pytest
from playwright.sync_api import expect

from support import echo, python_code, python_model, wait_for, write_tree
from support.directors import ensemble, plain
from support.gpus import gpu_model, small_cards
from support.remotes import Reply, listening
from triton_dev.ports import reserve_ports
from triton_runtime.host import processes

MARKUP = "<img src=x onerror=alert(1)><b>bold"
SIZES = {"projector": (1920, 1080), "phone": (360, 740)}


def test_the_demo_climbs_and_drains_in_two_tabs_from_the_keyboard(director, visit):
    (port,) = reserve_ports(1)
    program = director.prefix / "bin/triton-runtime"
    demo = director.start(program, "director", "demo", "--port", str(port))
    demo.said(f"The dashboard is at {(url := f'http://127.0.0.1:{port}/')}")
    other, tab = visit(url), visit(url)
    expect(tab.row("minilm")).to_contain_text(re.compile(r"embedding\s+not loaded\s+[0-9a-f]{12}"))
    empty, keyboard = tab.mib("right"), tab.page.keyboard
    for _ in range(4):  # Past the theme and the first profile.
        keyboard.press("Tab")
    expect(tab.button("Load everything")).to_be_focused()
    keyboard.press("Enter")
    for one in (tab, other):
        expect(one.state_of("everything")).to_have_text("loaded")
        expect(one.row("minilm")).to_contain_text("left, right")
        expect(one.gauge("right")).to_contain_text("minilm_onnx")
        wait_for(lambda one=one: one.mib("right") > empty + 150)
    expect(tab.button("Load everything")).to_be_focused()

    keyboard.press("/")
    keyboard.type("EMBED")
    expect(tab.page.locator("tbody th")).to_have_text(["minilm"])
    keyboard.press("Tab")
    keyboard.press("Enter")
    expect(tab.trial.get_by_label("Sentence")).to_be_focused()
    keyboard.press("Enter")
    expect(tab.part("answer").locator("li").first).to_contain_text("A kitten")
    keyboard.press("Escape")
    expect(tab.button("Try minilm")).to_be_focused()
    expect(other.row("minilm").locator("[data-part=latency]")).to_have_text(re.compile(r"\d m?s$"))

    other.button("Unload everything").click()
    expect(tab.state_of("everything")).to_have_text("not loaded")
    wait_for(lambda: tab.mib("right") < empty + 50)
    line = tab.gauge("right").locator(".line").get_attribute("d")
    heights = [float(y) for y in re.findall(r",([\d.]+)", line)]
    assert min(heights) < min(heights[0], heights[-1]) - 10, (
        "the history has the climb and the fall"
    )
    assert "/dashboard/state" not in demo.log
    tree = demo.tree()
    demo.child.terminate()
    assert (demo.child.wait(60), list(filter(processes.is_alive, tree))) == (0, [])


@pytest.mark.slow
def test_progress_and_failures_show_in_place_and_as_text(director, visit):
    hold = director.root / "hold"
    waiting = f"import os, time\nwhile os.path.exists({str(hold)!r}): time.sleep(0.05)"
    models = (
        python_model("slow", "x", waiting),
        python_model("broken", "x", f"raise ValueError({MARKUP!r})"),
        python_model(MARKUP, "x"),
    )
    profiles = {name: {"a": [name]} for name in ("slow", "broken", "vast")}
    small_cards(director, 1)
    gpu_model(director, "vast", 2000)
    hold.touch()
    tab = visit(director.describe({"a": [0]}, profiles, *models).up().client.url("/"))
    director.start(director.prefix / "bin/triton-runtime", "director", "load", "slow")
    expect(tab.member("slow", "slow")).to_contain_text(re.compile(r"\b[2-9]\.\d s\s+loading"))
    expect(tab.button("Load slow")).to_be_disabled()
    hold.unlink()
    expect(tab.member("slow", "slow")).to_contain_text(re.compile(r"\d\.\d s\s+ready"))

    tab.button("Load broken").click()
    expect(tab.state_of("broken")).to_have_text("failed")
    expect(tab.member("broken", "broken")).to_contain_text(f"failed ValueError: {MARKUP}")
    tab.button("Load vast").click()
    expect(tab.profile("vast")).to_contain_text("free, which is too little for vast 2.0 GiB")
    expect(tab.row(MARKUP)).to_be_visible()
    (director.repository / "slow/1/model.py").write_text(python_code("x * 2"))
    expect(tab.row("slow").get_by_text("stale")).to_be_visible()
    director.edit('a = ["vast"]', f'a = "{MARKUP}"')
    expect(tab.page.locator("#notices")).to_contain_text(f'profiles.vast.a: it is "{MARKUP}"')
    tab.picture("failures")
    assert tab.page.locator("main img, main b").count() == 0
    taking_markup = "try { document.body.innerHTML = '<b>'; false } catch { true }"
    assert tab.page.evaluate(taking_markup)
    assert "TrustedHTML" in tab.faults.pop()


@pytest.mark.slow
def test_it_asks_for_keys_and_outlives_a_lost_server(director, visit):
    keys = {"TRITON_ADMIN_KEY": "for-operators", "TRITON_OPENAI_API_KEY": "for-the-users"}
    director.variables |= keys
    director.describe({"a": []}, {"p": {"a": ["m"]}}, python_model("m", "x + 7")).up()
    tab = visit(director.client.url("/"))
    link, outage = tab.page.locator("#link"), tab.page.locator("#outage")
    tab.give_key("Admin key", "for-the-users")
    expect(tab.key).to_contain_text("That key was refused")
    tab.page.keyboard.press("Escape")
    expect(link).to_have_text("Locked")
    expect(tab.page.locator("main")).to_be_hidden()
    tab.button("Enter the key").click()
    tab.give_key("Admin key", " for-operators ")
    tab.button("Load p").click()
    tab.button("Try m").click()
    tab.give_key("API key", "for-the-users")
    expect(tab.part("curl")).to_contain_text("$TRITON_OPENAI_API_KEY")
    assert '"data": [7]' in tab.send()
    assert '"data":[7.0]' in tab.by_curl(director.root, **keys)
    assert "for-the-users" not in tab.page.content()

    tab.page.keyboard.press("Escape")
    router = director.part(director.file)
    router.send_signal(signal.SIGSTOP)  # As when a cable is pulled, nothing is refused.
    expect(outage).to_contain_text("The connection to the server is lost")
    tab.picture("lost")
    processes.kill([router])
    expect(link).to_have_text("Live")
    expect(outage).to_be_hidden()
    expect(tab.state_of("p")).to_have_text("loaded")


@pytest.mark.slow
def test_another_site_can_neither_load_nor_unload(director, browser):
    profiles = {"in": {"a": ["in"]}, "out": {"a": ["out"]}}
    director.describe(
        {"a": []}, profiles, *plain("in", "out"), load_on_demand=True, sockets="s"
    ).up()
    director.change("load", "in")
    posts = ["/director/profiles/out/load", "/director/profiles/in/unload", "/director/restart"]
    posts += ["/v2/repository/models/out/load", "/v2/models/out/infer"]
    script = """async ([at, posts]) => {
        for (const route of posts) await fetch(at + route, {method: "POST", mode: "no-cors"});
        for (const route of ["/v2/models/out", "/v1/models/out"]) await new Promise((onerror) =>
            Object.assign(new Image(), {onerror, referrerPolicy: "no-referrer", src: at + route}));
    }"""
    renamed, page = f"http://other.example:{director.port}", browser.new_page()
    with listening(lambda _: Reply(200, b"<p>", {"content-type": "text/html"})) as site:
        elsewhere = (site.url, site.url.replace("127.0.0.1", "other.example"))
        # The last is a site that has pointed its own name at us.
        visits = [(own, server) for own in elsewhere for server in (director.client.url(), renamed)]
        for own, server in (*visits, (f"{renamed}/v2", renamed)):
            page.goto(own)
            page.evaluate(script, [server, posts])
        page.goto(site.url)
        page.set_content(f"<iframe src={director.client.url('/')}></iframe>")
        assert page.frames[1].locator("#gauges").count() == 0
    # The page at the other name is itself refused, as is any icon that the browser asks for.
    asked = r"(POST /\S+|GET /v[12]/models/out) 403 "
    wait_for(lambda: len(re.findall(asked, director.running.log)) == 5 * 7)
    assert "GET /v2 403 " in director.running.log
    assert list(director.held("a")) == ["in"]
    assert echo(director.client, "out") == [1, 2]


@pytest.mark.slow
def test_eight_gpus_and_two_hundred_models_on_any_screen(director, visit):
    small_cards(director, 8)
    for card in range(8):
        gpu_model(director, f"on-card-{card}", 100 + 80 * card)
    gpu_model(director, "with-a-name-that-is-far-too-long-for-any-phone-to-show-on-a-line", 90)
    many = [f"model-{number:03}" for number in range(200)]
    placement = {f"gpu{card}": [f"on-card-{card}"] for card in range(8)}
    placement["gpu0"] += [path.name for path in director.repository.glob("with-*")]
    profiles = {"wide": placement, "many": {"gpu0": many}}
    instances = {name: [card] for card, name in enumerate(placement)}
    models = (ensemble(name, "on-card-0") for name in many)
    tab = visit(
        director.describe(instances, profiles, *models, installed=False).up().client.url("/")
    )
    expect(tab.page.locator("#count")).to_have_text("0 of 209 loaded")
    for name in profiles:
        director.change("load", name)
    expect(tab.page.locator("#count")).to_have_text("209 of 209 loaded")
    expect(tab.gauge("GPU 7").locator("li")).to_have_text(["other 10 MiB", "on-card-7 660 MiB"])
    assert [tab.mib(f"GPU {card}") for card in (0, 1)] == [200, 190]
    assert tab.page.locator(".gauge").count() == 8

    # A look that brings nothing new for the table touches none of it.
    counting = """() => new Promise((resolve) => {
        let changes = 0;
        const all = {subtree: true, childList: true, attributes: true, characterData: true};
        new MutationObserver((found) => (changes += found.length)).observe(models, all);
        setTimeout(() => resolve(changes), 3000);
    })"""
    assert tab.page.evaluate(counting) == 0
    backgrounds = set()
    for screen, (width, height) in SIZES.items():
        for scheme in ("light", "dark"):
            tab.page.set_viewport_size({"width": width, "height": height})
            tab.page.emulate_media(color_scheme=scheme)
            assert not tab.overflows()
            backgrounds.add(tab.page.evaluate("getComputedStyle(document.body).backgroundColor"))
            tab.picture(f"{screen}-{scheme}")
    assert len(backgrounds) == 2
    tab.page.get_by_label("Search the models").fill("gpu0 model-19")
    expect(tab.page.locator("#count")).to_have_text("10 of 209 match")
    write_tree(director.repository, python_model("model-19-gpu0", "x"))
    expect(tab.page.locator("#count")).to_have_text("11 of 210 match")
