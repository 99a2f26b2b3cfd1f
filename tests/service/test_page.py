import numpy as np
import pytest
from selenium.webdriver import Keys

from benchmarks.service_client import ServiceClient, start_service_process
from sayso import Store
from sayso.io.audio import read_audio
from support.browser import DESKTOP_VIEWPORT, start_chromium
from support.service import (
    BUNDLE_DIRECTORY,
    ENROLLMENT_AUDIO_PATHS,
    IMPOSTOR_AUDIO_PATH,
    PHRASE,
    TARGET_AUDIO_PATH,
    TOKEN,
    enroll_test_user,
    start_test_service,
)

USER_ID = "<img src=x> Ada"
TRACK_PEAK_LEVEL_SCRIPT = """
window.peakDb = -1000;  // WebDriver would return -Infinity as null
new MutationObserver(() => (peakDb = Math.max(peakDb, arguments[0].value))).observe(arguments[0], {attributes: true});
"""


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    with start_chromium(tmp_path_factory.mktemp("browser")) as browser_page:
        yield browser_page


def record_file(page, path):
    page.record_audio(*read_audio(path)[:2])


def test_page_enrolls_verifies_and_removes_user_by_keyboard_on_phone(page, tmp_path):
    with start_test_service(tmp_path, threshold=1) as client:
        page.open_url(client)
        page.wait_for_text("#news", "Nobody")
        page.send_keys(Keys.TAB, USER_ID, Keys.TAB, "xyzzy", Keys.ENTER)
        page.wait_for_text("#enroll-trouble", "xyzzy")
        page.check_rendering("unknown word")
        page.send_keys(Keys.BACKSPACE * 5, PHRASE, Keys.ENTER)
        page.wait_for_text("#step", "1 of 3")
        page.driver.execute_script(TRACK_PEAK_LEVEL_SCRIPT, page.find_element("#level"))
        record_file(page, ENROLLMENT_AUDIO_PATHS[0])
        page.wait_until(lambda: page.driver.execute_script("return peakDb") > -50)
        page.check_rendering("listening")
        page.wait_for_text("#step", "2 of 3")
        page.record_audio(np.zeros(800), 8000)
        page.press_button("Stop")
        page.wait_for_text("#step", "3 of 3")
        record_file(page, ENROLLMENT_AUDIO_PATHS[1])
        page.wait_for_text("#reason", "Recording 2")
        page.check_rendering("enrollment error")
        page.press_button("Try again")
        page.wait_for_text("#step", "2 of 3")  # only the silent recording is requested again
        record_file(page, ENROLLMENT_AUDIO_PATHS[0])
        page.press_button("Verify")
        assert [(user.user, len(user.texts)) for user in Store(tmp_path).users()] == [(USER_ID, 3)]

        record_file(page, TARGET_AUDIO_PATH)
        page.wait_for_text("#headline", "Accepted")
        page.check_rendering("accepted")
        page.press_button("Try again")
        record_file(page, IMPOSTOR_AUDIO_PATH)
        page.wait_for_text("#headline", "Rejected")
        assert page.find_element("#reason").text.startswith("Not the enrolled")
        page.check_rendering("rejected")

        page.send_keys(Keys.ESCAPE)
        page.wait_for_text("#users", USER_ID)
        page.check_rendering("users")
        page.find_element(".remove").send_keys(Keys.ENTER)
        page.driver.switch_to.alert.accept()
        page.wait_for_text("#news", f"Removed {USER_ID}")
        assert Store(tmp_path).users() == []
        resource_urls = page.driver.execute_script(
            "return performance.getEntriesByType('resource').map(entry => entry.name)"
        )
        assert resource_urls and all(url.startswith(page.driver.current_url) for url in resource_urls)


def test_page_reads_generated_token_from_url_and_removes_it(page, tmp_path):
    with start_service_process(BUNDLE_DIRECTORY, tmp_path, "--nj", 1) as (client, _):
        page.open_url(enroll_test_user(client))
        page.wait_for_text("#users", "ada")
        assert page.driver.current_url == f"http://127.0.0.1:{client.port}/"
        page.driver.refresh()
        page.wait_for_text("#users", "ada")
        # Only the fragment differs, so the page is not reloaded.
        page.open_url(ServiceClient(client.port, "an-outdated-token"))
        page.wait_for_text("#trouble", "not the token")
        assert "#" not in page.driver.current_url


def test_page_requests_token_and_reports_denied_microphone(page, tmp_path):
    with start_test_service(tmp_path) as client:
        enroll_test_user(client)
        page.open_url(ServiceClient(client.port), DESKTOP_VIEWPORT, microphone_permission="denied", color_scheme="dark")
        page.wait_for_text("#unlock", "needs the token")
        page.send_keys(TOKEN[:-1], Keys.ENTER)
        page.wait_for_text("#trouble", "not the token")
        page.send_keys(TOKEN[-1], Keys.ENTER)
        page.wait_for_text("#users", "ada")
        page.check_rendering("desktop")
        page.find_element(".verify").click()
        page.press_button("Record")
        page.wait_for_text("#reason", "microphone is blocked")
        page.check_rendering("denied")
