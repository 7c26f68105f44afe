# Thirty minutes on two cores.
nside: 512
skies: {train: 64, val: 2, test: 8}
skies_at_nside_128: {train: 768, val: 16, test: 64}
validations: 5
budgets:
  hybrid: {steps: 16000, batch: 16, patch_batch: 16}
  unet8: {steps: 250, batch: 1, patch_batch: 12}
  unet5: {steps: 300, batch: 1, patch_batch: 12}
