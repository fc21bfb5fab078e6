import dataclasses
from pathlib import Path

import pytest

from chesseval import ChessevalError, PositionVectorIterableDataset
from chesseval.cli.hydra_config import compose_values
from chesseval.data.stream import StreamPosition
from chesseval.training.inherit import inherited
from chesseval.training.plan import plan_run
from tests.training.fakes import FakeBackend, plan_of

pytestmark = pytest.mark.usefixtures("csv")


def files():
    return {path: path.stat().st_mtime_ns for path in Path().rglob("*")}


def test_planning_settles_lengths_and_paths_and_writes_nothing(csv):
    before = files()
    plan = plan_of("train.epochs=4", "stages=[{share:0.75},{train:{steps:7}}]")
    rows = len(PositionVectorIterableDataset(csv, filter="quiet", holdout=0.1))
    assert [stage.steps for stage in plan.stages] == [-(-3 * rows // 64), 7]
    assert [stage.is_last for stage in plan.stages] == [False, True]
    assert plan.config.data.train == str(csv) and files() == before


def test_planning_to_extend_a_run_goes_back_before_its_decay_and_writes_nothing(train):
    train("run", "schedule=wsd", "train.steps=20", "train.checkpoint_every=2")
    before = files()
    plan = plan_run(inherited(*compose_values(["resume=run", "train.steps=40"])))
    assert (plan.origin.state.step, plan.origin.rewound, plan.stages[0].steps) == (14, True, 40)
    assert files() == before


def test_the_config_is_frozen_in_every_group():
    config = plan_of().config
    groups = [config, *filter(dataclasses.is_dataclass, [*vars(config).values(), *vars(config.model).values()])]
    assert len(groups) == 11
    for group in groups:
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(group, dataclasses.fields(group)[0].name, None)


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("stages=[{},{data:{train:missing.csv}}]", "missing.csv"),
        ("stages=[{},{data:{holdout:0},schedule:plateau}]", "need validation rows"),
        ("stages=[{},{optim:{tensors:{nothing:{lr:2}}}}]", "no tensor is nothing"),
        ("elo.opponent=missing.bin", "no such engine or net"),
    ],
)
def test_a_fault_of_a_later_stage_or_a_match_is_found_by_the_plan(override, cause):
    with pytest.raises(ChessevalError, match=cause):
        plan_of(override)


def test_the_schedule_follows_the_state():
    plan = plan_of("train.steps=10", "schedule=linear", "schedule.final=0", "loss.result_weight_end=0.9", "optim.lr=1")
    stage, state, steps = plan.stages[0], plan.origin.state, []
    batch = next(stage.batches(1))
    while not stage.ending(state):
        steps.append(stage.schedule(state, batch))
        stage.advance(state, steps[-1], None)
    assert [step.lr for step in steps] == pytest.approx([1 - n / 10 for n in range(10)])
    assert [step.result_weight for step in steps] == pytest.approx([n / 10 for n in range(10)])
    assert [step.number for step in steps if step.settling] == [8, 9] and state.positions == 640


@pytest.mark.parametrize(("stored_seed", "wanted"), [(0, StreamPosition(3, 0, 70)), (1, StreamPosition(4))])
def test_a_stream_goes_on_where_it_stood_unless_its_fingerprint_has_changed(stored_seed, wanted):
    plan = plan_of()
    stage, state = plan.stages[0], plan.origin.state
    state.stream, state.stream_positions = stage.stream | {"seed": stored_seed}, [StreamPosition(3, 0, 70)]
    stage.begin(state, FakeBackend)
    assert stage.loader.position == wanted and state.stream["seed"] == 0
