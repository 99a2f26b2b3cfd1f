"""File I/O: audio, tables, archives, Kaldi objects and data directories."""
