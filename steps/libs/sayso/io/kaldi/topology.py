"""The <Topology> section of a Kaldi model: the HMM states and arcs of each phone."""

from typing import NamedTuple

from sayso.io.kaldi.records import KaldiFormatError
from sayso.io.kaldi.tokens import TokenReader, TokenWriter

_MAX_PHONE_ID = 1_000_000  # the binary format stores a table that is indexed by phone id
_CHAIN_TOPOLOGY_MESSAGE = "a chain topology, whose states have separate self-loop pdf classes, is not supported"


class HmmState(NamedTuple):
    """An HMM state. The final state has `pdf_class` -1 and no arcs."""

    pdf_class: int
    arcs: tuple[tuple[int, float], ...]  # (destination, probability); destination len(states) is the final state


type Topology = dict[int, tuple[HmmState, ...]]  # phone id -> its emitting states


def read_topology(reader: TokenReader) -> Topology:
    """Return the validated <Topology> section at the current offset of `reader`."""
    reader.expect_token("<Topology>")
    topology = _read_binary_topology(reader) if reader.is_binary else _read_text_topology(reader)
    if not topology:
        raise KaldiFormatError("<Topology> must list at least one phone, got none")
    for phone in topology:
        if not 1 <= phone <= _MAX_PHONE_ID:
            raise KaldiFormatError(f"phone ids must be in the range 1 to {_MAX_PHONE_ID:,}, got {phone}")
    return topology


def _get_emitting_states(states: list[HmmState]) -> tuple[HmmState, ...]:
    """Validate the `states` of one topology entry, and return them without the final state."""
    if len(states) < 2 or states[-1] != (-1, ()):
        raise KaldiFormatError("a topology entry must have an emitting state and end in a final state without arcs")
    for pdf_class, arcs in states[:-1]:
        if not 0 <= pdf_class < len(states):
            raise KaldiFormatError(f"<PdfClass> must be in the range 0 to {len(states) - 1}, got {pdf_class}")
        if not arcs or not all(0 <= destination < len(states) and probability > 0 for destination, probability in arcs):
            raise KaldiFormatError(
                f"an emitting state must have arcs with destinations in the range 0 to {len(states) - 1} "
                f"and probabilities > 0, got {arcs[:5]}"
            )
    return tuple(states[:-1])


def _read_binary_topology(reader: TokenReader) -> Topology:
    """Return the binary topology. `reader` is positioned after <Topology>."""
    phones, entry_indices, entry_count = reader.read_int_list(), reader.read_int_list(), reader.read_int()
    if entry_count == -1:
        raise KaldiFormatError(_CHAIN_TOPOLOGY_MESSAGE)

    def read_state() -> HmmState:
        return HmmState(
            reader.read_int(), tuple((reader.read_int(), reader.read_float()) for _ in range(reader.read_count()))
        )

    entries = [_get_emitting_states([read_state() for _ in range(reader.read_count())]) for _ in range(entry_count)]
    reader.expect_token("</Topology>")
    for phone in phones:
        if not (0 <= phone < len(entry_indices) and 0 <= entry_indices[phone] < entry_count):
            raise KaldiFormatError(f"phone {phone} has no topology entry")
    return {phone: entries[entry_indices[phone]] for phone in phones}


def _read_text_topology(reader: TokenReader) -> Topology:
    """Return the text topology. `reader` is positioned after <Topology>."""
    topology: Topology = {}
    while reader.expect_token("<TopologyEntry>", "</Topology>") == "<TopologyEntry>":
        reader.expect_token("<ForPhones>")
        phones = reader.read_ints_until("</ForPhones>")
        states: list[HmmState] = []
        while reader.expect_token("<State>", "</TopologyEntry>") == "<State>":
            if (state_index := reader.read_int()) != len(states):
                raise KaldiFormatError(f"expected <State> {len(states)}, got <State> {state_index}")
            states.append(_read_text_state(reader))
        topology.update(dict.fromkeys(phones, _get_emitting_states(states)))
    return dict(sorted(topology.items()))


def _read_text_state(reader: TokenReader) -> HmmState:
    """Return one state. `reader` is positioned after the state's index."""
    pdf_class, arcs = -1, []
    while (token := reader.expect_token("<PdfClass>", "<ForwardPdfClass>", "<Transition>", "</State>")) != "</State>":
        if token == "<PdfClass>":
            pdf_class = reader.read_int()
        elif token == "<Transition>":
            arcs.append((reader.read_int(), reader.read_float()))
        else:
            raise KaldiFormatError(_CHAIN_TOPOLOGY_MESSAGE)
    return HmmState(pdf_class, tuple(arcs))


def write_topology(writer: TokenWriter, topology: Topology) -> None:
    """Append `topology` to `writer`. Phones with identical states are written as one entry."""
    phones_by_entry: dict[tuple[HmmState, ...], list[int]] = {}
    for phone in sorted(topology):
        phones_by_entry.setdefault(tuple(topology[phone]), []).append(int(phone))
    writer.write_line("<Topology>")
    if writer.is_binary:
        entry_indices = {phone: index for index, phones in enumerate(phones_by_entry.values()) for phone in phones}
        writer.write_values(
            sorted(entry_indices),
            [entry_indices.get(phone, -1) for phone in range(max(entry_indices) + 1)],
            len(phones_by_entry),
        )
    for states, phones in phones_by_entry.items():
        if writer.is_binary:
            writer.write_values(len(states) + 1)
            for pdf_class, arcs in (*states, HmmState(-1, ())):
                writer.write_values(pdf_class, len(arcs))
                for destination, probability in arcs:
                    writer.write_values(destination, float(probability))
        else:
            _write_text_entry(writer, states, phones)
    writer.write_line("</Topology>")


def _write_text_entry(writer: TokenWriter, states: tuple[HmmState, ...], phones: list[int]) -> None:
    """Append the <TopologyEntry> of `phones`: the emitting `states`, then the final state."""
    writer.write_line("<TopologyEntry>")
    writer.write_line("<ForPhones>", *phones, "</ForPhones>")
    for state_index, (pdf_class, arcs) in enumerate(states):
        writer.write_values("<State>", state_index, "<PdfClass>", pdf_class)
        for destination, probability in arcs:
            writer.write_values("<Transition>", destination, float(probability))
        writer.write_line("</State>")
    writer.write_line("<State>", len(states), "</State>")
    writer.write_line("</TopologyEntry>")
