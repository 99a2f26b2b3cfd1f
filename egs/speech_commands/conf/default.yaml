# Each word is a passphrase.
extends: text_dependent
