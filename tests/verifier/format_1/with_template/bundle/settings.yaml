# The settings in force, defaults included.
audio:
  sample_rate: 8000
  channel: null
  drop_digital_silence: true
  margin_ms: 200.0
  max_left_out: 0.1
features:
  mfcc:
    kind: mfcc
    filters: 23
    cepstra: 20
    low_hz: 20.0
    high_hz: 0.0
    window_ms: 25
    lifter: 22.0
    floor: 1.1920929e-07
    energy: log
    normalise: mean
    deltas: 2
    vad: none
    vad_threshold: 5.5
    vad_share: 0.25
    model: null
    scp: xvector.scp
  detail:
    kind: mfcc
    filters: 60
    cepstra: 40
    low_hz: 20.0
    high_hz: 0.0
    window_ms: 25
    lifter: 22.0
    floor: 1.1920929e-07
    energy: log
    normalise: level
    deltas: 1
    vad: none
    vad_threshold: 5.5
    vad_share: 0.25
    model: null
    scp: xvector.scp
  fbank:
    kind: fbank
    filters: 80
    cepstra: 13
    low_hz: 20.0
    high_hz: -400.0
    window_ms: 25
    lifter: 22.0
    floor: 1.1920929e-07
    energy: log
    normalise: mean
    deltas: 0
    vad: none
    vad_threshold: 5.5
    vad_share: 0.25
    model: null
    scp: xvector.scp
  harmonics:
    kind: fbank
    filters: 96
    cepstra: 13
    low_hz: 20.0
    high_hz: -400.0
    window_ms: 50.0
    lifter: 22.0
    floor: 1.1920929e-07
    energy: log
    normalise: mean
    deltas: 0
    vad: none
    vad_threshold: 5.5
    vad_share: 0.25
    model: null
    scp: xvector.scp
augment:
  train_copies: 1
  enroll_copies: 2
  max_hours: 10.0
  noise_dir: null
  seed: 0
  echo: 0.7
  tone: 0.9
  noise: 0.85
  min_snr: 8.0
  max_snr: 25.0
hmm:
  features: mfcc
  gaussians: 60
  rounds: 4
  updates: 1
  optional: false
scorers:
  neural:
    type: neural
    features: fbank
    augment: true
    backend:
      centre: phrase
      classes: speaker
      nuisance: 400
      lda: null
      scoring: cosine
    agreement: false
    more_features:
    - harmonics
    width: 16
    epochs: 1.0
    min_steps: 60
    max_steps: 60
    step_frames: 5400
    seed: 0
    norm: null
  gmm_hmm:
    type: gmm_hmm
    features: detail
    augment: true
    tau: 4.0
    own_path: false
    gaussians: 30
    norm: null
  published:
    type: gmm_hmm
    features: mfcc
    augment: false
    tau: 15.0
    own_path: false
    gaussians: null
    norm: null
  template:
    type: template
    features: ''
    augment: false
    prior: 1.0
    norm: null
  quality:
    type: quality
    features: mfcc
    augment: false
    norm: null
fusion:
  fusers:
  - voice_and_phrase
  penalties:
  - 0.1
  widths:
  - 1.0
  hidden_units:
  - 16
  criterion: eer
  folds: 5
  target_prior: 0.1
  share_columns: true
  quality_slopes: false
  min_group_speakers: 10
  max_trials: 150000
  heldout: false
  seed: 0
