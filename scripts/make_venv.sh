#!/bin/sh
# Leaves a .venv of the Python that .python-version names. One from another Python is made again.
set -eu
wanted=$(cat .python-version)

is_wanted() {
  [ "$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" = "$wanted" ]
}

is_wanted .venv/bin/python && .venv/bin/python -m pip --version >/dev/null 2>&1 && exit 0

for python in ${PYTHON:+"$PYTHON"} "python$wanted" python3; do
  if is_wanted "$python"; then
    exec "$python" -m venv --clear .venv
  elif [ "$python" = "${PYTHON:-}" ]; then
    echo "PYTHON=$PYTHON is not Python $wanted, so looking for one that is" >&2
  fi
done
if command -v uv >/dev/null; then
  exec uv venv --quiet --clear --seed --python "$wanted" .venv
fi
echo "cmbnet needs Python $wanted: install it with your package manager or pyenv, or 'pip install uv' to have make fetch it" >&2
exit 1
