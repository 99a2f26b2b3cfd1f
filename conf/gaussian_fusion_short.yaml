# Our form of gaussian_fusion for tests of a few seconds, in which most Gaussians win only a few frames.
extends: gaussian_fusion

features:
  lfcc:
    filters: 40
    cepstra: 29
    normalise: loud_mean  # the mean of the loud frames only, which silence around the speech does not move

scorers:
  gmm_ubm:
    gaussians: 256
    by_gender: false
    variance_floor: 0.05
    map_factor: null      # count-dependent MAP
    tau: 16
    alpha: 0              # the world model alone picks each frame's Gaussian, which is also far quicker
    prior_frames: 4       # a class with few frames scores near zero
    with_sum: true        # shrink the weights towards equality, not towards zero
    with_counts: true     # tell the fuser how well each class is filled

fusion:
  fusers: [logistic, linear_mlp]
  penalties: [100, 300, 1000]
  target_prior: 0.1
  max_trials: 20000
