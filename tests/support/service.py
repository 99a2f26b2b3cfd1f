"""An in-process HTTP service on a stored bundle, which requires no training."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

from benchmarks.service_client import ServiceClient
from sayso.service.options import ServiceOptions
from sayso.service.server import open_http_server
from support.runs import REPOSITORY_ROOT

BUNDLE_DIRECTORY = REPOSITORY_ROOT / "tests/verifier/format_2/gmm_hmm/bundle"
AUDIO_DIRECTORY = REPOSITORY_ROOT / "tests/verifier/format_2/audio"
ENROLLMENT_AUDIO_PATHS, PHRASE = sorted(AUDIO_DIRECTORY.glob("enrol*.wav")), "open"
TARGET_AUDIO_PATH, IMPOSTOR_AUDIO_PATH = ENROLLMENT_AUDIO_PATHS[0], AUDIO_DIRECTORY / "IC.wav"
TOKEN = "a-token-only-for-tests"


@contextmanager
def start_test_service(store, bundle=BUNDLE_DIRECTORY, **options):
    settings = ServiceOptions(str(bundle), str(store), port=0, **options)
    with ThreadPoolExecutor(1) as executor, open_http_server(settings, TOKEN, executor) as (address, _):
        yield ServiceClient(urlsplit(address).port, TOKEN)


def enroll_test_user(client, user="ada", **fields):
    response = client.post("/enroll", user=user, phrase=PHRASE, recordings=ENROLLMENT_AUDIO_PATHS, **fields)
    assert response.status == 201, response
    return client
