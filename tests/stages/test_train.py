import pytest

from roadeye.stages import train
from roadeye.tasks.registry import TASKS
from roadeye.workspace.config import read_config
from roadeye.workspace.layout import Workspace
from roadeye.workspace.params_file import update_params
from tests.helpers import list_runs


def run_training(root, **values):
    update_params(root / "params.yaml", {f"cracks.train.{k}": v for k, v in values.items()})
    params = read_config(root / "params.yaml").cracks
    train._train_rank(Workspace(root), TASKS["cracks"], params)


def raise_keyboard_interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("changes", "is_resumed"),
    [
        ({"device": "cpu", "processes": 2, "nodes": 2, "address": "127.0.0.1:29401"}, True),
        ({"learning_rate": 0.003}, False),
    ],
)
def test_checkpoint_is_resumed_only_if_the_changed_keys_do_not_affect_the_result(
    workspace, monkeypatch, capsys, changes, is_resumed
):
    with monkeypatch.context() as patch:
        patch.setattr(train, "format_epoch", raise_keyboard_interrupt)
        with pytest.raises(KeyboardInterrupt):
            run_training(workspace, steps_per_epoch=1)
    run_training(workspace, **changes)
    assert ("Resuming after epoch 1" in capsys.readouterr().out) == is_resumed
    *_, interrupted, finished = list_runs(workspace, "cracks")
    assert (interrupted.info.status, finished.info.status) == ("KILLED", "FINISHED")
    assert finished.data.tags["roadeye.uncommitted"] == "parameters"
