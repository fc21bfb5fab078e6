"""The generated Python shares no code with the package, and must give its integers at every step."""

import json
import runpy
from io import BytesIO
from pathlib import Path

import pytest

from chesseval.netfile.layout import Layout
from chesseval.storage.streams import zstd
from tests.descriptions import BLOCKS, random_described_net
from tests.netfile.seeded import seeded_net
from tests.support import OwnHalf, finished, python, random_net

pytestmark = pytest.mark.slow


def check_reference(cli, net):
    net.save(Path("a.pt"))
    cli("export", "a.pt", "net", "--python", "reference.py", "--vectors", "vectors.json")
    content, reference = Path("net").read_bytes(), runpy.run_path("reference.py")
    weights = reference["load"](BytesIO(zstd.decompress(content) if Layout(net.architecture).compressed else content))
    vectors = json.loads(Path("vectors.json").read_text())
    scores = [{key: vector[key] for key in ("fen", "score")} for vector in vectors]
    assert scores == json.loads(Path("net.json").read_text())["test_vectors"]
    for vector in vectors:
        assert {"fen": vector["fen"]} | reference["evaluate"](weights, vector["fen"]) == vector


@pytest.mark.parametrize("name", ["simple", "single", "buckets", "multilayer", "threats"])
def test_the_reference_gives_every_step_of_a_usual_net(cli, name):
    check_reference(cli, random_net(name))


@pytest.mark.parametrize("seed", range(8))
def test_the_reference_follows_any_description(cli, seed):
    check_reference(cli, random_described_net(seed, blocks=BLOCKS[:3]))


@pytest.mark.parametrize("name", ["stockfish18", "plentychess", "viridithas", "caissa"])
def test_the_reference_reads_an_engines_file(cli, name):
    check_reference(cli, seeded_net(name, file_width=32))


def test_the_reference_runs_alone_and_has_no_free_text(cli):
    net = random_net("pairwise", OwnHalf(), features={"_target_": '""" boom'})
    net.provenance["data"] = ['""" boom']
    check_reference(cli, net)
    check_reference(cli, net)  # It may replace its own files.
    vector = json.loads(Path("vectors.json").read_text())[5]
    out, _ = finished(python("-I", "-S", "reference.py", "net", vector["fen"], cwd="."))
    assert out.split()[-2:] == ["score", str(vector["score"])] and "boom" not in Path("reference.py").read_text()
