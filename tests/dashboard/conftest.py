import shutil

import pytest
from playwright.sync_api import sync_playwright

from support.browsers import FLAGS, Tab
from support.directors import Director


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@pytest.fixture
def browser(chromium):
    with chromium.new_context(viewport={"width": 1440, "height": 900}) as context:
        yield context


@pytest.fixture
def visit(browser):
    """Opens a tab. The test fails if one breaks its policy, raises, or asks another server."""
    tabs = []

    def open_tab(url):
        tabs.append(Tab(browser.new_page(), url))
        return tabs[-1]

    yield open_tab
    assert [fault for tab in tabs for fault in tab.faults] == []


@pytest.fixture
def director(triton_env, scratch):
    with Director(triton_env, scratch) as found:
        yield found
