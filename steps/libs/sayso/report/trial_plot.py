"""Plot of one trial: spectrogram, phone alignment and per-phone score contributions."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sayso.core.arrays import Floats
from sayso.features.frontend import FRAME_LENGTH_MS, FRAME_SHIFT_MS
from sayso.features.spectral import convert_ms_to_samples
from sayso.io.audio import Audio
from sayso.report.chart import GUIDE_COLOR, get_palette_color
from sayso.report.image import write_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

FRAME_SHIFT_SECONDS = FRAME_SHIFT_MS / 1000
DYNAMIC_RANGE_DB = 70
INCHES_PER_PHONE = 0.45
WIDTH_RANGE_INCHES = (10, 60)


class PhoneSegment(NamedTuple):
    name: str
    start_frame: int
    frame_count: int
    score_contribution: float
    is_speech: bool


@dataclass(frozen=True)
class TrialExplanation:
    model_id: str
    test_id: str
    phrase: str
    scorer_name: str
    frame_llrs: Floats  # (frames,) the log-likelihood ratio of the model against the background
    phones: list[PhoneSegment]
    audio: Audio | None  # None if the test utterance has only features

    @property
    def score(self) -> float:
        """Return the scorer's raw score, before normalization and fusion."""
        return sum(phone.score_contribution for phone in self.phones)


def write_trial_plot(path: Path, trial: TrialExplanation) -> None:
    width = float(np.clip(INCHES_PER_PHONE * len(trial.phones), *WIDTH_RANGE_INCHES))
    heights = [0.5, 2, 2] if trial.audio is None else [3, 0.5, 2, 2]
    with write_figure(path, (width, sum(heights))) as figure:
        subplots = figure.subplots(len(heights), sharex=True, height_ratios=heights)
        *_, phone_axes, frame_axes, contribution_axes = subplots
        if trial.audio is not None:
            _draw_spectrogram(subplots[0], trial.audio)
        _draw_frames(frame_axes, trial.frame_llrs)
        _draw_phones(phone_axes, contribution_axes, trial.phones)
        for phone in trial.phones:
            start_seconds, end_seconds = (
                phone.start_frame * FRAME_SHIFT_SECONDS,
                (phone.start_frame + phone.frame_count) * FRAME_SHIFT_SECONDS,
            )
            for axes in subplots:
                axes.axvline(start_seconds, color=GUIDE_COLOR, linewidth=0.5)
            for axes in () if phone.is_speech else (phone_axes, frame_axes, contribution_axes):
                axes.axvspan(start_seconds, end_seconds, color="0.93", alpha=0.75, linewidth=0, zorder=2)
        contribution_axes.set(
            xlim=(0, len(trial.frame_llrs) * FRAME_SHIFT_SECONDS), xlabel="Seconds (silence, in grey, is not scored)"
        )
        figure.align_ylabels()
        figure.suptitle(
            f"{trial.test_id} against {trial.model_id}, aligned to “{trial.phrase}”\n"
            f"Raw score of {trial.scorer_name}: {trial.score:.3f}"
        )


def _draw_spectrogram(axes: Axes, audio: Audio) -> None:
    frame_length, frame_shift = (
        convert_ms_to_samples(FRAME_LENGTH_MS, audio.sample_rate),
        convert_ms_to_samples(FRAME_SHIFT_MS, audio.sample_rate),
    )
    frames = np.lib.stride_tricks.sliding_window_view(np.diff(audio.samples, prepend=0), frame_length)[::frame_shift]
    spectrogram_db = 20 * np.log10(np.abs(np.fft.rfft(frames * np.hanning(frame_length))) + 1e-10)
    extent = (0, len(frames) * FRAME_SHIFT_SECONDS, 0, audio.sample_rate / 2000)
    min_db = spectrogram_db.max() - DYNAMIC_RANGE_DB
    axes.imshow(spectrogram_db.T, "magma", aspect="auto", origin="lower", extent=extent, vmin=min_db)
    axes.set_ylabel("kHz")


def _draw_frames(axes: Axes, frame_llrs: Floats) -> None:
    edges = np.arange(len(frame_llrs) + 1) * FRAME_SHIFT_SECONDS
    axes.stairs(np.maximum(frame_llrs, 0), edges, fill=True, color=get_palette_color(0))
    axes.stairs(np.minimum(frame_llrs, 0), edges, fill=True, color=get_palette_color(1))
    axes.set_ylabel("Each frame's log ratio")


def _draw_phones(phone_axes: Axes, contribution_axes: Axes, phones: list[PhoneSegment]) -> None:
    for phone in phones:
        center_seconds = (phone.start_frame + phone.frame_count / 2) * FRAME_SHIFT_SECONDS
        phone_axes.text(
            center_seconds,
            0.5,
            phone.name,
            ha="center",
            va="center",
            rotation=90 * (len(phone.name) > phone.frame_count),
        )
        if phone.is_speech:
            bar = contribution_axes.bar(
                center_seconds,
                phone.score_contribution,
                phone.frame_count * FRAME_SHIFT_SECONDS,
                color=get_palette_color(phone.score_contribution < 0),
                edgecolor="white",
            )
            contribution_axes.bar_label(bar, fmt="%+.2f", fontsize=8, padding=2)
    phone_axes.set_yticks([])
    contribution_axes.axhline(0, color=GUIDE_COLOR, linewidth=0.8)
    contribution_axes.use_sticky_edges = False
    contribution_axes.margins(y=0.2)
    contribution_axes.set_ylabel("Added to the score")
