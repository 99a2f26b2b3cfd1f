"""Headless Chromium driver for the web page, with a file as the microphone.

Screenshots are saved to the directory $SAYSO_SCREENSHOTS, if it is set.
"""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from sayso.io.audio import resample_audio, write_wav

MOBILE_VIEWPORT, DESKTOP_VIEWPORT = (360, 740), (1100, 800)
CHROMIUM_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--use-fake-device-for-media-stream",
]


@contextmanager
def start_chromium(work_directory):
    browser_path, driver_path = shutil.which("chromium"), shutil.which("chromedriver")
    if not (browser_path and driver_path):
        (pytest.fail if os.environ.get("SAYSO_REQUIRE_CHROMIUM") else pytest.skip)(
            "chromium or chromedriver is missing"
        )
    options, microphone_path = webdriver.ChromeOptions(), work_directory / "microphone.wav"
    options.binary_location = browser_path
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    path_flags = [
        f"--use-file-for-fake-audio-capture={microphone_path}%noloop",
        f"--user-data-dir={work_directory / 'profile'}",
    ]
    for flag in [*CHROMIUM_FLAGS, *path_flags, *["--no-sandbox"] * (os.geteuid() == 0)]:
        options.add_argument(flag)
    with (
        patch.dict(os.environ, no_proxy="localhost,127.0.0.1", SE_OFFLINE="true", SE_AVOID_STATS="true"),
        webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as web_driver,
    ):
        yield Page(web_driver, microphone_path)


class Page:
    def __init__(self, driver, microphone_path):
        self.driver, self.microphone_path = driver, microphone_path

    def open_url(self, client, size=MOBILE_VIEWPORT, microphone_permission="granted", color_scheme="light"):
        origin, send_cdp_command = f"http://127.0.0.1:{client.port}", self.driver.execute_cdp_cmd
        send_cdp_command(
            "Browser.setPermission",
            {"origin": origin, "permission": {"name": "microphone"}, "setting": microphone_permission},
        )
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": size == MOBILE_VIEWPORT}
        send_cdp_command("Emulation.setDeviceMetricsOverride", metrics)
        send_cdp_command(
            "Emulation.setEmulatedMedia", {"features": [{"name": "prefers-color-scheme", "value": color_scheme}]}
        )
        self.driver.get(f"{origin}/#token={client.token}" if client.token else origin)
        self.viewport_width = size[0]

    def find_element(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def wait_until(self, condition):
        WebDriverWait(self.driver, 40, 0.1).until(lambda _: condition(), self.find_element("body").text)

    def wait_for_text(self, selector, expected_text):
        self.wait_until(lambda: expected_text in self.find_element(selector).text)

    def send_keys(self, *keys):
        """Send `keys` to the focused element."""
        webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    def press_button(self, label):
        """Wait until the dialog's button shows `label`, then activate it with the space key."""
        self.wait_for_text("#act", label)
        self.send_keys(" ")

    def record_audio(self, samples, sample_rate):
        """Record `samples` through the fake microphone.

        The page must detect the end of speech itself. Chromium rereads the file whenever the microphone is opened.
        """
        leading_silence = np.zeros(sample_rate // 2)  # playback starts shortly before recording
        write_wav(self.microphone_path, resample_audio(np.r_[leading_silence, samples], sample_rate, 48000), 48000)
        self.press_button("Record")

    def check_rendering(self, name):
        """Assert that no element overflows the viewport horizontally, and that no script or policy error was logged."""
        if screenshot_directory := os.environ.get("SAYSO_SCREENSHOTS"):
            self.driver.save_screenshot(Path(screenshot_directory, f"{name}.png"))
        right_edge_script = (
            "return Math.max(...[...document.querySelectorAll('*')].map(e => e.getBoundingClientRect().right))"
        )
        assert self.driver.execute_script(right_edge_script) <= self.viewport_width
        assert [entry for entry in self.driver.get_log("browser") if entry["source"] != "network"] == []
