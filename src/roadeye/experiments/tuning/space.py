"""tune.yaml: the parameters that a study may change, and their distributions."""

import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    create_model,
    model_validator,
)

from roadeye.core.errors import FileError
from roadeye.core.params import Params, flatten_mapping, unflatten_mapping, validate_params
from roadeye.data.formats.text import parse_yaml, read_text
from roadeye.stages.training_setup import PLACEMENT_KEYS, TRAINING_SECTIONS
from roadeye.tasks.params import TaskParams
from roadeye.workspace.config import WorkspaceConfig

type Values = dict[str, Any]
"""Parameter values by their dotted key within a task, such as "train.epochs"."""

_CASE_INSENSITIVE = BeforeValidator(lambda name: str(name).lower())


class Range(Params):
    """A numeric range in tune.yaml. Both bounds are inclusive."""

    low: float
    high: float
    log: bool = False
    step: PositiveFloat | None = None

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.low > self.high or (self.log and (self.low <= 0 or self.step)):
            raise ValueError("low must not exceed high; a log range needs low > 0 and no step")
        return self


class SearchParams(Params):
    """One task's section of tune.yaml."""

    sampler: Annotated[Literal["tpe", "gp", "random"], _CASE_INSENSITIVE] = "tpe"
    pruner: Annotated[Literal["median", "hyperband", "none"], _CASE_INSENSITIVE] = "median"
    seed: NonNegativeInt = 0
    space: Annotated[dict[str, Any], Field(min_length=1)]


class SearchSpace:
    """The search that the file `path` declares for a task, validated against `config`.

    `warm_start_keys` are those that `train.start_from` fixes. They are left out of the search.
    """

    def __init__(
        self,
        path: Path,
        config: WorkspaceConfig,
        task_name: str,
        warm_start_keys: Collection[str] = (),
    ) -> None:
        document = parse_yaml(read_text(path), path)
        if not isinstance(document, dict) or task_name not in document:
            raise FileError(path, f"no `{task_name}` section", "Add one, with the keys to search")
        self._path, self._config, self._task_name = path, config, task_name
        self.search = validate_params(SearchParams, document[task_name], f"{path}, {task_name}")
        all_values = flatten_mapping(config.get_task_params(task_name).model_dump(mode="json"))
        declarations = self._remove_task_prefix(self.search.space)
        for key in declarations:
            self._check_key(key, all_values)
        self.excluded_keys = [key for key in declarations if key in warm_start_keys]
        self.distributions = {
            key: self._build_distribution(key, declaration)
            for key, declaration in declarations.items()
            if key not in warm_start_keys
        }
        if not self.distributions:
            fault = f"train.start_from fixes every key of the space ({', '.join(declarations)})"
            raise FileError(path, fault, "Add a key under `train`, or set start_from to null")
        self.current_values: Values = {key: all_values[key] for key in self.distributions}
        self.fixed_values: Values = {
            key: value
            for key, value in all_values.items()
            if key.split(".")[0] in TRAINING_SECTIONS and key not in self.distributions
        }

    def build_params(self, values: Values) -> TaskParams:
        """Return the task's parameters with `values`, whose keys must be in the space."""
        if unknown_keys := sorted(values.keys() - self.distributions.keys()):
            fault = f"the search space has no key {', '.join(unknown_keys)}"
            raise FileError(self._path, fault, "Enqueue only keys that are being searched")
        overlay = {self._task_name: unflatten_mapping(values)}
        return self._config.apply_overrides(overlay, self._path).get_task_params(self._task_name)

    def encode_values(self, values: Values) -> dict[str, float]:
        """Return Optuna's internal form of `values`, without those that it cannot represent.

        A number outside its range can be represented; a value that is not among the choices cannot.
        """
        encoded = {}
        for key, value in values.items():
            with suppress(KeyError, TypeError, ValueError):
                encoded[key] = self.distributions[key].to_internal_repr(_encode_choice(value))
        return encoded

    def decode_values(self, optuna_params: Values) -> Values:
        """Convert sampled or enqueued Optuna parameters to the values that params.yaml holds."""
        params = self._remove_task_prefix(optuna_params)
        return {key: _decode_choice(value) for key, value in params.items()}

    def round_values(self, values: Values) -> Values:
        """Round sampled floats within their distributions, so that they can be written exactly."""
        rounded = dict(values)
        for key, value in values.items():
            distribution = self.distributions[key]
            if isinstance(distribution, FloatDistribution):
                digit_count = 12 if distribution.step else 4  # A value must stay on the grid.
                shortened = float(f"{value:.{digit_count}g}")
                rounded[key] = min(max(shortened, distribution.low), distribution.high)
        return rounded

    def _remove_task_prefix(self, values: Values) -> Values:
        return {key.removeprefix(f"{self._task_name}."): value for key, value in values.items()}

    def _check_key(self, key: str, all_values: Values) -> None:
        if key.split(".")[0] not in TRAINING_SECTIONS:
            fault = f"{key} would change the splits, the labels or how a model is scored"
            raise FileError(self._path, fault, f"Search only under {', '.join(TRAINING_SECTIONS)}")
        if key not in all_values:
            raise FileError(self._path, f"{key} is not a setting", "Spell it as in params.yaml")
        if key in PLACEMENT_KEYS:
            raise FileError(self._path, f"{key} does not affect the score", "Remove it")

    def _build_distribution(self, key: str, declaration: Any) -> BaseDistribution:
        if isinstance(declaration, list) and declaration:
            choices = [self._validate_value(key, choice) for choice in declaration]
            return CategoricalDistribution([_encode_choice(choice) for choice in choices])
        bounds = validate_params(Range, declaration, f"{self._path}, {key} (a list, or a range)")
        low, high = (self._validate_value(key, value) for value in (bounds.low, bounds.high))
        if not isinstance(low, int):
            return FloatDistribution(bounds.low, bounds.high, bounds.log, bounds.step)
        step = int(bounds.step or 1)
        if bounds.step not in (None, step):
            fault = f"{key} is an integer, and its step is {bounds.step}"
            raise FileError(self._path, fault, "Give a whole number as the step")
        self._validate_value(key, min(low + step, high))  # Some keys take only multiples of 32.
        return IntDistribution(low, high, bounds.log, step)

    def _validate_value(self, key: str, value: Any) -> Any:
        """Return `value` in the JSON type of `key`. Constraints between keys are not checked."""
        section_name, name = key.split(".")
        section = getattr(self._config.get_task_params(self._task_name), section_name)
        field = type(section).model_fields[name]
        fields: Any = {name: (field.annotation, field)}
        model = create_model("SingleParameter", __base__=Params, **fields)
        validated = validate_params(model, {name: value}, f"{self._path}, {section_name}")
        return validated.model_dump(mode="json")[name]


def _encode_choice(value: Any) -> Any:
    """Optuna stores only scalars, so a list becomes JSON text."""
    return json.dumps(value) if isinstance(value, list) else value


def _decode_choice(value: Any) -> Any:
    if isinstance(value, str) and value.startswith("["):
        with suppress(ValueError):
            return json.loads(value)
    return value
