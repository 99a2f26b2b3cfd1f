# The free-speech starter: the passphrase starter's networks, and supervectors like text_independent's but smaller.
extends: networks

audio: {drop_other_sounds: true, margin_ms: 400}

features:
  linear: {kind: lfcc, filters: 48, cepstra: 32, high_hz: 3800, deltas: 1, normalise: level, vad: range, vad_share: 0.2}
  mel: {kind: mfcc, filters: 40, cepstra: 30, high_hz: 3800, deltas: 1, normalise: mean, vad: range, vad_share: 0.2}

augment: {train_copies: 2, enroll_copies: 1, min_snr: 3}

hmm: null

scorers:
  neural:
    agreement: true
    norm: &cohort {method: as, size: 150, top: 0.2, recordings: 8, keep_raw: true}
  linear: &supervector
    type: supervector
    features: linear
    gaussians: 64
    backend: {nuisance: 150}
    agreement: true
    norm: *cohort
  mel: {<<: *supervector, features: mel, gaussians: 96}
  quality: {features: mel}
  channel: {features: narrow}

fusion: {fusers: voice_and_phrase, channel_aware: true}

channels: {random: 70, users: 0}

with_embedding:
  channels: {random: 40}   # the model is slow, and these enrollments are long
  features:
    embedding: {kind: onnx}
  scorers:
    embedding: {backend: {nuisance: 10}, agreement: true}
