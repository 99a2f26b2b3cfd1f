# The method that was published on NIST's telephone speech.
extends: gaussian_fusion
