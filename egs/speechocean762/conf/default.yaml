# The paper's own system; local/paper_table.sh sets it beside its baseline.
extends: gaussian_fusion
