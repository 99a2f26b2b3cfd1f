"""Kaldi's rspecifiers and wspecifiers: `ark:-`, `scp:feats.scp`, `ark,t:| gzip > a.gz`, `ark,scp:a.ark,a.scp`.

As in Kaldi, a command in a specifier is executed, so pass only the user's command-line arguments to this module.
"""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, BinaryIO

from sayso.core.errors import SaysoError
from sayso.core.script import Parser
from sayso.io.kaldi.archive import (
    KeyedArray,
    RecordType,
    read_entries,
    read_records,
    read_script,
    write_archive,
    write_records,
)
from sayso.io.kaldi.records import encode_record
from sayso.io.streams import open_command_stdin, open_command_stdout, open_input, open_output
from sayso.io.tables import Table, decode_text, enumerate_nonblank_lines, parse_unique_table

_SPECIFIER_PATTERN = re.compile(r"((?:[a-z]+,)*(?:ark|scp)(?:,[a-z]+)*):(.+)", re.DOTALL)
# Only ark, scp and t have an effect. The others are optimization hints for Kaldi.
_SUPPORTED_OPTIONS = {"ark", "scp", "t", "b", "s", "ns", "cs", "ncs", "o", "no", "np", "bg", "f", "nf"}


def is_specifier(argument: str) -> bool:
    """Return whether `argument` has the syntax of an rspecifier or a wspecifier."""
    return _SPECIFIER_PATTERN.fullmatch(argument) is not None


def _parse_specifier(specifier: str) -> tuple[set[str], str]:
    """Return the options before the colon of `specifier`, and the file name or command after it."""
    match = _SPECIFIER_PATTERN.fullmatch(specifier)
    if match is None:
        raise SaysoError(f"'{specifier}' is not a Kaldi specifier. Use ark:FILE, ark,t:FILE or scp:FILE.")
    options = set(match[1].split(","))
    if unsupported_options := sorted(options - _SUPPORTED_OPTIONS):
        raise SaysoError(f"{specifier}: the option '{unsupported_options[0]}' is not supported. Remove it.")
    return options, match[2].strip()


def _open_rxfilename(rxfilename: str) -> AbstractContextManager[Any]:
    """Open `rxfilename` for reading. It is a path, `-` for stdin, or `command |`."""
    if rxfilename.endswith("|"):
        return open_command_stdout(rxfilename)
    return open_input("/dev/stdin" if rxfilename == "-" else rxfilename)


def _open_wxfilename(wxfilename: str) -> AbstractContextManager[BinaryIO]:
    """Open `wxfilename` for writing. It is a path, `-` for stdout, or `| command`."""
    if wxfilename.startswith("|"):
        return open_command_stdin(wxfilename[1:])
    return open_output("/dev/stdout" if wxfilename == "-" else wxfilename)


def read_table_from_rxfilename(name: str) -> Table:
    """Return the text table read from `name`, which is a path, `-` or `command |`."""
    with _open_rxfilename(name) as stream:
        return parse_unique_table(enumerate_nonblank_lines(decode_text(stream.read(), name)), name, allow_empty=True)


def read_rspecifier(rspecifier: str, record_type: RecordType) -> Iterator[KeyedArray]:
    """Yield each (key, array) of the archive or script file in `rspecifier`, validated as `record_type`."""
    options, rxfilename = _parse_specifier(rspecifier)
    if "scp" in options:
        yield from read_script(read_table_from_rxfilename(rxfilename), record_type)
    else:
        with _open_rxfilename(rxfilename) as stream:
            yield from read_records(stream, rxfilename, record_type)


def write_wspecifier(wspecifier: str, items: Iterable[KeyedArray], compress: bool = False) -> int:
    """Write `items` to the archive, and any script file, in `wspecifier`. Return the record count."""
    options, wxfilename = _parse_specifier(wspecifier)
    if "scp" not in options:
        with _open_wxfilename(wxfilename) as stream:
            return len(write_records(stream, items, "t" in options, compress)[0])
    ark_path, _, scp_path = wxfilename.partition(",")
    if "ark" not in options or not scp_path or ark_path == "-" or ark_path.startswith("|") or scp_path.startswith("|"):
        raise SaysoError(f"{wspecifier}: a script file requires an archive on disk. Use ark,scp:FILE.ark,FILE.scp.")
    return len(write_archive(ark_path, items, "/dev/stdout" if scp_path == "-" else scp_path, "t" in options, compress))


def copy_records(
    source: str, destination: str, record_type: RecordType, binary: bool = True, compress: bool = False
) -> int:
    """Copy the records of `source` to `destination`, and return the record count.

    If neither is a specifier, copy one object without a key. `binary` applies only to that case.
    """
    if is_specifier(source) or is_specifier(destination):
        return write_wspecifier(destination, read_rspecifier(source, record_type), compress)
    [array] = read_entries(["/dev/stdin" if source == "-" else source], record_type)
    with _open_wxfilename(destination) as stream:
        stream.write(encode_record(array, not binary, compress))
    return 1


def run_copy_command(description: str, record_type: RecordType) -> None:
    """Parse the arguments of a utils/copy_*.py script and copy records of `record_type`. `description` is its help."""
    parser = Parser(description=description)
    parser.add_argument("source", help="ark:FILE, scp:FILE, ark:-, 'ark:command |', or a file that contains one object")
    parser.add_argument("destination", help="ark:FILE, ark,t:-, ark,scp:A.ark,A.scp, 'ark:| command', or a file")
    parser.add_switch("--binary", "--binary=false writes one object as text; for a table, use ark,t:", default=True)
    if record_type == "matrix":
        parser.add_switch("--compress", "use lossy compression, at about one byte per value")
    args = parser.parse_args()
    compress = record_type == "matrix" and args.compress
    record_count = copy_records(args.source, args.destination, record_type, args.binary, compress)
    logging.getLogger("sayso").info(f"Copied {record_count:,} records.")
