#!/usr/bin/env python3
"""Print the dimensions of a Kaldi GMM-HMM (final.mdl) or single GMM (final.dubm), in the format of gmm-info."""

from sayso.core.script import Parser, run_main
from sayso.io.kaldi.model import KaldiModel, read_any_model


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("model", help="a file, or - for standard input")
    model_path = parser.parse_args().model
    model = read_any_model("/dev/stdin" if model_path == "-" else model_path)
    if isinstance(model, KaldiModel):
        print(f"number of phones {len(model.topology)}")
        print(f"number of pdfs {len(model.gmms)}")
        print(f"number of transition-ids {len(model.log_probs) - 1}")
        print(f"number of transition-states {len(model.triples)}")
    gmms = model.gmms if isinstance(model, KaldiModel) else [model]
    print(f"feature dimension {gmms[0].means.shape[1]}")
    print(f"number of gaussians {sum(len(gmm.weights) for gmm in gmms)}")


if __name__ == "__main__":
    run_main(main)
