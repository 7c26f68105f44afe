# The size of Wang et al. 2022. It needs a GPU.
nside: 512
skies: {train: 1000, val: 100, test: 100}
skies_at_nside_128: ${scale.skies}
validations: 20
budgets:  # of each model, on the full sky and on a patch
  hybrid:
    full: {steps: 60000, batch: 32}
    patch: {steps: 60000, batch: 32}
  any_instrument:
    full: {steps: 20000, batch: 64}
    patch: {steps: 20000, batch: 64}
  unet8:
    full: {steps: 30000, batch: 32}
    patch: {steps: 30000, batch: 32}
  unet5:
    full: {steps: 60000, batch: 128}
    patch: {steps: 60000, batch: 128}
  unet8_paper:
    full: {steps: 10000, batch: 12}
    patch: {steps: 10000, batch: 12}
  unet5_paper:
    full: {steps: 10000, batch: 12}
    patch: {steps: 10000, batch: 128}
  custom:
    full: {steps: 10000, batch: 12}
    patch: {steps: 10000, batch: 128}
