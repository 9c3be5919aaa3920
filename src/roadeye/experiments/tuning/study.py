"""An Optuna study that any number of processes share, and that recovers from their death."""

import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import optuna
from optuna.trial import FrozenTrial, TrialState

from roadeye.experiments.tuning.space import SearchSpace, Values
from roadeye.experiments.tuning.storage import STORAGE_ERRORS, lock_storage, open_storage
from roadeye.tracking.processes import get_process_identity, is_process_dead

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
warnings.filterwarnings("ignore", "Heartbeat of storage")  # See `record_heartbeats`.

_STARTUP_TRIALS = 5
_UNPRUNED_TRIALS = 2
_WARM_UP_FRACTION = 0.25
_MAX_SAMPLING_ATTEMPTS = 300
_MODEL_SAMPLING_ATTEMPTS = 3  # After these, a sampler that repeats itself is replaced by random.


class SharedStudy:
    """The study `name` in the database at `storage_url`.

    A trial's user attributes are its parameter "values", its "owner" process, its measurements
    ("facts"), and an "error" if training failed. A failed trial without an error was interrupted.
    """

    def __init__(
        self, storage_url: str, name: str, space: SearchSpace, fold_count: int = 1
    ) -> None:
        self._space, self._url = space, storage_url
        self.storage = open_storage(storage_url)
        epoch_count = space.build_params({}).train.epochs * fold_count
        with lock_storage(storage_url):
            self.study = optuna.create_study(
                storage=self.storage,
                study_name=name,
                direction="maximize",
                sampler=optuna.samplers.RandomSampler(),  # Unused: see `_sample_values`.
                pruner=_build_pruner(space.search.pruner, epoch_count),
                load_if_exists=True,
            )
        self._study_id = self.storage.get_study_id_from_name(name)

    def list_trials(self) -> list[FrozenTrial]:
        """Return the trials that count towards the total: started, and not interrupted."""
        return [trial for trial in self._list_started_trials() if not _is_interrupted(trial)]

    def claim_trial(self, total: int) -> optuna.Trial | None:
        """Start the next trial, or return None if `total` is reached or the space is exhausted.

        The current values and trials enqueued through Optuna run even if `total` is reached.
        """
        self.fail_abandoned_trials()
        with lock_storage(self._url):
            tried = [trial.user_attrs["values"] for trial in self.list_trials()]
            if not self.study.get_trials(deepcopy=False, states=[TrialState.WAITING]):
                if len(tried) >= total and self._space.current_values in tried:
                    return None
                started = [trial.user_attrs["values"] for trial in self._list_started_trials()]
                pending = (v for v in [self._space.current_values, *started] if v not in tried)
                values = next(pending, None) or self._sample_values(tried, {})
                if values is None:
                    return None
                self.study.enqueue_trial(values)
            return self._start_enqueued_trial(tried)

    @contextmanager
    def record_heartbeats(self, trial: optuna.Trial) -> Iterator[None]:
        """Record heartbeats in a thread. Optuna does so itself only inside `Study.optimize`."""
        trial_id, is_done = self._get_trial_id(trial.number), threading.Event()

        def record_until_done() -> None:
            while not is_done.wait(self.storage.heartbeat_interval):
                with suppress(*STORAGE_ERRORS):  # The grace period spans several heartbeats.
                    self.storage.record_heartbeat(trial_id)

        threading.Thread(target=record_until_done, daemon=True).start()
        try:
            yield
        finally:
            is_done.set()

    def fail_abandoned_trials(self, *, include_own: bool = False) -> None:
        """Fail the trials whose heartbeat has stopped, or whose process on this host has exited."""
        with lock_storage(self._url):
            optuna.storages.fail_stale_trials(self.study)
            for trial in self.study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
                owner = trial.user_attrs.get("owner")
                is_own = include_own and owner == get_process_identity()
                if is_own or (owner and is_process_dead(owner)):
                    self.study.tell(trial.number, state=TrialState.FAIL, skip_if_finished=True)

    def copy_study(self, sampler: optuna.samplers.BaseSampler | None = None) -> optuna.Study:
        """Return an in-memory study of the trials that lie inside the search space.

        Samplers and importances model only the keys that every trial has, so one trial outside
        the space, such as the current values, would remove keys from their joint model.
        """
        copy = optuna.create_study(direction="maximize", sampler=sampler)
        for trial in self.list_trials():
            if trial.params.keys() == self._space.distributions.keys():
                with suppress(ValueError):  # A value is outside its range, or between steps.
                    copy.add_trial(trial)
        return copy

    def _list_started_trials(self) -> list[FrozenTrial]:
        trials = self.study.get_trials(deepcopy=False)
        return [t for t in trials if t.state != TrialState.WAITING and "values" in t.user_attrs]

    def _get_trial_id(self, number: int) -> int:
        return self.storage.get_trial_id_from_study_id_trial_number(self._study_id, number)

    def _start_enqueued_trial(self, tried: list[Values]) -> optuna.Trial:
        trial = self.study.ask()
        trial_id = self._get_trial_id(trial.number)
        self.storage.record_heartbeat(trial_id)
        enqueued = self.storage.get_trial_system_attrs(trial_id).get("fixed_params", {})
        values = self._space.decode_values(enqueued)
        if self._space.distributions.keys() - values.keys():
            values = self._sample_values(tried, values) or self._space.current_values | values
        trial.set_user_attr("owner", get_process_identity())
        trial.set_user_attr("values", values)
        for key, value in self._space.encode_values(values).items():
            self.storage.set_trial_param(trial_id, key, value, self._space.distributions[key])
        return trial

    def _sample_values(self, tried: list[Values], fixed: Values) -> Values | None:
        """Return values that include `fixed` and are not in `tried`, or None if none is found.

        Sampling uses a copy of the study, so that a duplicate never becomes a trial.
        """
        search = self._space.search
        for attempt in range(_MAX_SAMPLING_ATTEMPTS):
            # With one seed, every worker and every restart would sample the same values.
            seed = (search.seed * 1_000_003 + len(tried) * _MAX_SAMPLING_ATTEMPTS + attempt) % 2**32
            if attempt < _MODEL_SAMPLING_ATTEMPTS:
                study = self.copy_study(_build_sampler(search.sampler, seed))
            else:
                study = optuna.create_study(sampler=_build_sampler("random", seed))
            sampled = self._space.round_values(study.ask(self._space.distributions).params)
            values = self._space.decode_values(sampled) | fixed
            if values not in tried:
                return values
        return None


def _is_interrupted(trial: FrozenTrial) -> bool:
    return trial.state == TrialState.FAIL and "error" not in trial.user_attrs


def _build_sampler(name: str, seed: int) -> optuna.samplers.BaseSampler:
    if name == "tpe":
        return optuna.samplers.TPESampler(n_startup_trials=_STARTUP_TRIALS, seed=seed)
    if name == "gp":
        return optuna.samplers.GPSampler(n_startup_trials=_STARTUP_TRIALS, seed=seed)
    return optuna.samplers.RandomSampler(seed)


def _build_pruner(name: str, epoch_count: int) -> optuna.pruners.BasePruner:
    warm_up_epochs = max(1, math.ceil(_WARM_UP_FRACTION * epoch_count))
    if name == "median":
        return optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, n_warmup_steps=warm_up_epochs)
    if name == "hyperband":
        return optuna.pruners.HyperbandPruner(warm_up_epochs, epoch_count, reduction_factor=2)
    return optuna.pruners.NopPruner()
