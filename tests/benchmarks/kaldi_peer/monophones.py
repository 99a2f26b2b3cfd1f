"""Monophone training on Kaldi's default schedule: 40 iterations, 21 realignments, up to 1000 Gaussians."""

from .shell import DATA_DIRECTORY, FieldTable, Shell, read_field_tables, read_text_lines, write_text_lines

ALIGN_COMMAND = "gmm-align-compiled --acoustic-scale=0.1 --self-loop-scale=0.1 --beam=10 --retry-beam=400"
REALIGN_ITERATIONS = {*range(1, 11), 12, 14, 16, 18, 20, 23, 26, 29, 32, 35, 38}
ITERATION_COUNT, MIX_UP_ITERATION_COUNT, MAX_GAUSSIANS = 40, 30, 1000
SILENCE_PHONE_ID, MAX_SILENCE_TRANSITION_ID = 1, 18

Arcs = list[list[tuple[int, float]]]  # each state's (destination, probability)


def format_topology_lines(*entries: tuple[list[int], Arcs]) -> list[str]:
    lines = ["<Topology>"]
    for phones, states in entries:
        lines.append(f"<TopologyEntry> <ForPhones> {' '.join(map(str, phones))} </ForPhones>")
        for state, arcs in enumerate(states):
            transitions = " ".join(f"<Transition> {next_state} {probability}" for next_state, probability in arcs)
            lines.append(f"<State> {state} <PdfClass> {state} {transitions} </State>")
        lines.append(f"<State> {len(states)} </State> </TopologyEntry>")
    return [*lines, "</Topology>"]


def prepare_lang(shell: Shell) -> dict[str, int]:
    """Write the topology and a lexicon transducer with optional silence, and return the word ids."""
    entries = [line.split() for line in read_text_lines(DATA_DIRECTORY / "lexicon.txt")]
    phone_ids = {
        phone: phone_id
        for phone_id, phone in enumerate(sorted({phone for _, *pronunciation in entries for phone in pronunciation}), 2)
    }
    word_ids = {word: word_id for word_id, word in enumerate(sorted({word for word, *_ in entries}), 1)}
    speech_arcs = [[(state, 0.75), (state + 1, 0.25)] for state in range(3)]
    silence_arcs = [[(next_state + (state > 0), 0.25) for next_state in range(4)] for state in range(4)] + [
        [(4, 0.75), (5, 0.25)]
    ]
    write_text_lines(
        "topo", format_topology_lines((list(phone_ids.values()), speech_arcs), ([SILENCE_PHONE_ID], silence_arcs))
    )
    arcs, new_state = ["0 1 0 0 0.693", f"0 1 {SILENCE_PHONE_ID} 0 0.693", "1"], 2
    for word, *pronunciation in entries:
        for position, phone in enumerate(pronunciation):
            source_state, output_label = (new_state - 1, 0) if position else (1, word_ids[word])
            arcs.append(f"{source_state} {new_state} {phone_ids[phone]} {output_label}")
            new_state += 1
        arcs.append(f"{new_state - 1} 0 0 0")
    write_text_lines("L.txt", arcs)
    shell("fstcompile L.txt | fstrmepsilon | fstarcsort --sort_type=olabel > L.fst")
    return word_ids


def compile_graphs(shell: Shell, split_name: str, transcripts: FieldTable, word_ids: dict[str, int]) -> None:
    for job in shell.job_indices:
        keys = read_field_tables(f"{split_name}.{job}.scp")
        write_text_lines(
            f"{split_name}.{job}.int",
            [" ".join([key, *(str(word_ids[word]) for word in transcripts[key])]) for key in keys],
        )
    shell.run_jobs(f"compile-train-graphs tree final.mdl L.fst ark:{split_name}.JOB.int ark:{split_name}.JOB.fsts")


def train_kaldi_monophones(shell: Shell, word_ids: dict[str, int], dimension: int) -> None:
    shell(
        f"gmm-init-mono '--train-feats=ark:subset-feats --n=10 ark:train.0.ark ark:- |' topo {dimension} final.mdl tree"
    )
    compile_graphs(shell, "train", read_field_tables(DATA_DIRECTORY / "train/text"), word_ids)
    pdf_count = int(shell("gmm-info final.mdl").split()[-1])  # the Gaussian count, initially one per pdf
    for iteration in range(ITERATION_COUNT):
        aligner = (
            "align-equal-compiled"
            if iteration == 0
            else f"{ALIGN_COMMAND} final.mdl"
            if iteration in REALIGN_ITERATIONS
            else None
        )
        shell.run_jobs(
            (f"{aligner} ark:train.JOB.fsts ark:train.JOB.ark ark:train.JOB.ali; " if aligner else "")
            + "gmm-acc-stats-ali final.mdl ark:train.JOB.ark ark:train.JOB.ali JOB.acc"
        )
        gaussian_count = pdf_count + (MAX_GAUSSIANS - pdf_count) // MIX_UP_ITERATION_COUNT * min(
            max(iteration - 1, 0), MIX_UP_ITERATION_COUNT
        )
        shell(
            f"gmm-est --min-gaussian-occupancy={10 if iteration else 3} --power=0.25 --mix-up={gaussian_count} "
            f"final.mdl 'gmm-sum-accs - {shell.join_job_paths('JOB.acc')} |' final.mdl"
        )
