# N_ℓ ∝ 1 + (ell_knee / ℓ)^alpha, and deeper towards the ecliptic poles.
kind: one_over_f
level: 1.0  # multiplies the amplitude; 0 is no noise
ell_knee: null  # null: each band's own
alpha: null  # null: each band's own
