# A new built-in Galaxy for each sky. It needs no data, and `randomization` has no effect on it.
kind: random
