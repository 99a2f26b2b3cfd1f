# The GMM-HMM with no rule that drops silence: each class of sounds along the claimed phrase, silence included,
# gives a score, and a fuser trained on dev weighs them.
extends: gmm_hmm

scorers:
  gmm_hmm:
    type: hmm_classes
    classes: states       # or phones, or gaussians
    alpha: 0.6            # the client's share in choosing each frame's Gaussian within its state
    prior_frames: 8       # a class with few frames scores near zero
    with_sum: true        # shrink the weights towards equality, not towards zero
    with_counts: true     # a wrong phrase squeezes some states to a frame or two, and the fuser can see it

fusion:
  fusers: [logistic]
  penalties: [10, 100, 1000]   # cross-validation chooses among listed values
  max_trials: 40000       # to fit on
