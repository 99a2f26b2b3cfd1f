#!/usr/bin/env python3
"""Stage 1: compute the features of every recording, and of its augmented copies.

Input:   wav.scp and segments of each data directory in <data>
Output:  EXP/NAME/feats/SPLIT/FRONT_END.scp, before mean normalization and deltas

Algorithm:
  MFCC, LFCC and filter banks  sayso.features.spectral.extract_static_features
  Voice activity detection     sayso.features.vad.detect_speech
  Augmentation                 sayso.augmentation.augment.augment_audio
"""

from sayso.core.script import run_main
from sayso.recipe.command import run_stage
from sayso.recipe.stages.features import run_features_stage

run = run_features_stage  # run.sh calls this name

if __name__ == "__main__":
    run_main(lambda: run_stage(1, run, __doc__))
