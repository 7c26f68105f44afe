# A new built-in Galaxy for each sky. It needs no data.
kind: random
components: []  # your own foregrounds, such as [{_target_: my_module.Haze, index: -2.5}]
