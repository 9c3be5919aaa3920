# The hooks use the project's own pinned tools, which `make` installs.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and the import layers
        entry: make lint
        language: system
        types_or: [python, toml]
        pass_filenames: false
      - id: no-weights
        name: no weights or databases
        entry: these belong in DVC or MLflow, not in git
        language: fail
        files: \.(safetensors|onnx|pt|bin|db)$
