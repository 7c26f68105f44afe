# The least that shows the paper's trends on one Galaxy: for `make study` on two cores.
nside: 128
skies: {train: 16, val: 1, test: 6}
skies_at_nside_128: ${scale.skies}
validations: 2
budgets:  # of each model, on the full sky and on a patch
  hybrid:
    full: {steps: 800, batch: 16}
    patch: {steps: 800, batch: 16}
  any_instrument:
    full: {steps: 400, batch: 16}
    patch: {steps: 400, batch: 16}
  unet8:
    full: {steps: 300, batch: 4}
    patch: {steps: 300, batch: 4}
  unet5:
    full: {steps: 2000, batch: 16}
    patch: {steps: 2000, batch: 16}
  unet8_paper:
    full: {steps: 400, batch: 1}
    patch: {steps: 400, batch: 1}
  unet5_paper:
    full: {steps: 800, batch: 1}
    patch: {steps: 800, batch: 1}
  custom:
    full: {steps: 400, batch: 1}
    patch: {steps: 400, batch: 4}
