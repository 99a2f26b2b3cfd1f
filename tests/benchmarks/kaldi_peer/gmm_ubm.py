"""GMM-UBM recipe: 128 Gaussians, energy-based VAD, means-only MAP with tau 16, and top-5 Gaussian selection."""

from pathlib import Path

from .monophones import format_topology_lines
from .shell import Shell, parse_field_table, write_text_lines
from .steps import FeatureLocations, adapt_kaldi_means, make_kaldi_features, score_models, train_kaldi_ubm

GMM_TOKEN = b"<DiagGMM>"
LIKELIHOOD_COMMAND = "gmm-global-get-frame-likes --average=true --gselect=scp:gselect.scp"


def run_gmm_ubm_recipe(shell: Shell) -> None:
    with shell.time_stage("features"):
        features = make_kaldi_features(shell, cepstrum_count=17, delta_order=1, drop_silence=True)
    with shell.time_stage("train"):
        train_kaldi_ubm(shell, 128)
    with shell.time_stage("enroll"):
        model_stems = _enroll_models(shell, features["enroll"])
    with shell.time_stage("score"):
        _score_trials(shell, model_stems, features["test"])


def _enroll_models(shell: Shell, features: FeatureLocations) -> dict[str, str]:
    """MAP-adapt the UBM to each model, and return the models' file stems.

    The UBM is wrapped in a one-state HMM, because Kaldi's MAP tool accepts only HMMs.
    """
    write_text_lines("topo", format_topology_lines(([1], [[(0, 0.5), (1, 0.5)]])))
    shell("gmm-init-mono topo 34 one.mdl tree")
    header = Path("one.mdl").read_bytes().partition(GMM_TOKEN)[0]
    Path("one.mdl").write_bytes(header + Path("final.dubm").read_bytes()[2:])  # strip the "\0B" header
    write_text_lines("enroll.scp", [f"{key} {location}" for key, location in features.items()])
    lengths = parse_field_table(shell("feat-to-len scp:enroll.scp ark,t:-"))
    write_text_lines("enroll.ali", [key + " 1" * int(frame_count) for key, (frame_count,) in lengths.items()])
    shell("ali-to-post ark:enroll.ali ark:enroll.post")
    return adapt_kaldi_means(shell, "one.mdl", tau=16)


def _score_trials(shell: Shell, model_stems: dict[str, str], features: FeatureLocations) -> None:
    shell.run_jobs("gmm-gselect --n=5 final.dubm scp:test.JOB.scp ark,scp:JOB.gselect,JOB.gselect.scp")
    shell(f"cat {shell.join_job_paths('JOB.gselect.scp')} > gselect.scp")
    ubm_likelihoods = parse_field_table(
        "".join(shell.run_jobs(f"{LIKELIHOOD_COMMAND} final.dubm scp:test.JOB.scp ark,t:-"))
    )

    def score_model(model: str, tests: list[str]) -> dict[str, float]:
        stem, scp_lines = model_stems[model], [f"{test} {features[test]}" for test in tests if test in features]
        if not scp_lines:
            return {}
        Path(f"{stem}.dubm").write_bytes(b"\0B" + GMM_TOKEN + Path(f"{stem}.am").read_bytes().partition(GMM_TOKEN)[2])
        write_text_lines(f"{stem}.feats", scp_lines)
        model_likelihoods = parse_field_table(shell(f"{LIKELIHOOD_COMMAND} {stem}.dubm scp:{stem}.feats ark,t:-"))
        return {
            test: float(likelihood) - float(ubm_likelihoods[test][0])
            for test, (likelihood,) in model_likelihoods.items()
        }

    score_models(shell, score_model)
