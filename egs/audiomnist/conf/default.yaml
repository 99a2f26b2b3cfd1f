# Each digit is a passphrase. The 48 kHz audio is resampled to 16 kHz as it is read.
extends: text_dependent
