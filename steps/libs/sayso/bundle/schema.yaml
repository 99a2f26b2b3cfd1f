# The released keys of a system's settings, by block. Users' YAML files, --opt and bundles use them: change no entry.
#
#   To add a setting     list its key, with the value that preserves the behavior of bundles that lack it
#   To rename a field    declare its key with `keyed_field`
#   To delete a setting  leave its key, which a bundle then ignores
#   To change a default  do nothing: every value is stored

system: {audio: {}, features: {}, augment: {}, hmm: null, scorers: {}, fusion: null}
audio: {sample_rate: null, channel: null, drop_digital_silence: false, drop_other_sounds: false,
        speech_detector: null, margin_ms: null, max_left_out: 0.1}
augment: {train_copies: 0, enroll_copies: 0, max_hours: 40, noise_dir: null, seed: 0, echo: 0.7, tone: 0.9,
          noise: 0.85, transmission: 0, min_snr: 3, max_snr: 25}
hmm: {features: mfcc, gaussians: 1000, rounds: 9, updates: 3, beam: null, optional: false}
fusion: {fusers: [voice_and_phrase], penalties: [0.1], widths: [1], hidden_units: [16], criterion: eer, folds: 5,
         target_prior: 0.1, share_columns: true, quality_slopes: false, min_group_speakers: 10, max_trials: 150000,
         heldout: false, seed: 0, channel_aware: false}
norm: {method: as, size: 200, top: 0.3, recordings: 3, keep_raw: false}
backend: {centre: phrase, classes: speaker, nuisance: null, lda: null, scoring: cosine}

features.fbank: &fbank {filters: 23, low_hz: 20, high_hz: 0, window_ms: 25, floor: 1.1920929e-07, normalise: mean,
                        deltas: 0, vad: none, vad_threshold: 5.5, vad_share: 0.25}
features.mfcc: &mfcc {<<: *fbank, cepstra: 13, lifter: 22, energy: log}
features.lfcc: *mfcc
features.onnx: {model: "", family: kaldi, sample_rate: 16000}
features.archive: {scp: xvector.scp}

scorers.gmm_hmm: &gmm_hmm {features: mfcc, augment: true, tau: 15, own_path: false, gaussians: null}
scorers.hmm_classes: {<<: *gmm_hmm, alpha: 0.6, prior_frames: 0, with_sum: false, with_counts: false, classes: states}
scorers.gmm_ubm: &gmm_ubm {features: mfcc, augment: true, gaussians: 128, passes: 20, variance_floor: 0.001,
                           by_gender: false, tau: 16, map_factor: null, top: null}
scorers.gmm_classes: {<<: *gmm_ubm, alpha: 0.6, prior_frames: 0, with_sum: false, with_counts: false, score: classes}
scorers.embedding: &vector {features: embedding, augment: false, backend: {}, agreement: false}
scorers.supervector: {<<: *vector, features: mfcc, augment: true, gaussians: 64, gmm_passes: 12, aligned: true, tau: 1}
scorers.ivector: {<<: *vector, features: mfcc, augment: true, gaussians: 256, gmm_passes: 12, aligned: true,
                  dimension: 150, passes: 2}
scorers.neural: &network {<<: *vector, features: fbank, augment: true, more_features: [], width: 128, epochs: 12,
                          min_steps: 250, max_steps: 4000, step_frames: 5400, seed: 0, depth: 4, pooled_width: null,
                          embedding_width: null, warps: [0.9, 1.0, 1.1], validation: 0, crop_frames: 120}
scorers.neural_format_1: *network
scorers.words: {features: "", augment: false, networks: neural, rehearsals: 800, seed: 0}
scorers.xvector: {<<: *network, validation: 0.02, layer: pooling}
scorers.dtw: {features: fbank, timbre_features: fbank, networks: neural, augment: false}
scorers.template: {features: "", augment: false, prior: 1}
scorers.channel: {features: fbank, augment: false}
scorers.quality: {features: mfcc, augment: false}
