"""Feature extraction from audio samples."""
