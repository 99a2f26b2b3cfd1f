"""The `sayso` command. Each subcommand imports its dependencies lazily, to minimize startup time."""

import os
import sys
from pathlib import Path
from typing import NoReturn

from sayso import __version__
from sayso.cli import commands
from sayso.core import script
from sayso.core.errors import SaysoError
from sayso.core.script import Parser, add_worker_options
from sayso.service import options


def main() -> NoReturn:
    sys.argv[0] = "sayso"
    # Set before NumPy is imported. The matrix products are too small to benefit from multithreading.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    script.run_main(_run_subcommand, error_status=commands.EXIT_ERROR)


def _run_subcommand() -> int | None:
    args = build_parser().parse_args()
    try:
        status: int | None = args.run(args)
    except SaysoError, OSError:
        raise
    except Exception:  # Python exits with status 1 on an uncaught exception, but 1 means "rejected" here
        sys.excepthook(*sys.exc_info())
        return commands.EXIT_ERROR
    return status


def build_parser() -> Parser:
    parser = Parser(prog="sayso", description="Create speaker verification recipes and deploy trained systems.")
    parser.add_argument("--version", action="version", version=f"sayso {__version__}")
    subcommands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_subcommand(name: str, *required_flags: str) -> Parser:
        handler = getattr(commands, f"run_{name}")
        subparser = subcommands.add_parser(name, help=handler.__doc__, description=handler.__doc__)
        subparser.set_defaults(run=handler)
        common_options = {
            "--bundle": ("DIR", "a bundle directory from `sayso export` or `sayso pretrained`"),
            "--store": ("DIR", "the directory of enrolled users"),
            "--user": ("ID", "any printable text"),
        }
        for flag in required_flags:
            subparser.add_argument(flag, required=True, metavar=common_options[flag][0], help=common_options[flag][1])
        return subparser

    init = add_subcommand("init")
    init.add_argument("recipe_directory", type=Path, metavar="DIR", help="a new or empty directory")
    init.add_argument("--from", dest="example", metavar="NAME", help="a recipe of egs/ (default: the demo)")

    recipe_help = "the recipe directory (default: the current one)"
    add_subcommand("upgrade").add_argument(
        "recipe_directory", type=Path, nargs="?", default=".", metavar="DIR", help=recipe_help
    )

    add_subcommand("compile")

    export = add_subcommand("export")
    export.add_argument("experiment", type=Path, metavar="EXP/NAME", help="the directory of a trained system")
    export.add_argument("bundle", type=Path, metavar="BUNDLE", help="the directory to write")
    export.add_switch("--replace", "overwrite another bundle; its users must then enroll again")

    pretrained = add_subcommand("pretrained")
    pretrained.add_argument("bundle", type=Path, metavar="BUNDLE", help="the directory to write")
    pretrained.add_switch("--free-speech", "verify only the speaker (text-independent)")
    pretrained.add_argument(
        "--embedding-model", metavar="FILE|NAME", help="add an ONNX speaker model, such as campplus"
    )
    families = ("wespeaker", "3d-speaker", "kaldi")
    pretrained.add_argument(
        "--embedding-family", choices=families, help="the model's front end, if its metadata has none"
    )
    pretrained.add_switch("--replace", "overwrite another bundle; its users must then enroll again")

    recordings_help = "a manifest, or a directory of speaker/phrase/file; for free speech, speaker/file"
    add_subcommand("calibrate", "--bundle").add_argument(
        "recordings", type=Path, metavar="RECORDINGS", help=recordings_help
    )

    score = add_subcommand("score", "--bundle")
    score.add_argument("enroll", type=Path, metavar="ENROLL_DIR", help="a data directory with model2utt")
    score.add_argument("test", type=Path, metavar="TEST_DIR", help="a data directory with trials")
    score.add_argument("scores", type=Path, metavar="SCORES", help="the file to write; - for standard output")
    score.add_argument(
        "--work", type=Path, metavar="DIR", help="directory for features and models (default: temporary)"
    )
    add_worker_options(score)

    enroll = add_subcommand("enroll", "--bundle", "--store", "--user")
    enroll.add_argument("recordings", nargs="+", metavar="WAV", help="audio files; typically three repetitions")
    transcript_group = enroll.add_mutually_exclusive_group()
    transcript_group.add_argument(
        "--phrase", metavar="TEXT", help="the transcript of every recording, for a text-dependent bundle"
    )
    transcript_group.add_argument(
        "--text", action="append", help="one transcript per recording, in order; enrolls a prompted user"
    )
    enroll.add_switch("--replace", "overwrite the user's enrollment")
    enroll.add_switch("--keep-audio", "store the recordings too, for `sayso add` and `sayso reenroll`")
    enroll.set_defaults(keep_audio=None)  # a replaced user retains the previous setting

    add_command = add_subcommand("add", "--bundle", "--store", "--user")
    add_command.add_argument("recordings", nargs="+", metavar="WAV", help="audio files")
    add_command.add_argument("--text", action="append", help="one transcript per recording, for a prompted user")

    for command in (add_command, add_subcommand("reenroll", "--bundle", "--store")):
        command.add_switch("--allow-free-speech", "allow a bundle that no longer checks a user's passphrase or prompts")

    prompt = add_subcommand("prompt", "--bundle", "--store", "--user")
    prompt.add_argument("--words", type=int, metavar="N", help="word count (default: the minimum secure length)")

    verify = add_subcommand("verify", "--bundle", "--store", "--user")
    verify.add_argument("--prompt", metavar="TEXT", help="the prompt that `sayso prompt` issued for this user")
    for command in (verify, add_subcommand("identify", "--bundle", "--store")):
        command.add_argument("recording", metavar="WAV", help="an audio file")
        _add_threshold_options(command)
        command.add_switch("--json", "print the verdict as one JSON object")

    list_command = add_subcommand("list", "--store")
    list_command.add_switch("--json", "print a JSON list")
    list_command.add_switch("--show-passphrases", "also print each user's passphrase")
    add_subcommand("remove", "--store", "--user")

    serve = add_subcommand("serve", "--bundle", "--store")
    options.add_service_options(serve)
    _add_threshold_options(serve)
    return parser


def _add_threshold_options(command: Parser) -> None:
    threshold_group = command.add_mutually_exclusive_group()
    threshold_group.add_argument("--false-accept-rate", type=float, metavar="RATE", help="a fraction (default: 0.01)")
    threshold_group.add_argument("--threshold", type=float, metavar="SCORE", help="accept at this score or above")
