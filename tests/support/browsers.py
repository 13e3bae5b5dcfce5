"""The dashboard in a real Chromium."""

import os
import re
from pathlib import Path

from playwright.sync_api import expect

from support import run, user_environment

SECONDS = 60
# These two names lead to loopback, and no other leads anywhere.
NAMES = "MAP other.example 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
FLAGS = [f"--host-resolver-rules={NAMES}", "--no-proxy-server"]
expect.set_options(timeout=SECONDS * 1000)


class Tab:
    def __init__(self, page, url):
        self.page, self.url, self.faults = page, url, []
        page.set_default_timeout(SECONDS * 1000)
        page.on("pageerror", lambda error: self.faults.append(error.message))
        page.on("console", self._hear)
        page.on("request", self._see)
        page.goto(url)
        self.trial, self.key = page.locator("#trial"), page.locator("#key")

    def _hear(self, message):
        """A refusal, or a server that is away, is the page's to deal with."""
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.faults.append(message.text)

    def _see(self, request):
        if not request.url.removeprefix("blob:").startswith(self.url):
            self.faults.append(f"it asked for {request.url}")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def _titled(self, kind, part, text):
        title = self.page.locator(f"{part}", has_text=re.compile(f"^{re.escape(text)}$"))
        return self.page.locator(kind).filter(has=title)

    def profile(self, name):
        return self._titled(".profile", "h3", name)

    def state_of(self, profile):
        return self.profile(profile).locator(".heading .state")

    def member(self, profile, model):
        return self.profile(profile).locator("li", has_text=f"{model} on ")

    def gauge(self, title):
        return self._titled(".gauge", "[data-part=title]", title)

    def mib(self, title):
        return int(self.gauge(title).get_by_role("meter").get_attribute("aria-valuenow"))

    def row(self, model):
        return self._titled("tbody tr", "th", model)

    def part(self, name):
        return self.trial.locator(f"[data-part={name}]")

    def give_key(self, title, key):
        expect(self.key.get_by_role("heading")).to_have_text(title)
        expect(self.key).to_be_visible()
        self.key.locator("input").fill(key)
        self.page.keyboard.press("Enter")

    def open_trial(self, model):
        self.page.keyboard.press("Escape")
        self.button(f"Try {model}").click()
        expect(self.part("curl")).to_contain_text("curl")

    def send(self):
        """Gives the text of the answer."""
        self.button("Send").click()
        expect(self.part("time")).not_to_have_text("Waiting…")
        expect(self.part("problem")).to_be_empty(timeout=1)
        return self.part("answer").inner_text()

    def by_curl(self, directory, **variables):
        """What the command that it shows prints."""
        environment = user_environment(directory, **variables)
        return run(
            "sh", "-c", self.part("curl").inner_text(), cwd=directory, env=environment
        ).stdout

    def overflows(self):
        return self.page.evaluate("document.documentElement.scrollWidth > innerWidth")

    def picture(self, name):
        """With DASHBOARD_PICTURES=DIRECTORY, for a person to look at."""
        if directory := os.environ.get("DASHBOARD_PICTURES"):
            self.page.screenshot(path=Path(directory, f"{name}.png"))
