# Minutes on two cores.
nside: 128
skies: {train: 128, val: 4, test: 16}
skies_at_nside_128: ${scale.skies}
validations: 5
budgets:  # of each model, on the full sky and on a patch
  hybrid:
    full: {steps: 3000, batch: 16}
    patch: {steps: 1500, batch: 16}
  any_instrument:
    full: {steps: 1000, batch: 16}
    patch: {steps: 1000, batch: 16}
  unet8:
    full: {steps: 300, batch: 4}
    patch: {steps: 300, batch: 4}
  unet5:
    full: {steps: 1500, batch: 16}
    patch: {steps: 1500, batch: 16}
  unet8_paper:
    full: {steps: 150, batch: 2}
    patch: {steps: 150, batch: 12}
  unet5_paper:
    full: {steps: 400, batch: 2}
    patch: {steps: 400, batch: 16}
  custom:
    full: {steps: 600, batch: 1}
    patch: {steps: 600, batch: 8}
