# Five minutes on two cores.
nside: 128
skies: {train: 128, val: 4, test: 16}
skies_at_nside_128: ${scale.skies}
validations: 5
# Steps and batch of each model, on the full sky and on a patch.
budgets:
  hybrid: {steps: 2000, batch: 8, patch_batch: 8}
  unet8: {steps: 60, batch: 2, patch_batch: 16}
  unet5: {steps: 250, batch: 2, patch_batch: 16}
