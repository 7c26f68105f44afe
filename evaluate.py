"""The same as `cmbnet evaluate`."""

import sys

from cmbnet.cli.main import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
