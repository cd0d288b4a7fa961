"""Drives the machine's own Chromium. Nothing is downloaded."""

import os
import shutil
from contextlib import contextmanager

import pytest
from selenium import webdriver
from selenium.webdriver.chrome.service import Service

from tests.processes import wait_until

_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1360,900",
]
_IS_SETTLED = "return !document.querySelector('[aria-busy], .chart:not(:has(.main-svg))')"


class Browser:
    def __init__(self, driver):
        self.driver = driver

    def open(self, address):
        self.driver.get(address)
        return self.settled()

    def settled(self):
        wait_until(lambda: self.driver.execute_script(_IS_SETTLED), lambda: f"the page:\n{self.text()}")
        return self

    def all(self, selector):
        return self.driver.find_elements("css selector", selector)

    def text(self, selector="body"):
        return "\n".join(element.text for element in self.all(selector))

    def click(self, selector, text=""):
        next(element for element in self.all(selector) if text in element.text).click()
        return self.settled()

    def traces(self, api):
        """What a section's chart has drawn, by name."""
        script = "return arguments[0].data.map(trace => [trace.name, {x: trace.x, y: trace.y}])"
        return dict(self.driver.execute_script(script, self.all(f"[data-api={api}] .chart")[0]))

    def errors(self):
        """Since the last call: exceptions, failed requests, and whatever the content policy has blocked."""
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["level"] == "SEVERE"]


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program or not (driver_program := shutil.which("chromedriver")):
        pytest.skip("no chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in _FLAGS + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, Service(driver_program)) as driver:
        yield Browser(driver)
