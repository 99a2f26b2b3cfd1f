"""Tests of near-miss phrases and prompts, in continuous synthetic speech from unseen speakers."""

import random
import re
import subprocess
import sys
import tracemalloc
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from selenium.webdriver import Keys

from sayso import SaysoError, Store, Verifier, export
from sayso.corpus.synthetic import generate_corpus
from sayso.corpus.synthetic.language import LEXICON, generate_sentence
from sayso.corpus.synthetic.voice import SyntheticVoice
from sayso.decision import enrollment
from sayso.decision.policy import DecisionPolicy
from sayso.evaluation.metrics import compute_eer
from sayso.io.atomic import read_json
from sayso.io.audio import write_wav
from sayso.io.kaldi.archive import read_arrays
from sayso.io.lexicon import Lexicon
from sayso.system.files import DECISIONS_FILE
from sayso.system.trained import FLOOR_SCORE
from sayso.verifier.limits import MAX_ENROLLMENT_SECONDS, MAX_PHRASE_CHARACTERS
from sayso.verifier.prompts import generate_prompt, select_distinguishable_words
from support.browser import start_chromium
from support.deployment import run_cli
from support.miniature import REPOSITORY_ROOT
from support.runs import TINY_CORPUS_SIZE, RecipeRun
from support.service import start_test_service
from support.trees import read_text_table, write_text_table

SAMPLE_RATE = TINY_CORPUS_SIZE.rate
CORPUS_SIZE = replace(
    TINY_CORPUS_SIZE,
    train_speakers=24,
    dev_speakers=8,
    phrases=1,
    train_repetitions=8,
    enrollment=5,
    tests_per_model=4,
    seconds=1.5,
    free_text=True,
)
OPTIONS = ["scorers.neural.min_steps=300", "scorers.neural.max_steps=300", "hmm.gaussians=300", "channels.users=2"]
PHRASE = "open the yellow window"
NEAR_MISSES = ["open the carry window", "open the yellow", "open the yellow window carry", "open the window yellow"]
WORDS = ["open", "follow", "carry", "yellow", "window", "visit"]


class SyntheticSpeaker:
    def __init__(self, index):
        self.rng = np.random.default_rng([77, index])
        self.voice = SyntheticVoice.sample_speaker("fm"[index % 2], self.rng)

    def synthesize_speech(self, text):
        words = [LEXICON[word][0] for word in text.split()]
        return self.voice.synthesize_speech(words, 0.3 + 0.33 * len(words), SAMPLE_RATE, self.rng).samples

    def enroll_for_prompts(self, verifier, words=WORDS):
        texts = [" ".join(self.rng.permutation(words)) for _ in range(3)]
        return verifier.enroll("user", map(self.synthesize_speech, texts), texts=texts, rate=SAMPLE_RATE, replace=True)


@pytest.fixture(scope="module")
def prompted_run(tmp_path_factory):
    """Return a text_dependent run on unique sentences. A third of the eval tests have a mismatched prompt."""
    data_directory, rng = tmp_path_factory.mktemp("prompted") / "data", np.random.default_rng(0)
    generate_corpus(data_directory, CORPUS_SIZE)
    for name in ("dev", "eval"):
        prompts = read_text_table(data_directory / f"{name}_test" / "text")
        mismatched_prompts = {
            test: generate_sentence(CORPUS_SIZE.seconds, rng) for test in list(prompts)[::3] if name == "eval"
        }
        write_text_table(data_directory / f"{name}_test" / "utt2prompt", prompts | mismatched_prompts)
    run = RecipeRun(data_directory, data_directory.parent / "exp", "text_dependent", ("--opt", *OPTIONS))
    run.run_in_process()
    return run


@pytest.fixture(scope="module")
def prompt_bundle(prompted_run, tmp_path_factory):
    return export(prompted_run.output_directory, tmp_path_factory.mktemp("bundle") / "bundle")


