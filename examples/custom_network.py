"""Train and score your own network: python custom_network.py [OPTION ...], with the options of `cmbnet train`."""

import sys

from torch import nn

from cmbnet.cli.main import main


class Net(nn.Sequential):
    """From (batch, in_channels, row, column) images of the bands to (batch, out_channels, ...) ones of the CMB."""

    def __init__(self, in_channels: int, out_channels: int, width: int = 16) -> None:
        super().__init__(
            nn.Conv2d(in_channels, width, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(width, width, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(width, out_channels, 3, padding=1),
        )


if __name__ == "__main__":
    # The same as typing `cmbnet train model=custom model.network._target_=custom_network.Net` in this folder.
    main(["train", "model=custom", "model.network._target_=custom_network.Net", "out=outputs/custom", *sys.argv[1:]])
    # A checkpoint never makes cmbnet import code, so every later command names the class again.
    options = ["ckpt=outputs/custom", "network=custom_network.Net", "mask=galactic", "report=false"]
    main(["evaluate", *options, "out=outputs/masked"])
