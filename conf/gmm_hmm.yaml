# The published text-dependent system: monophone HMMs, MAP enrollment, and a likelihood ratio
# along the claimed phrase without its silence frames. Raw scores; needs no development set.
features:
  mfcc:
    kind: mfcc
    filters: 23
    cepstra: 20
    deltas: 2           # 60 dimensions in all
    normalise: mean     # over each recording

hmm:
  features: mfcc
  gaussians: 1000
  beam: 10              # Kaldi's; null searches every path

scorers:
  gmm_hmm:
    features: mfcc
    tau: 15             # the background model's weight in MAP, in frames
    own_path: false     # true gives each model its own Viterbi path
