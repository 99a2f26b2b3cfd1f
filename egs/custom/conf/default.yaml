# For recordings without text, run --system text_independent.
extends: text_dependent
