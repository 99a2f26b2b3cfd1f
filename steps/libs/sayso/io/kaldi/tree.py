"""Kaldi's `tree` file for a monophone model: the pdf of each phone and pdf class."""

from collections.abc import Callable, Mapping, Sequence

from sayso.io.atomic import PathLike
from sayso.io.kaldi.records import KaldiFormatError
from sayso.io.kaldi.tokens import TokenReader, open_token_reader, open_token_writer
from sayso.io.kaldi.topology import Topology

_PHONE_KEY, _PDF_CLASS_KEY = 0, -1  # the event keys that a monophone tree can query
_MAX_DEPTH = 200
type EventMap = Callable[[dict[int, int]], int]  # event (key -> value) -> pdf id, or -1 if there is none


def write_tree(path: PathLike, pdfs: Mapping[int, Sequence[int]], binary: bool = True) -> None:
    """Write a monophone tree to `path` atomically. `pdfs[phone][pdf_class]` is a pdf id."""
    with open_token_writer(path, binary) as writer:
        writer.write_values("ContextDependency", 1, 0, "ToPdf", "TE", _PHONE_KEY)
        writer.write_uint32(max(pdfs) + 1)
        writer.write_values("(")
        for phone in range(max(pdfs) + 1):
            if phone not in pdfs:
                writer.write_line("NULL")
                continue
            writer.write_values("TE", _PDF_CLASS_KEY)
            writer.write_uint32(len(pdfs[phone]))
            writer.write_values("(")
            for pdf in pdfs[phone]:
                writer.write_values("CE", int(pdf))
            writer.write_line(")")
        writer.write_line(")", "EndContextDependency")


def read_tree(path: PathLike, topology: Topology) -> dict[int, list[int]]:
    """Return the pdf ids in the tree file `path`, indexed by phone and pdf class, for each phone of `topology`."""
    with open_token_reader(path, "a monophone tree") as reader:
        reader.expect_token("ContextDependency")
        context_width, _central_position = reader.read_int(), reader.read_int()
        if context_width != 1:
            raise KaldiFormatError(
                f"the context width must be 1 (only monophone models are supported), got {context_width}"
            )
        reader.expect_token("ToPdf")
        root = _read_event_map(reader, 0)
        reader.expect_token("EndContextDependency")
        pdfs = {}
        for phone, states in topology.items():
            pdf_classes = range(1 + max(state.pdf_class for state in states))
            pdfs[phone] = [root({_PHONE_KEY: phone, _PDF_CLASS_KEY: pdf_class}) for pdf_class in pdf_classes]
            if min(pdfs[phone]) < 0:
                raise KaldiFormatError(f"the tree has no pdf for phone {phone}, so it belongs to another model")
        return pdfs


def _read_event_map(reader: TokenReader, depth: int) -> EventMap:
    """Return the lookup function of the next subtree, whose root is `depth` levels below the tree's root."""
    if depth > _MAX_DEPTH:
        raise KaldiFormatError(f"the tree depth exceeds the maximum of {_MAX_DEPTH}")
    node_type = reader.expect_token("CE", "TE", "SE", "NULL")
    if node_type in ("CE", "NULL"):
        pdf = reader.read_int() if node_type == "CE" else -1
        return lambda event: pdf
    key = reader.read_int()
    if key not in (_PHONE_KEY, _PDF_CLASS_KEY):
        raise KaldiFormatError(f"a node's key must be 0 (phone) or -1 (pdf class), got the context position {key}")
    if node_type == "TE":
        child_count = reader.read_count()
        reader.expect_token("(")
        children = [_read_event_map(reader, depth + 1) for _ in range(child_count)]
        reader.expect_token(")")
        return lambda event: children[event[key]](event) if event[key] < child_count else -1
    yes_values = set(reader.read_int_list())
    reader.expect_token("{")
    yes_child, no_child = _read_event_map(reader, depth + 1), _read_event_map(reader, depth + 1)
    reader.expect_token("}")
    return lambda event: (yes_child if event[key] in yes_values else no_child)(event)
