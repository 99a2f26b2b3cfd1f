#!/usr/bin/env python3
"""Stage 6: print the error rates, and write the report.

Input:   each set's final scores and labeled trials
Output:  results.json and report.html in EXP/NAME

Algorithm:
  EER, minDCF and Cllr  sayso.evaluation.metrics
  Confidence intervals  sayso.evaluation.bootstrap
"""

from sayso.core.script import run_main
from sayso.recipe.command import run_stage
from sayso.recipe.stages.report import run_report_stage

run = run_report_stage  # run.sh calls this name

if __name__ == "__main__":
    run_main(lambda: run_stage(6, run, __doc__))
