"""The same as `cmbnet train`."""

import sys

from cmbnet.cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
