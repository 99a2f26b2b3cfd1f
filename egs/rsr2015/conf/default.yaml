# Fusion and calibration are trained on the corpus's development lists.
extends: text_dependent
