"""Input limits of the verifier. Input within these limits needs less than 1 GB of memory."""

from sayso.io.audio.recording import AudioLimits

# These limits allow 10 minutes of 16-bit stereo at 48 kHz.
RECORDING_LIMITS = AudioLimits(max_seconds=600, max_sample_count=60_000_000, max_piped_bytes=1 << 27)
MAX_CHANNELS = 8  # of an array; distinguishes the channel axis from the time axis
MAX_RECORDINGS = 100  # per enrollment
MAX_ENROLLMENT_SECONDS = 600  # total duration of an enrollment's recordings
MAX_STORED_SAMPLE_RATE = 48_000  # Hz; stored recordings with a higher rate are resampled
MAX_PHRASE_CHARACTERS = 10_000
