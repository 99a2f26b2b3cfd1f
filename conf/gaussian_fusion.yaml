# The alternative to silence removal of Mariéthoz and Bengio (IDIAP-RR 03-51), with the paper's settings:
# every frame is kept, each Gaussian gives a score, and a fuser trained on dev weighs them.
extends: gmm_ubm

features:
  lfcc:
    vad: none

scorers:
  gmm_ubm:
    type: gmm_classes
    alpha: 0.6            # the client's share in choosing each frame's Gaussian
    score: classes        # or one number a trial: synchronous (eq. 11), viterbi (eq. 9)

fusion:
  fusers: [linear_mlp]    # the paper's winner; also mean, logistic, linear_svm, gaussian_svm, mlp
  penalties: [10, 100, 1000, 10000]   # cross-validation chooses among listed values
  widths: [1, 3]          # of the Gaussian SVM's kernel
  hidden_units: [8]       # of the mlp
  folds: 5
  target_prior: 0.5       # of the logistic fuser: the paper weighs the two errors alike
  max_trials: 40000       # to fit on
