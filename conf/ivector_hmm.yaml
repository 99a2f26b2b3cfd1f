# I-vectors from statistics collected along the claimed phrase, centred on that phrase's mean,
# length-normalised and compared by PLDA. Raw scores; needs no development set.
features:
  mfcc:
    kind: mfcc
    filters: 23
    cepstra: 20
    deltas: 2
    normalise: level    # the long-term spectrum of a short phrase says much about its speaker

hmm:
  features: mfcc
  gaussians: 500
  optional: true      # where the data has no fixed phrases, the statistics come from a GMM

scorers:
  ivector:
    features: mfcc
    gaussians: 256      # over all states; like the dimension, reduced when there is little training data
    dimension: 150
    backend:
      centre: phrase
      classes: speaker_phrase
      nuisance: 0       # PLDA does that work
      scoring: plda
