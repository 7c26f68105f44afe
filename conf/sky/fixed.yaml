# One built-in Galaxy as the template, which `randomization` perturbs for each sky. It needs no data.
kind: fixed
components: []  # your own foregrounds, such as [{_target_: my_module.Haze, index: -2.5}]