@pytest.fixture
def prompt_verifier(prompt_bundle, tmp_path):
    return Verifier(prompt_bundle, tmp_path / "store")


def test_recipe_scores_each_test_against_its_prompt(prompted_run, prompt_bundle):
    """Check the `words` score column, because so small a system often gives targets low speaker scores."""
    test_directory, scores = prompted_run.data_directory / "eval_test", prompted_run.read_scores()
    transcripts, prompts = read_text_table(test_directory / "text"), read_text_table(test_directory / "utt2prompt")
    trials = [line.split() for line in (test_directory / "trials").read_text().splitlines()]
    word_llrs = np.full(len(trials), np.nan)
    for shard in map(read_arrays, prompted_run.output_directory.glob("scores/raw/eval/columns.*.ark")):
        word_llrs[shard["trials"]] = shard["columns"][:, prompt_bundle.policy.phrase_checker.llr_column_index]
    is_target, is_correct_text = np.array(
        [(label == "target", transcripts[name] == prompts[name]) for _, name, label in trials]
    ).T
    final_scores = np.array([scores[model, name] for model, name, _ in trials])
    assert compute_eer(word_llrs[is_target & is_correct_text], word_llrs[is_target & ~is_correct_text]) < 0.1
    assert final_scores[~is_correct_text].max() < 0 < np.median(final_scores[is_target & is_correct_text])


def test_report_includes_near_miss_row(prompted_run):
    channels = read_json(prompted_run.output_directory / DECISIONS_FILE)["channels"]
    accept_count, trial_count = channels["near misses"]["wrong_phrases_accepted"]
    assert trial_count >= 4 and accept_count <= 0.25 * trial_count
    assert "near misses" in (prompted_run.output_directory / "report.html").read_text()


def test_passphrase_with_one_mistake_is_rejected_without_naming_a_word(prompt_verifier):
    accept_counts, phrase_details = Counter(), Counter()
    for speaker in map(SyntheticSpeaker, range(32)):
        prompt_verifier.enroll(
            "user", [speaker.synthesize_speech(PHRASE) for _ in range(3)], PHRASE, rate=SAMPLE_RATE, replace=True
        )
        for text in (PHRASE, *NEAR_MISSES):
            verdict = prompt_verifier.verify("user", speaker.synthesize_speech(text), rate=SAMPLE_RATE)
            accept_counts[text] += verdict.accepted
            phrase_details[verdict.detail] += verdict.reason == "phrase"
    assert accept_counts.pop(PHRASE) >= 24 and sum(accept_counts.values()) <= 4
    assert phrase_details["not the enrolled phrase"] == phrase_details.total() >= 80


def test_detail_does_not_depend_on_how_many_passphrase_words_are_right(prompt_verifier):
    speaker = SyntheticSpeaker(0)
    prompt_verifier.enroll("user", [speaker.synthesize_speech(PHRASE) for _ in range(3)], PHRASE, rate=SAMPLE_RATE)
    for text in ("wash shiny river hide", "open shiny river hide", "open the river hide", "open the yellow hide"):
        samples = speaker.synthesize_speech(text)
        assert prompt_verifier.verify("user", samples, rate=SAMPLE_RATE).detail == "not the enrolled phrase"
        assert prompt_verifier.identify(samples, rate=SAMPLE_RATE).detail == "none of the enrolled users"


def test_enroll_rejects_consistent_word_error_and_warns_of_single_error(prompt_verifier, caplog):
    speaker, extended_phrase = SyntheticSpeaker(1), "open the yellow window carry visit"
    with pytest.raises(SaysoError, match=re.escape("recording 1: not the phrase: something else")):
        prompt_verifier.enroll(
            "user", [speaker.synthesize_speech(extended_phrase) for _ in range(3)], PHRASE, rate=SAMPLE_RATE
        )
    prompt_verifier.enroll(
        "user",
        [speaker.synthesize_speech(text) for text in (PHRASE, extended_phrase, PHRASE, PHRASE)],
        PHRASE,
        rate=SAMPLE_RATE,
    )
    assert (
        "recording 2: something else is said after the word at position 4" in caplog.text
        and "window" not in caplog.text
    )


