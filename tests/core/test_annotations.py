"""Validation that reads type annotations at run time."""

from dataclasses import asdict, dataclass
from typing import Literal

import pytest

from sayso.core.config import Config
from sayso.core.errors import SaysoError
from sayso.corpus.synthetic import CorpusSize

type Window = Literal["hamming", "povey"]
type Taper = Window
type Widths = tuple[int, ...]
type OptionalWindow = Window | None


@dataclass
class Settings:
    window: Taper = "povey"
    fallback: OptionalWindow = "povey"
    windows: tuple[Window, ...] = ()
    widths: int | Widths = 1
    nested: OptionalWindow | Widths = "povey"


def test_build_settings_converts_values_through_type_aliases():
    values = {"window": "Hamming", "fallback": None, "windows": ["POVEY"], "widths": [2.0, "3"], "nested": None}
    assert Config().build_settings(Settings, values, ()) == Settings("hamming", None, ("povey",), (2, 3), None)


@pytest.mark.parametrize("name", ["window", "fallback", "windows", "nested"])
def test_build_settings_validates_values_through_type_aliases(name):
    with pytest.raises(SaysoError, match=f"{name}: 'haming' is not one of hamming, povey. Did you mean hamming"):
        Config().build_settings(Settings, {name: "haming"}, ())


@pytest.mark.parametrize("value", [-1, 10**10, float("nan")])
def test_corpus_size_validates_every_numeric_field(value):
    names = [name for name, default in asdict(CorpusSize()).items() if type(default) in (int, float)]
    assert {"train_speakers", "train_repetitions", "seconds", "max_trials"} <= set(names)
    for name in names:
        with pytest.raises(SaysoError, match=f"{name} must be in the range .*, got {value}"):
            CorpusSize(**{name: value})
