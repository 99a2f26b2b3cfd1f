# Where no set is named dev (2020, 2024, or no key), fusion is trained on held-out training speakers.
extends: text_dependent