@pytest.mark.parametrize("is_padded", [False, True])
def test_memory_at_input_limits_is_under_one_gigabyte(prompt_verifier, monkeypatch, is_padded):
    """Extrapolate from a tenth of the limits. The rest of the gigabyte is for the interpreter, JIT and stored audio."""
    scale, max_array_bytes = 10, 600e6
    speaker, rng = SyntheticSpeaker(2), np.random.default_rng(0)
    words = " ".join(generate_sentence(CORPUS_SIZE.seconds, rng) for _ in range(8)).split()
    repeat_count = -(-MAX_PHRASE_CHARACTERS // scale // len(" ".join(words)))
    seconds = MAX_ENROLLMENT_SECONDS / scale / repeat_count
    speech = speaker.voice.synthesize_speech([LEXICON[word][0] for word in words], seconds, SAMPLE_RATE, rng).samples
    samples, phrase = np.tile(speech, repeat_count), " ".join(words * repeat_count)
    check_audio_quality = DecisionPolicy.check_audio_quality
    # So small a system misrecognizes some of 200 words.
    monkeypatch.setattr(enrollment, "find_transcript_errors", lambda *_, **__: ({}, {}))
    if is_padded:  # a second model is then enrolled from the unpadded audio
        monkeypatch.setattr(
            DecisionPolicy,
            "check_audio_quality",
            lambda *args: replace(check_audio_quality(*args), unpadded_samples=samples[100:]),
        )

    def enroll_and_verify():
        prompt_verifier.enroll("user", [samples], phrase, rate=SAMPLE_RATE, replace=True)
        return prompt_verifier.verify("user", samples, rate=SAMPLE_RATE)

    assert enroll_and_verify().score > FLOOR_SCORE  # also excludes compilation from the measurement
    tracemalloc.start()
    try:
        enroll_and_verify()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes * MAX_ENROLLMENT_SECONDS * SAMPLE_RATE / len(samples) < max_array_bytes


def test_verify_accepts_only_target_speaker_with_correct_prompt(prompt_verifier):
    accept_counts = Counter()
    for speaker, impostor in zip(map(SyntheticSpeaker, range(8)), map(SyntheticSpeaker, range(1, 9))):
        assert speaker.enroll_for_prompts(prompt_verifier).phrase == ""
        assert set(prompt_verifier.prompt("user").split()) <= set(WORDS)
        first_word, *other_words, unused_word = speaker.rng.permutation(WORDS)[:5]
        prompt = " ".join([first_word, *other_words])
        for trial_type, test_speaker, words in (
            ("right", speaker, [first_word, *other_words]),
            ("impostor", impostor, [first_word, *other_words]),
            ("near", speaker, [unused_word, *other_words]),
            ("replay", speaker, [*other_words, first_word]),
        ):
            accept_counts[trial_type] += prompt_verifier.verify(
                "user", test_speaker.synthesize_speech(" ".join(words)), prompt=prompt, rate=SAMPLE_RATE
            ).accepted
    assert accept_counts.pop("right") >= 6 and sum(accept_counts.values()) <= 1


def test_prompt_is_required_only_for_prompted_users(prompt_verifier):
    speaker = SyntheticSpeaker(2)
    speaker.enroll_for_prompts(prompt_verifier)
    prompt_verifier.enroll("fixed", [speaker.synthesize_speech(PHRASE)], PHRASE, rate=SAMPLE_RATE)
    arguments = {"recording": speaker.synthesize_speech(PHRASE), "rate": SAMPLE_RATE}
    for call, message in (
        (lambda: prompt_verifier.verify("user", **arguments), "has no passphrase"),
        (lambda: prompt_verifier.verify("user", prompt=" ", **arguments), "no words"),
        (lambda: prompt_verifier.verify("user", prompt="open", **arguments), "too few possibilities"),
        (lambda: prompt_verifier.verify("user", prompt="open the xyzzy window", **arguments), "not in the lexicon"),
        (lambda: prompt_verifier.prompt("user", words=2), "too few possibilities"),
        (lambda: prompt_verifier.verify("fixed", prompt=PHRASE, **arguments), "not enrolled for prompts"),
        (lambda: prompt_verifier.prompt("fixed"), "not enrolled for prompts"),
        (
            lambda: prompt_verifier.enroll("new", [arguments["recording"]], texts=[PHRASE] * 2, rate=SAMPLE_RATE),
            "one text for each",
        ),
        (
            lambda: prompt_verifier.enroll("new", [arguments["recording"]], texts=PHRASE, rate=SAMPLE_RATE),
            "texts must be a list",
        ),
        (lambda: prompt_verifier.enroll("new", [arguments["recording"]], texts=[1]), "only strings, got int"),
        (lambda: prompt_verifier.enroll("new", [arguments["recording"]], PHRASE, texts=[PHRASE]), "not both"),
    ):
        with pytest.raises(SaysoError, match=message):
            call()


def test_small_vocabulary_warns_at_enrollment_and_prevents_prompts(prompt_verifier, caplog):
    SyntheticSpeaker(3).enroll_for_prompts(prompt_verifier, WORDS[:3])
    assert "cannot be prompted" in caplog.text
    with pytest.raises(SaysoError, match="too few possibilities"):
        prompt_verifier.prompt("user")


def test_enroll_rejects_texts_without_prompt_support(verifier):
    with pytest.raises(SaysoError, match="cannot check a prompt"):
        SyntheticSpeaker(0).enroll_for_prompts(verifier)


def test_commands_enroll_prompt_and_verify_prompted_user(prompt_bundle, tmp_path):
    speaker, texts = SyntheticSpeaker(4), [" ".join(WORDS), " ".join(WORDS[::-1]), " ".join(sorted(WORDS))]
    flags, paths = ("--bundle", prompt_bundle.folder, "--store", tmp_path / "store", "--user", "u"), []
    for index, text in enumerate(texts):
        paths.append(tmp_path / f"{index}.wav")
        write_wav(paths[-1], speaker.synthesize_speech(text), SAMPLE_RATE)
    run_cli("enroll", *flags, *(argument for text in texts for argument in ("--text", text)), *paths)
    prompt = run_cli("prompt", *flags, "--words", 7).stdout.strip()
    assert len(prompt.split()) == 7
    assert (
        "rejected: not the prompt" in run_cli("verify", *flags, "--prompt", prompt, paths[0], expected_status=1).stdout
    )
    run_cli("verify", *flags, "--prompt", texts[0], paths[0])


def test_prompted_user_remains_prompted_after_add_and_is_not_identified(prompt_bundle, tmp_path):
    speaker, verifier = SyntheticSpeaker(0), Verifier(prompt_bundle, Store(tmp_path, keep_audio=True))
    texts = speaker.enroll_for_prompts(verifier).texts
    recording = speaker.synthesize_speech(PHRASE)
    with pytest.raises(SaysoError, match="one text for each"):
        verifier.add_recordings("user", [recording], rate=SAMPLE_RATE)
    updated_user = verifier.add_recordings("user", [recording], texts=[PHRASE], rate=SAMPLE_RATE)
    assert (updated_user.phrase, updated_user.texts) == ("", (*texts, PHRASE))
    assert not verifier.identify(recording, rate=SAMPLE_RATE, threshold=-99)


def test_service_accepts_one_response_per_issued_prompt(prompt_verifier, tmp_path):
    def post_response(prompt, content=None):
        write_wav(tmp_path / "response.wav", speaker.synthesize_speech(prompt), SAMPLE_RATE)
        return client.post("/verify", user="user", prompt=prompt, recording=content or tmp_path / "response.wav")

    (speaker := SyntheticSpeaker(0)).enroll_for_prompts(prompt_verifier)
    with start_test_service(
        prompt_verifier.store.folder, prompt_verifier.bundle.folder, max_failures=2, threshold=-99
    ) as client:
        prompt = client.post("/prompt", user="user").body["prompt"]
        assert post_response(prompt_verifier.prompt("user", words=5)).status == 410
        assert post_response(prompt).body["accepted"] and post_response(prompt).status == 410
        for _ in range(2):  # an undecodable response counts as a failure, so that prompts cannot be enumerated
            assert post_response(client.post("/prompt", user="user").body["prompt"], b"no audio").status == 422
        assert client.post("/prompt", user="user").status == 429


def test_page_enrolls_prompted_user_and_highlights_failed_word(prompt_bundle, tmp_path, monkeypatch):
    speaker = SyntheticSpeaker(0)
    monkeypatch.setattr("sayso.verifier.api.generate_prompt", lambda *_: "open follow yellow window visit")
    with start_test_service(tmp_path / "store", prompt_bundle.folder) as client, start_chromium(tmp_path) as page:
        page.open_url(client)
        page.wait_for_text("#modes", "Random words")
        page.driver.execute_script("let seed = 1; Math.random = () => (seed = (seed * 37) % 101) / 101")
        page.send_keys(Keys.TAB, "user", Keys.TAB, Keys.DOWN, Keys.TAB, " ".join(WORDS))
        page.check_rendering("prompted enrollment")
        page.send_keys(Keys.ENTER)
        for recording_number in (1, 2, 3):
            page.wait_for_text("#step", f"{recording_number} of 3")
            page.record_audio(speaker.synthesize_speech(page.find_element("#say").text), SAMPLE_RATE)
        page.press_button("Verify")
        page.wait_for_text("#step", "Within 60 seconds")
        page.record_audio(
            speaker.synthesize_speech(page.find_element("#say").text.replace("yellow", "carry")), SAMPLE_RATE
        )
        page.wait_for_text("#headline", "Rejected")
        page.check_rendering("failed word")
        assert page.find_element("mark").text == "yellow" and "'yellow' is wrong" in page.find_element("#reason").text


def test_generate_prompt_is_uniform_and_ignores_seeds():
    def generate_prompts():
        random.seed(0), np.random.seed(0)
        return [generate_prompt("abcde").split() for _ in range(500)]

    prompts = generate_prompts()
    assert prompts != generate_prompts() and {len(prompt) for prompt in prompts} == {5}  # 5 * 4**3 is too few
    assert all(previous_word != word for prompt in prompts for previous_word, word in pairwise(prompt))
    assert all(60 < count < 140 for position_words in zip(*prompts) for count in Counter(position_words).values())


def test_select_distinguishable_words_drops_homophones_and_single_phones():
    lexicon = Lexicon({"to": [("T", "UW")], "two": [("T", "UW")], "a": [("AH",)], "no": [("N", "OW")]})
    assert select_distinguishable_words(["two a", "no to"], lexicon) == ["no", "to"]


def test_field_benchmark_counts_near_misses_in_connected_speech(prompt_bundle, prompted_run):
    command = [
        sys.executable,
        REPOSITORY_ROOT / "tests/benchmarks/field.py",
        prompt_bundle.folder,
        prompted_run.data_directory,
    ]
    process = subprocess.run([*command, "sentences", "--set", "eval"], capture_output=True, text=True)
    rates = {trial_type: float(rate) for trial_type, rate in re.findall(r"([a-z]+) ([\d.]+) of \d+", process.stdout)}
    assert list(rates) == ["refused", "rejected", "phrase", "wrong", "swapped", "added", "missing"], process.stderr
    assert rates["phrase"] < 50 and max(rates["wrong"], rates["missing"]) < 20
