"""Train, extend the finished run, and tune its weights to noisier bands: python fine_tune.py [OPTION ...]."""

import sys

from cmbnet.cli.launch import compose_run
from cmbnet.training.fit import train

if __name__ == "__main__":
    options = sys.argv[1:]
    first = compose_run(options)
    train(first, "outputs/base")

    # The same folder with more steps carries on from the last one, with the optimiser's state.
    train(compose_run([*options, f"model.steps={2 * first.model.steps}"]), "outputs/base")

    # init= takes only the weights, so anything but the network and the number of bands may change.
    train(compose_run([*options, "init=outputs/base", "noise.level=2", "model.lr=0.0005"]), "outputs/tuned")
