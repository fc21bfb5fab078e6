"""A file in bullet's layout is read as what it is, or the user is asked."""

import shutil
from pathlib import Path

import pytest

from chesseval import load, train
from chesseval.inference.vectors import game_boards
from chesseval.netfile.writing import export
from tests.support import random_net, shared


@pytest.fixture(scope="module")
def mirrored_crelu(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crelu") / "run"
    net = "model.hidden=32", "model.mirror=true", "model.activation=crelu"
    train(*net, "train.steps=300", "train.dashboard=false", "threads=1", f"run_dir={folder}")
    return folder / "net.bin"


def scores(path, rows):
    return load(path).evaluate([row.fen for row in rows[::20]], quantised=True)


@pytest.mark.parametrize("override", ["model.hidden=32", "model.qat=false", "model=simple"])
def test_overrides_lie_on_top_of_the_sidecar(cli, mirrored_crelu, rows, override):
    cli("import", mirrored_crelu, "a.pt", override)
    assert scores("a.pt", rows) == scores(mirrored_crelu, rows)
    assert load("a.pt").checkpoint.architecture.config.qat == (override != "model.qat=false")


@pytest.mark.parametrize("override", ["model.mirror=false", "model.activation=screlu", "model.qa=181"])
def test_an_override_that_contradicts_the_sidecar_is_refused(cli, mirrored_crelu, override):
    message = cli("import", mirrored_crelu, "a.pt", "model.hidden=32", override, status=2).err
    assert "net.bin.json" in message and override.partition("=")[0] in message and not Path("a.pt").exists()


@pytest.mark.parametrize("overrides", [(), ("model.hidden=32",), ("model.mirror=true",)])
def test_without_a_sidecar_the_activation_and_the_mirror_are_found(cli, mirrored_crelu, rows, overrides):
    cli("import", shutil.copy(mirrored_crelu, "bare.bin"), "a.pt", *overrides)
    assert scores("a.pt", rows) == scores("bare.bin", rows) == scores(mirrored_crelu, rows)


def test_without_a_clear_winner_the_user_is_asked(cli):
    export(random_net("simple"), Path("net.bin"))
    shutil.copy("net.bin", "bare.bin")
    assert "model.activation=" in cli("eval", "bare.bin", "startpos", status=2).err
    cli("import", "bare.bin", "a.pt", "model.activation=screlu", "model.mirror=false")
    assert cli("eval", "a.pt", "startpos").out == cli("eval", "net.bin", "startpos").out


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *((f"nets/leorik/leorik-{width}.bin", (width, False, 1)) for width in (16, 64, 128, 256, 1024)),
        ("selfplay/bullet-128.bin", (128, False, 1)),
        ("nets/eleanor-1024-mirrored-8.bin", (1024, True, 8)),
    ],
)
def test_public_nets_are_recognised(name, shape):
    config = load(shared(name)).checkpoint.architecture.config
    assert (config.activation, config.hidden, config.mirror, config.output_buckets) == ("screlu", *shape)


def test_a_plain_net_may_end_in_nnue(cli, trained):
    Path("plain.nnue").write_bytes((trained / "net.bin").read_bytes())
    for overrides in ([], ["model.hidden=32"]):
        cli("import", "plain.nnue", "a.pt", *overrides)
        assert (
            load("a.pt").integer_net.scores(game_boards()).tolist()
            == load(trained).integer_net.scores(game_boards()).tolist()
        )
