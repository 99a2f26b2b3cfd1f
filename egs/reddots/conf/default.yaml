# RedDots has no dev set, and a background corpus may repeat no phrase: this system needs neither.
extends: gmm_hmm
