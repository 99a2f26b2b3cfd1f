"""GMM-HMM recipe: monophones, means-only MAP with tau 15, and an LLR over the background alignment's speech frames."""

import os
from pathlib import Path

from .monophones import ALIGN_COMMAND, MAX_SILENCE_TRANSITION_ID, compile_graphs, prepare_lang, train_kaldi_monophones
from .shell import (
    DATA_DIRECTORY,
    FieldTable,
    Shell,
    parse_field_table,
    read_field_tables,
    read_tests_by_model,
    write_text_lines,
)
from .steps import FeatureLocations, adapt_kaldi_means, make_kaldi_features, score_models


def run_gmm_hmm_recipe(shell: Shell) -> None:
    with shell.time_stage("features"):
        features = make_kaldi_features(shell, cepstrum_count=20, delta_order=2, drop_silence=False)
    with shell.time_stage("train"):
        word_ids = prepare_lang(shell)
        train_kaldi_monophones(shell, word_ids, dimension=60)
    with shell.time_stage("enroll"):
        transcripts = read_field_tables(DATA_DIRECTORY / "enroll/text")
        models = read_field_tables(DATA_DIRECTORY / "enroll/model2utt")
        compile_graphs(shell, "enroll", transcripts, word_ids)
        shell.run_jobs(
            f"{ALIGN_COMMAND} final.mdl ark:enroll.JOB.fsts ark:enroll.JOB.ark ark:- | ali-to-post ark:- ark:JOB.post"
        )
        shell(
            f"cat {shell.join_job_paths('enroll.JOB.scp')} > enroll.scp; "
            f"cat {shell.join_job_paths('JOB.post')} > enroll.post"
        )
        model_stems = adapt_kaldi_means(shell, "final.mdl", tau=15)
        phrases = {
            model: "_".join(str(word_ids[word]) for word in transcripts[utterances[0]])
            for model, utterances in models.items()
        }
    with shell.time_stage("score"):
        _score_trials(shell, phrases, model_stems, features["test"])


def _align_claims(shell: Shell, claims: dict[tuple[str, str], str], features: FeatureLocations) -> dict[str, int]:
    """Store the speech frames and the alignment lattice of each (phrase, test) claim, and return the frame counts."""
    write_text_lines(
        "phrases.int", [f"{phrase} {phrase.replace('_', ' ')}" for phrase in sorted({phrase for phrase, _ in claims})]
    )
    shell("compile-train-graphs tree final.mdl L.fst ark:phrases.int ark,scp:phrases.fsts,phrases.scp")
    graphs, frame_counts = read_field_tables("phrases.scp"), {}
    shell.write_job_files("JOB.graphs", [f"{key} {graphs[phrase][0]}" for (phrase, _), key in claims.items()])
    shell.write_job_files("JOB.feats", [f"{key} {features[test]}" for (_, test), key in claims.items()])
    for job, output in enumerate(shell.run_jobs(f"{ALIGN_COMMAND} final.mdl scp:JOB.graphs scp:JOB.feats ark,t:-")):
        masks, paths, alignments = [], [], parse_field_table(output)
        for key, transition_ids in alignments.items():
            is_speech = [int(transition_id) > MAX_SILENCE_TRANSITION_ID for transition_id in transition_ids]
            frame_counts[key] = sum(is_speech)
            masks.append(f"{key} [ {' '.join('01'[is_speech_frame] for is_speech_frame in is_speech)} ]")
            paths.append(
                " ".join(
                    [
                        key,
                        *(
                            transition_id
                            for transition_id, is_speech_frame in zip(transition_ids, is_speech)
                            if is_speech_frame
                        ),
                    ]
                )
            )
        write_text_lines(f"{job}.mask", masks)
        write_text_lines(f"{job}.ali", paths)
        write_text_lines(f"{job}.words", [f"{key} 1" for key in alignments])
    shell.run_jobs(
        "select-voiced-frames scp:JOB.feats ark,s,cs:JOB.mask ark,scp:JOB.speech,JOB.speech.scp; "
        "linear-to-nbest ark:JOB.ali ark,s,cs:JOB.words '' '' ark,scp:JOB.lat,JOB.lat.scp"
    )
    return frame_counts


def _format_rescore_command(model: str, lattices: str, features: str) -> str:
    """Return the shell command that prints the acoustic cost of each lattice in `lattices` under `model`."""
    return (
        f"gmm-rescore-lattice {model} scp:{lattices} scp:{features} ark:- | "
        "nbest-to-linear ark:- ark:/dev/null ark:/dev/null ark:/dev/null ark,t:-"
    )


def _score_trials(
    shell: Shell, phrases: dict[str, str], model_stems: dict[str, str], features: FeatureLocations
) -> None:
    phrase_test_pairs = {(phrases[model], test) for model, tests in read_tests_by_model().items() for test in tests}
    claims = {pair: f"p{index:08d}" for index, pair in enumerate(sorted(phrase_test_pairs)) if pair[1] in features}
    frame_counts = _align_claims(shell, claims, features)
    speech_features = read_field_tables(*shell.expand_pattern("JOB.speech.scp"))
    lattices = read_field_tables(*shell.expand_pattern("JOB.lat.scp"))
    background_costs: FieldTable = parse_field_table(
        "".join(shell.run_jobs(_format_rescore_command("final.mdl", "JOB.lat.scp", "JOB.speech.scp")))
    )
    transitions = b"".join(Path("final.mdl").read_bytes().partition(b"</TransitionModel> ")[:2])

    def score_model(model: str, tests: list[str]) -> dict[str, float]:
        stem = model_stems[model]
        keys = {test: key for test in tests if (key := claims.get((phrases[model], test), "")) in frame_counts}
        if not keys:
            return {}
        Path(f"{stem}.mdl").write_bytes(transitions + Path(f"{stem}.am").read_bytes()[2:])  # strip the "\0B" header
        write_text_lines(f"{stem}.lats", [f"{key} {lattices[key][0]}" for key in keys.values()])
        write_text_lines(f"{stem}.feats", [f"{key} {speech_features[key][0]}" for key in keys.values()])
        costs = parse_field_table(shell(_format_rescore_command(f"{stem}.mdl", f"{stem}.lats", f"{stem}.feats")))
        for suffix in ("mdl", "am", "lats", "feats"):
            os.remove(f"{stem}.{suffix}")
        return {
            test: (float(background_costs[key][0]) - float(costs[key][0])) / frame_counts[key]
            for test, key in keys.items()
        }

    score_models(shell, score_model)
