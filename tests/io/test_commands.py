import os

import pytest

from sayso.io.commands import find_command_input_paths


@pytest.mark.parametrize(
    "command",
    [
        "cat <d/a.wav",
        "cat d/a.wav|cat",
        "(cat d/a.wav);true",
        "true&&cat d/a.wav 2>log",
        "echo run >> log; cat 'd/a.wav'",
        "sh -c 'cat d/a.wav|cat'",
        'wav-reverberate --impulse-response="sox d/a.wav -t wav - |" - -',
        "dd if=d/a.wav",
        "copy-feats ark,t:d/a.wav ark:-",
        "wav-copy d/a.wav:12 -",
        "cd d && cat a.wav",
        "cat d/*.wav",
        "cat ~/a.wav",
        'cat "${HOME}"/a.wav',
        "cat $(echo d/a.wav)",
    ],
)
def test_find_command_input_paths_includes_inputs_and_excludes_outputs(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", "d")
    os.mkdir("d")
    for name in ("d/a.wav", "log"):
        (tmp_path / name).touch()
    assert list(filter(os.path.isfile, find_command_input_paths(command))) == ["d/a.wav"]


def test_find_command_input_paths_preserves_operators_in_quoted_path():
    assert "a|b >c, d.wav" in find_command_input_paths("cat 'a|b >c, d.wav'")
