"""The stages of run.sh, one per module."""

_MODULE_STEMS = ("features", "train", "enroll", "score", "fuse", "report")
STAGE_MODULE_NAMES = {number: f"{__name__}.{stem}" for number, stem in enumerate(_MODULE_STEMS, start=1)}
