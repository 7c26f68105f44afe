# PySM3 presets as the template, which `randomization` perturbs for each sky.
# Templates that are not under PYSM_LOCAL_DATA are downloaded once.
kind: pysm
presets: [d1, s1, f1, a2]
components: []  # your own foregrounds, such as [{_target_: my_module.Haze, index: -2.5}]
