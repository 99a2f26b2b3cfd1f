"""Subcommand handlers. Their docstrings are the --help texts."""

import json
import logging
import shlex
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict
from functools import wraps

import sayso
from sayso.core.errors import SaysoError

EXIT_ACCEPT, EXIT_REJECT, EXIT_ERROR = 0, 1, 2
log = logging.getLogger("sayso")


def _preload_numba[Result](command: Callable[[Namespace], Result]) -> Callable[[Namespace], Result]:
    """Wrap `command`, which reads one recording, to preload numba and pause garbage collection."""

    @wraps(command)
    def run_command(args: Namespace) -> Result:
        from sayso.core.jit import pause_garbage_collection, preload_numba

        with pause_garbage_collection():
            preload_numba()
            return command(args)

    return run_command


def run_init(args: Namespace) -> None:
    """Create a recipe directory with a runnable run.sh."""
    from sayso.cli.new_recipe import create_recipe

    recipe_directory = args.recipe_directory
    create_recipe(recipe_directory, args.example)
    run_script = shlex.quote(str(recipe_directory / "run.sh") if recipe_directory.name else "./run.sh")
    next_step = (
        f"{recipe_directory / 'README.md'} has the instructions."
        if args.example
        else f"Run the demo with: {run_script}"
    )
    log.info("Created a recipe in %s. %s", recipe_directory, next_step)


def run_upgrade(args: Namespace) -> None:
    """Update the scripts of a recipe from an earlier `sayso init`. Preserves conf/, local/ and edited files."""
    from sayso.cli.upgrade_recipe import upgrade_recipe

    upgrade_recipe(args.recipe_directory)
    log.info("The recipe in %s is up to date.", args.recipe_directory)


def run_compile(args: Namespace) -> None:
    """Compile the JIT kernels ahead of their first use. Run it when building an image or a read-only installation."""
    from sayso.core.jit_cache import get_jit_cache_directory
    from sayso.training.warm_up import warm_up_training
    from sayso.verifier.warm_up import warm_up_verifier

    if (cache_directory := get_jit_cache_directory()) is None:
        raise SaysoError("No JIT cache directory is writable. Set NUMBA_CACHE_DIR to a writable directory.")
    warm_up_verifier()
    warm_up_training()
    log.info("The compiled code is in %s.", cache_directory)


def run_export(args: Namespace) -> None:
    """Write a trained system as a self-contained bundle."""
    bundle = sayso.export(args.experiment, args.bundle, replace=args.replace)
    log.info("Wrote the bundle %s (%s).", args.bundle, bundle.identity[:8])
    if bundle.thresholds is not None:
        threshold, false_reject_percent = (
            bundle.thresholds.get_threshold(),
            100 * bundle.thresholds.get_false_reject_rate(),
        )
        log.info(
            "The default threshold is %.3f, with a false-reject rate of %.1f%% on dev.", threshold, false_reject_percent
        )


def run_pretrained(args: Namespace) -> None:
    """Write a pretrained bundle, which needs no corpus and learns each passphrase at enrollment."""
    bundle = sayso.pretrained(
        args.bundle,
        free_speech=args.free_speech,
        embedding_model=args.embedding_model,
        embedding_family=args.embedding_family,
        replace=args.replace,
    )
    log.info("Wrote the bundle %s (%s).", args.bundle, bundle.identity[:8])


def run_calibrate(args: Namespace) -> None:
    """Refit a bundle's thresholds on recordings of at least 5 speakers. Enrollments remain valid."""
    print(sayso.calibrate(args.bundle, args.recordings))


def run_score(args: Namespace) -> None:
    """Score a trial list with a bundle."""
    from sayso.recipe.trial_list import score_trial_list

    scores_path = "/dev/stdout" if str(args.scores) == "-" else args.scores
    score_trial_list(sayso.Bundle.open(args.bundle), args.enroll, args.test, scores_path, args.work, args.nj, args.cmd)


def run_enroll(args: Namespace) -> None:
    """Enroll a user from audio files."""
    sayso.Verifier(args.bundle, sayso.Store(args.store, keep_audio=args.keep_audio)).enroll(
        args.user, args.recordings, args.phrase, texts=args.text, replace=args.replace
    )
    log.info("Enrolled %r.", args.user)


def run_add(args: Namespace) -> None:
    """Add recordings to an enrollment that was created with --keep-audio."""
    user = sayso.Verifier(args.bundle, args.store).add_recordings(
        args.user, args.recordings, texts=args.text, allow_free_speech=args.allow_free_speech
    )
    log.info("%r is now enrolled from %d recordings.", args.user, len(user.texts))


def run_reenroll(args: Namespace) -> int:
    """Re-enroll all users with this bundle from their stored audio. Exits with 1 if any user fails."""
    result = sayso.Verifier(args.bundle, args.store).reenroll(allow_free_speech=args.allow_free_speech)
    print(result)
    return int(bool(result.failed))


def run_prompt(args: Namespace) -> None:
    """Print a new random prompt for a user who enrolled with --text."""
    print(sayso.Verifier(args.bundle, args.store).prompt(args.user, words=args.words))


@_preload_numba
def run_verify(args: Namespace) -> int:
    """Verify one recording against a user. Exits with 0 on acceptance, 1 on rejection, and 2 on an error."""
    verdict = sayso.Verifier(args.bundle, args.store).verify(
        args.user,
        args.recording,
        prompt=args.prompt,
        false_accept_rate=args.false_accept_rate,
        threshold=args.threshold,
    )
    return _print_verdict(verdict, "accepted" if verdict else f"rejected: {verdict.detail}", args.json)


@_preload_numba
def run_identify(args: Namespace) -> int:
    """Identify the enrolled user in a recording. Exits with 0 on a match, 1 on no match, and 2 on an error."""
    identification = sayso.Verifier(args.bundle, args.store).identify(
        args.recording, false_accept_rate=args.false_accept_rate, threshold=args.threshold
    )
    return _print_verdict(
        identification,
        f"identified: {identification.user}" if identification else f"nobody: {identification.detail}",
        args.json,
    )


def _print_verdict(verdict: sayso.Verdict, decision: str, as_json: bool) -> int:
    """Print `verdict` as JSON, or `decision` with the score and threshold. Return the exit status."""
    if as_json:
        print(json.dumps(asdict(verdict)))
    else:
        print(f"{decision} (score {verdict.score:.3f}, threshold {verdict.threshold:.3f})")
    return EXIT_ACCEPT if verdict else EXIT_REJECT


def run_list(args: Namespace) -> None:
    """Print the id of each enrolled user, one per line."""
    users = sayso.Store(args.store).users()
    if args.json:
        keys = ("user", "phrase", "bundle") if args.show_passphrases else ("user", "bundle")
        print(json.dumps([{key: getattr(user, key) for key in keys} for user in users]))
    else:
        for user in users:
            print(f"{user.user}\t{user.phrase}" if args.show_passphrases else user.user)


def run_remove(args: Namespace) -> None:
    """Delete a user's enrollment."""
    sayso.Store(args.store).remove(args.user)
    log.info("Removed %r.", args.user)


def run_serve(args: Namespace) -> None:
    """Serve the verifier over HTTP, with a microphone demo page at /."""
    from sayso.service.options import ServiceOptions, require_serve_extra

    require_serve_extra()
    from sayso.service.server import run_service

    run_service(ServiceOptions.from_args(args))
