# There is no dev list, so fusion is trained on held-out training speakers.
extends: text_independent
