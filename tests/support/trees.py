"""Typical user modifications of a data tree."""

import random
import shutil

import soundfile


def read_text_table(path):
    return dict(line.split(maxsplit=1) for line in path.read_text(encoding="utf-8").splitlines())


def write_text_table(path, rows):
    path.write_text("".join(f"{key} {value}\n" for key, value in rows.items()), encoding="utf-8")


def replace_table_value(path, line_number, value):
    """Set the value on the 1-based `line_number` of the table at `path`, and return that line's key."""
    rows = read_text_table(path)
    key = list(rows)[line_number - 1]
    write_text_table(path, rows | {key: value})
    return key


def append_line(path, line):
    """Append `line` to the file at `path`, and return its 1-based line number."""
    path.write_text(f"{path.read_text()}{line}\n")
    return len(path.read_text().splitlines())


def replace_recording(directory, line_number, transform, suffix=".wav", sample_rate=None, **options):
    """Point a wav.scp line at a new file that contains `transform(int16 samples)`, and return (utterance, path)."""
    utterance, source = list(read_text_table(directory / "wav.scp").items())[line_number - 1]
    samples, original_sample_rate = soundfile.read(source, dtype="int16")
    path = directory / f"{utterance}{suffix}"
    soundfile.write(path, transform(samples), sample_rate or original_sample_rate, **options)
    return replace_table_value(directory / "wav.scp", line_number, path), path


def snapshot_directory(directory, excluded_paths=()):
    """Return the bytes of each file under `directory` by relative path, omitting `excluded_paths`."""
    files = {path.relative_to(directory): path for path in directory.rglob("*") if path.is_file()}
    return {
        str(name): path.read_bytes()
        for name, path in files.items()
        if not any(map(name.is_relative_to, excluded_paths))
    }


def write_irregular_copy(data_directory, output_directory):
    """Copy a data tree with irregular formatting, and return `output_directory`.

    The copy has shuffled lines, CRLF, byte-order marks, tabs, blank lines, upper-case text and non-ASCII paths.
    """
    rng, audio_directory = random.Random(0), output_directory / "mes enregistrements: été 2 声音"
    audio_directory.mkdir(parents=True)
    table_paths = [
        path
        for directory in data_directory.iterdir()
        if (directory / "wav.scp").exists()
        for path in directory.iterdir()
        if path.suffix in ("", ".scp")
    ]
    for path in [*table_paths, *data_directory.glob("lexicon.txt")]:
        rows = [line.split() for line in path.read_text(encoding="utf-8").splitlines()]
        if path.name == "wav.scp":
            rows = [
                [key, shutil.copy(source, audio_directory / f"é {key}.WAV")]
                for key, source in read_text_table(path).items()
            ]
        if path.name == "text":
            rows = [[key, *f"{' '.join(words).upper()}.".split()] for key, *words in rows]
        lines = [rng.choice(["\t", "  ", " \t"]).join(map(str, row)) + rng.choice(["", " "]) for row in rows] + [""]
        rng.shuffle(lines)
        output_path = output_directory / path.relative_to(data_directory)
        output_path.parent.mkdir(exist_ok=True)
        output_path.write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    return output_directory
