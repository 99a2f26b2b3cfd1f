#!/usr/bin/env python3
"""Write the stored-format fixtures of a release: bundles, stores, synthetic audio, and the release's verdicts.

Only the command line of the release in CHECKOUT is used, run by this Python. Each fixture goes to
tests/fixtures/format_N/NAME, where N is the format of its bundle. An existing fixture is never overwritten.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

OUTPUT_DIRECTORY = Path(__file__).resolve().parents[1] / "fixtures"
MIN_MARGIN = 1.0  # between each score and the default threshold
TRIAL_TYPES = {"genuine": "TC", "impostor": "IC", "wrong_phrase": "TW"}

# Arguments of local/prepare.sh.
TRAINING_CORPUS = "--rate 8000 --train-speakers 20 --dev-speakers 12"
PASSPHRASE_CORPUS = f"{TRAINING_CORPUS} --eval-speakers 4 --phrases 2 --tests-per-model 2"
FREE_SPEECH_CORPUS = f"{TRAINING_CORPUS} --eval-speakers 16 --phrases 1 --train-repetitions 12 --seconds 5 --free-text"
STARTER_CORPUS = "--train-speakers 2 --dev-speakers 0 --eval-speakers 4 --phrases 2 --tests-per-model 2"

# Values of run.sh's --opt. One is omitted if the release's configuration lacks the scorer that it names.
HMM_OPTIONS = ("hmm.gaussians=80", "hmm.rounds=4", "hmm.updates=1")
NEURAL_OPTIONS = tuple(f"scorers.neural.{option}" for option in ("width=32", "min_steps=150", "max_steps=150"))
XVECTOR_OPTIONS = tuple(
    f"scorers.xvector.{option}" for option in ("width=16", "pooled_width=32", "min_steps=60", "max_steps=60")
)
SUPERVECTOR_OPTIONS = tuple(
    f"scorers.{scorer}.{option}" for scorer in ("linear", "mel") for option in ("gaussians=16", "backend.nuisance=20")
)
CHANNEL_OPTIONS = ("channels.random=8", "channels.users=0")


@dataclass(frozen=True)
class FixtureSpec:
    """A system of conf/ that is trained with `options`, or a starter if `starter_flags` is not None."""

    corpus_arguments: str
    options: tuple[str, ...] = ()
    starter_flags: tuple[str, ...] | None = None

    @property
    def is_text_dependent(self):
        return "--free-text" not in self.corpus_arguments


FIXTURES = {
    "gmm_hmm": FixtureSpec(PASSPHRASE_CORPUS, HMM_OPTIONS),
    "text_dependent": FixtureSpec(PASSPHRASE_CORPUS, (*HMM_OPTIONS, *NEURAL_OPTIONS, "scorers.gmm_hmm.gaussians=40")),
    "text_independent": FixtureSpec(
        FREE_SPEECH_CORPUS, (*SUPERVECTOR_OPTIONS, *XVECTOR_OPTIONS, "augment.train_copies=1")
    ),
    "starter_passphrase": FixtureSpec(STARTER_CORPUS, starter_flags=()),
    "starter_free_speech": FixtureSpec(f"{STARTER_CORPUS} --seconds 2 --free-text", starter_flags=("--free-speech",)),
}


class Release:
    """The command line of the release in `checkout`."""

    def __init__(self, checkout):
        self.checkout = checkout
        self.environment = os.environ | {"PYTHONPATH": str(checkout / "steps/libs"), "SAYSO_VENV": sys.prefix}
        if self.run_command("git", "status", "--porcelain", "--untracked-files=no"):
            sys.exit(f"checkout {checkout} has uncommitted changes. Give an unmodified checkout of a release.")
        self.commit = self.run_command("git", "rev-parse", "HEAD").strip()
        self.help_text = self.run_sayso("--help") + self.run_sayso("enroll", "--help")

    def run_command(self, *arguments, allowed_statuses=(0,)):
        """Run `arguments` in the checkout, and return the standard output."""
        command = [str(argument) for argument in arguments]
        process = subprocess.run(command, cwd=self.checkout, env=self.environment, capture_output=True, text=True)
        if process.returncode not in allowed_statuses:
            sys.exit(f"{' '.join(command)} exited with status {process.returncode}:\n{process.stdout}{process.stderr}")
        return process.stdout

    def run_sayso(self, *arguments, allowed_statuses=(0,)):
        return self.run_command(sys.executable, "-m", "sayso", *arguments, allowed_statuses=allowed_statuses)

    def has_argument(self, name):
        """Return whether `name` is a subcommand of sayso or a flag of `sayso enroll`."""
        return name in self.help_text.split()

    def has_scorer(self, system, scorer):
        return f"\n  {scorer}:" in (self.checkout / "conf" / f"{system}.yaml").read_text(encoding="utf-8")


def read_rows(path):
    return [line.split() for line in path.read_text(encoding="utf-8").splitlines()]


def read_table(path):
    """Return a Kaldi table as {key: the remaining fields}."""
    return {key: " ".join(fields) for key, *fields in read_rows(path)}


def write_bundle(release, name, data_directory, experiment_directory, bundle_directory):
    spec = FIXTURES[name]
    if spec.starter_flags is not None:
        release.run_sayso("pretrained", bundle_directory, *spec.starter_flags)
        return
    options = [
        option
        for option in spec.options
        if not option.startswith("scorers.") or release.has_scorer(name, option.split(".")[1])
    ]
    if (release.checkout / "docs/channels.md").exists():
        options += CHANNEL_OPTIONS
    flags = ["--system", name, "--data", data_directory, "--exp", experiment_directory, "--stage", 1, "--stop-stage", 5]
    release.run_command("./run.sh", *flags, "--nj", 1, *(f"--opt={option}" for option in options))
    release.run_sayso("export", experiment_directory / name, bundle_directory)


def select_trials(release, bundle_directory, data_directory):
    """Return the eval model with the highest target score, and {test name: utterance id} for it.

    The genuine test is the model's highest-scoring target. Each other test is its lowest-scoring trial of that type.
    """
    test_directory = data_directory / "eval_test"
    output = release.run_sayso(
        "score", "--bundle", bundle_directory, "--nj", 1, data_directory / "eval_enroll", test_directory, "-"
    )
    scores = {(model, test): float(score) for model, test, score in map(str.split, output.splitlines())}
    trials = sorted(
        (scores[model, test], model, test, trial_type[0] if trial_type else "TC" if label == "target" else "IC")
        for model, test, label, *trial_type in read_rows(test_directory / "trials")
    )
    _, best_model, genuine_test, _ = next(trial for trial in reversed(trials) if trial[3] == "TC")
    tests = {trial_type: test for _, model, test, trial_type in reversed(trials) if model == best_model}
    tests["TC"] = genuine_test
    return best_model, {name: tests[trial_type] for name, trial_type in TRIAL_TYPES.items() if trial_type in tests}


def record_user(release, fixture_directory, user):
    """Enroll `user`, a record of verdicts.json, and return it with the verdict of each of its tests."""
    flags = ["--bundle", fixture_directory / "bundle", "--store", fixture_directory / "store", "--user", user["id"]]
    enroll_flags = [f"--text={text}" for text in user.get("texts", [])]
    enroll_flags += ["--phrase", user["phrase"]] if "phrase" in user else []
    enroll_flags += ["--keep-audio"] if user.get("keep_audio") else []
    release.run_sayso("enroll", *flags, *enroll_flags, *(fixture_directory / path for path in user["recordings"]))
    prompt_flags = ["--prompt", user["prompt"]] if "prompt" in user else []
    verdicts = {}
    for test_name in TRIAL_TYPES:
        if (path := fixture_directory / "audio" / f"{test_name}.wav").exists():
            output = release.run_sayso("verify", *flags, *prompt_flags, "--json", path, allowed_statuses=(0, 1))
            verdicts[test_name] = verdict = json.loads(output)
            print(f"{fixture_directory.name}, {user['id']}, {test_name}: {output}", end="", flush=True)
            is_genuine = test_name == "genuine"
            margin = (verdict["score"] - verdict["threshold"]) * (1 if is_genuine else -1)
            if verdict["accepted"] != is_genuine or verdict["reason"] == "unusable_audio" or margin < MIN_MARGIN:
                sys.exit(f"The {test_name} test needs the right decision by a margin >= {MIN_MARGIN}. Edit FIXTURES.")
            del verdict["detail"]  # a later release may reword it
    return user | {"verdicts": verdicts}


def write_fixture(release, name, work_directory):
    """Write the fixture `name` under `work_directory`, and return its directory."""
    spec = FIXTURES[name]
    data_directory, fixture_directory = work_directory / "data" / name, work_directory / "fixtures" / name
    shutil.rmtree(fixture_directory, ignore_errors=True)
    (fixture_directory / "audio").mkdir(parents=True)
    release.run_command("local/prepare.sh", data_directory, *spec.corpus_arguments.split())
    write_bundle(release, name, data_directory, work_directory / "exp", fixture_directory / "bundle")
    model, tests = select_trials(release, fixture_directory / "bundle", data_directory)

    def copy_audio(utterance, file_stem):
        (source,) = data_directory.glob(f"wav/*/{utterance}.wav")
        shutil.copyfile(source, fixture_directory / "audio" / f"{file_stem}.wav")
        return f"audio/{file_stem}.wav"

    for test_name, utterance in tests.items():
        copy_audio(utterance, test_name)
    utterances = read_table(data_directory / "eval_enroll/model2utt")[model].split()
    transcripts = read_table(data_directory / "eval_enroll/text")
    user = {"id": "user", "recordings": [copy_audio(utterance, utterance) for utterance in utterances]}
    if spec.is_text_dependent:
        user["phrase"] = transcripts[utterances[0]]
    users = [user]
    if name == "text_dependent" and release.has_argument("--keep-audio"):
        users.append(user | {"id": "stored_audio", "keep_audio": True})
    if name == "text_dependent" and release.has_argument("prompt"):
        speakers = read_table(data_directory / "eval_enroll/utt2spk")
        speaker_utterances = [utterance for utterance in speakers if speakers[utterance] == speakers[utterances[0]]]
        recordings = [copy_audio(utterance, utterance) for utterance in speaker_utterances]
        texts = [transcripts[utterance] for utterance in speaker_utterances]
        users.append({"id": "prompted", "recordings": recordings, "texts": texts, "prompt": user["phrase"]})
    record = {"commit": release.commit, "users": [record_user(release, fixture_directory, user) for user in users]}
    (fixture_directory / "verdicts.json").write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    return fixture_directory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, metavar="CHECKOUT", help="an unmodified git checkout of the release")
    parser.add_argument("--only", nargs="+", choices=FIXTURES, default=list(FIXTURES), help="default: all")
    parser.add_argument("--work", type=Path, help="keep this release's corpora and experiments here, for a rerun")
    parser.add_argument("--output", type=Path, default=OUTPUT_DIRECTORY, help="default: tests/fixtures")
    arguments = parser.parse_args()
    release = Release(arguments.checkout.resolve())
    with TemporaryDirectory() as temporary_directory:
        for name in arguments.only:
            if FIXTURES[name].starter_flags is not None and not release.has_argument("pretrained"):
                print(f"{name}: skipped, because this release has no starters.")
                continue
            fixture_directory = write_fixture(release, name, Path(arguments.work or temporary_directory).resolve())
            manifest = json.loads((fixture_directory / "bundle/bundle.json").read_text(encoding="utf-8"))
            destination = arguments.output / f"format_{manifest['format']}" / name
            if destination.exists():
                print(f"{name}: not copied, because {destination} exists.")
            else:
                shutil.copytree(fixture_directory, destination)


if __name__ == "__main__":
    main()
