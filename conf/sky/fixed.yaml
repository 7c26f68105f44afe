# One built-in Galaxy as the template, which `randomization` perturbs for each sky. It needs no data.
kind: fixed
