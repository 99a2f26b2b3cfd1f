"""The input paths of a shell command, used to invalidate its cached output when an input changes."""

import glob
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

# An optional output redirection operator, then a shell word with its quotes.
_WORD_PATTERN = re.compile(r"""(>[>|&]?\s*)?((?:[^\s|&;<>()`'"\\]+|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+)""")
_PATH_DELIMITER_PATTERN = re.compile(r"[=,:]")  # if=a.wav, ark,t:a.ark, a.ark:12


def find_command_input_paths(command: str) -> list[str]:
    """Return every word of `command` that could be an input path. Files that a script opens itself are not detected."""
    paths = list(_iterate_candidate_paths(command))
    for directory in [path for previous_word, path in pairwise(paths) if previous_word == "cd"]:
        paths += [os.path.join(directory, path) for path in paths]
    paths += [match for path in paths if glob.has_magic(path) for match in sorted(glob.glob(path))]
    return [path for path in dict.fromkeys(paths) if not path.startswith("/dev/") or path.startswith("/dev/shm/")]


def _iterate_candidate_paths(command: str) -> Iterator[str]:
    """Yield the candidate paths in each word of `command`, except the targets of output redirections."""
    for redirection, raw_word in _WORD_PATTERN.findall(command):
        if not redirection:
            yield from _expand_word(raw_word)


def _expand_word(raw_word: str) -> list[str]:
    """Return the candidate paths in the shell word `raw_word`, unquoted and with `~` and variables expanded."""
    word, nested_paths = raw_word, []
    if "'" in raw_word or '"' in raw_word or "\\" in raw_word:
        with suppress(ValueError):
            word = "".join(shlex.split(raw_word))
        nested_paths = (
            list(_iterate_candidate_paths(word)) if word != raw_word else []
        )  # it may be a command itself, as after `sh -c`
    candidates = dict.fromkeys(
        [word, word.partition("=")[2], word.partition(":")[2], *_PATH_DELIMITER_PATTERN.split(word), *nested_paths]
    )
    return [os.path.expanduser(os.path.expandvars(candidate)) for candidate in candidates if candidate]
