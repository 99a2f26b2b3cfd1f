#!/usr/bin/env python3
"""Validate every record of a Kaldi archive or script file, and print a summary of their types and lengths."""

from collections import Counter

import numpy as np

from sayso.core.script import Parser, run_main
from sayso.io.kaldi.specifiers import is_specifier, read_rspecifier


def main() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("archive", help="a file (a script file if it ends in .scp), or an rspecifier such as ark:-")
    parser.add_switch("--list", "print each record's key, type and shape instead of the summary")
    args = parser.parse_args()
    rspecifier = args.archive
    if not is_specifier(rspecifier):
        rspecifier = f"{'scp' if args.archive.endswith('.scp') else 'ark'}:{args.archive}"
    type_counts: Counter[str] = Counter()
    lengths, non_finite_keys = [], []
    for key, array in read_rspecifier(rspecifier, "any"):
        if args.list:
            print(key, array.dtype.name, *array.shape)
        shape_description = f"matrices of {array.shape[1]} columns" if array.ndim == 2 else "vectors"
        type_counts[f"{array.dtype.name} {shape_description}"] += 1
        lengths.append(len(array))
        if not np.isfinite(array).all():
            non_finite_keys.append(key)
    if args.list:
        return
    print(f"records {len(lengths)}")
    for type_description, record_count in type_counts.most_common():
        print(f"  {record_count} {type_description}")
    if lengths:
        print(f"lengths: total {sum(lengths)}, shortest {min(lengths)}, longest {max(lengths)}")
    print(f"records with NaN or infinity {len(non_finite_keys)}", *non_finite_keys[:5])


if __name__ == "__main__":
    run_main(main)
