# PySM3 presets as the template, which `randomization` perturbs for each sky.
# Templates that are not under PYSM_LOCAL_DATA are downloaded once.
kind: pysm
presets: [d1, s1, f1, a2]
