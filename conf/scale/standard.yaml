# Thirty minutes on two cores.
nside: 512
skies: {train: 96, val: 2, test: 8}
skies_at_nside_128: {train: 384, val: 8, test: 32}
validations: 5
budgets:  # of each model, on the full sky and on a patch
  hybrid:
    full: {steps: 16000, batch: 16}
    patch: {steps: 6000, batch: 16}
  any_instrument:
    full: {steps: 8000, batch: 16}
    patch: {steps: 4000, batch: 16}
  unet8:
    full: {steps: 2000, batch: 8}
    patch: {steps: 2000, batch: 8}
  unet5:
    full: {steps: 16000, batch: 16}
    patch: {steps: 16000, batch: 16}
  unet8_paper:
    full: {steps: 800, batch: 1}
    patch: {steps: 800, batch: 12}
  unet5_paper:
    full: {steps: 600, batch: 1}
    patch: {steps: 600, batch: 12}
  custom:
    full: {steps: 400, batch: 1}
    patch: {steps: 1200, batch: 4}
