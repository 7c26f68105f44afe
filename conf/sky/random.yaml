# A new built-in Galaxy and extragalactic sky for each sky. It needs no data.
kind: random
instrument_errors: true  # false: the gains, bandpasses and beams are exactly the instrument's
components: []  # your own foregrounds, such as [{_target_: my_module.Haze, index: -2.5}]
