#!/usr/bin/env python3
"""Plot the weights of a class-score fuser, and print a summary.

For a GMM: each Gaussian's weight against its energy and its silence fraction. For a GMM-HMM: each phone's weight.
"""

from pathlib import Path

from sayso.core.script import Parser, run_main
from sayso.recipe.analysis.class_weights import compute_class_weights
from sayso.report.image import get_image_format


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("exp", type=Path, help="a trained system's directory, such as exp/gaussian_fusion")
    parser.add_argument("image", type=Path, help="a .png, .pdf or .svg file to write")
    args = parser.parse_args()
    get_image_format(args.image)
    weights = compute_class_weights(args.exp)
    weights.write_plot(args.image)
    print(weights.format_summary())


if __name__ == "__main__":
    run_main(main)
