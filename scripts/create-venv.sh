#!/bin/sh
# Usage: create-venv.sh DIRECTORY
# Create a virtual environment with the Python version in .python-version, unless DIRECTORY has one.
# Set PYTHON to name the interpreter.
set -eu
venv=$1
version=$(cat .python-version)

is_required_version() {
  [ "$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" = "$version" ]
}

find_python() {
  for candidate in "python$version" python3 python "$PWD/.python/bin/python"; do
    if is_required_version "$candidate"; then
      echo "$candidate"
      return
    fi
  done
  return 1
}

install_python() {
  if command -v uv >/dev/null && uv python install --no-bin "$version" >&2; then
    uv python find --system "$version"
    return
  fi
  for manager in micromamba mamba conda; do
    if command -v "$manager" >/dev/null &&
      "$manager" create --quiet --yes --prefix "$PWD/.python" --override-channels \
        --channel conda-forge "python=$version" >&2; then
      echo "$PWD/.python/bin/python"
      return
    fi
  done
  return 1
}

if is_required_version "$venv/bin/python" && [ -e "$venv/bin/pip" ]; then
  exit
fi
if [ -n "${PYTHON:-}" ]; then
  if ! is_required_version "$PYTHON"; then
    echo "PYTHON=$PYTHON is not Python $version. Unset PYTHON, or name a $version interpreter." >&2
    exit 1
  fi
elif ! PYTHON=$(find_python || install_python); then
  echo "roadeye requires Python $version, which is not on the PATH. Install it from" >&2
  echo "https://www.python.org/downloads/, or install uv or conda, then run make again." >&2
  exit 1
fi
# Without --clear, venv keeps the interpreter of an existing environment.
"$PYTHON" -m venv --clear "$venv"
