# The baseline of Mariéthoz and Bengio (IDIAP-RR 03-51): a text-independent GMM with silence removal.
# Raw scores; needs no development set.
features:
  lfcc:
    kind: lfcc
    filters: 24
    cepstra: 17           # the energy and c1 to c16
    energy: deltas_only   # the static energy is dropped, which leaves 33 dimensions
    deltas: 1
    vad: two_gaussians    # or energy, or none

scorers:
  gmm_ubm:
    features: lfcc
    gaussians: 128
    by_gender: true       # half on each gender, then merged; pooled if genders are not given
    variance_floor: 0.6   # as a share of the variance of all the data
    map_factor: 0.5       # null gives count-dependent MAP, with tau
    top: null             # N scores only the best N Gaussians of each frame
