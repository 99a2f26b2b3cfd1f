"""The Python API: enroll, verify, identify and prompt."""
