from pathlib import Path

import numpy as np
import pytest

import ckpt_inspect as ci
from tests.builders import assert_same, entry, noise, saved, values_of

KEY = "0123456789abcdef"
SOURCE = {
    "conv.weight": noise(4, 3, 3, 3),
    "bn.weight": noise(4),
    "bn.bias": noise(4, seed=1),
    "bn.running_mean": noise(4, seed=2),
    "bn.running_var": noise(4, seed=3),
}
NAMES = ("conv.weight", "bn.gamma", "bn.beta", "bn.moving_mean", "bn.moving_variance")
EXPECTED = dict(zip(NAMES, SOURCE.values(), strict=True))


@pytest.fixture(autouse=True)
def pair(cli):
    saved("a.pth", SOURCE, metadata={"epoch": 3})
    saved("t.ckpt", {name: np.zeros_like(values) for name, values in EXPECTED.items()})


def test_propose_then_convert_equals_convert_in_one_step(cli):
    assert "5 sure" in cli("propose a.pth t.ckpt -o m.json").out
    assert cli("convert a.pth --mapping m.json -o two.ckpt").status == 0
    assert cli("convert a.pth -q t.ckpt -o one.ckpt") == (0, "", "")
    assert_same(values_of("one.ckpt"), EXPECTED)
    assert Path("one.ckpt").read_bytes() == Path("two.ckpt").read_bytes()


def test_open_entries_stop_convert_until_each_kind_is_let_through(cli):
    entries = [entry("g", (4,), "bn.weight", status="review"), entry("x", (1,), status="unmapped")]
    ci.Mapping(entries).save("m.json")
    for given, needed in (("--accept-review", "--allow-unmapped"), ("", "--accept-review")):
        status, _, err = cli(f"convert a.pth -m m.json -o o.ckpt {given}")
        assert (status, needed in err, Path("o.ckpt").exists()) == (1, True, False)
    assert cli("convert a.pth -m m.json -o o.ckpt --accept-review --allow-unmapped").status == 0
    assert list(ci.open("o.ckpt")) == ["g"]


def test_a_refused_proposal_can_be_saved(cli):
    saved("wide.ckpt", EXPECTED | {"extra.embedding_table": noise(9, 7)})
    assert cli("convert a.pth wide.ckpt -o o.ckpt --save-mapping m.csv").status == 1
    assert ci.Mapping.load("m.csv")["extra.embedding_table"].status == "unmapped"


def test_nothing_is_replaced_without_force_and_an_input_never(cli):
    Path("o.ckpt").write_text("mine")
    assert "--force" in cli("convert a.pth t.ckpt -o o.ckpt").err
    assert cli("convert a.pth t.ckpt -o o.ckpt --force").status == 0
    Path("t.json").write_text(listing := cli("show t.ckpt --json").out)
    for line in ("propose a.pth t.json -o t.json", "convert a.pth t.ckpt -o t.ckpt"):
        assert "input" in cli(f"{line} --force").err
    assert Path("t.json").read_text() == listing


def test_proposing_again_never_loses_a_decision(cli):
    line = "propose a.pth t.ckpt -o m.json"
    assert [cli(line).status, cli(line).status] == [0, 0]
    ci.Mapping.load("m.json").keep("bn.beta").save("m.json")
    assert "--start" in cli(line).err
    assert cli(f"{line} --start m.json").status == 0
    assert ci.Mapping.load("m.json")["bn.beta"].status == "keep"


def test_hints(cli):
    saved("two.npz", {"a.w": noise(2), "b.w": noise(2), "c.w": noise(2)})
    saved("one.npz", {"x.w": noise(2)})
    Path("names.csv").write_text("source;target\nb.w;x.w\n")
    for hint in ("--rename b.*=x.*", "--rename names.csv", "--include b.*"):
        assert cli(f"propose two.npz one.npz -o m.json --force {hint}").status == 0
        assert ci.Mapping.load("m.json")["x.w"].sources == ("b.w",)
    assert "Hints" in cli("convert two.npz -m m.json -o o.npz --exclude b.*").err


def test_casts_shards_and_plain_values(cli):
    options = "--dtype fp16 --shard-size 220 --metadata all --set step=7 --set note=good"
    assert cli(f"convert a.pth -o o.safetensors {options}").status == 0
    result = ci.open("o.safetensors.index.json")
    assert len(list(Path().glob("o-*.safetensors"))) == 2
    assert_same(values_of(result), {n: v.astype("float16") for n, v in SOURCE.items()})
    assert [str(result.metadata[key]) for key in ("epoch", "step", "note")] == ["3", "7", "good"]


def test_a_scheduler_writes_the_same_shards(cli):
    distributed = pytest.importorskip("distributed")
    Path("here").mkdir(), Path("there").mkdir()
    line = "convert a.pth t.ckpt --shard-size 440 -o {}/o.ckpt"
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, processes=False, **local) as cluster:
        assert cli(line.format("there"), "--scheduler", cluster.scheduler_address).status == 0
        assert cluster.scheduler.n_tasks > 0
    assert cli(line.format("here")).status == 0
    here, there = ({p.name: p.read_bytes() for p in Path(d).iterdir()} for d in ("here", "there"))
    assert (len(here), here) == (3, there)


def test_extract_and_export(cli):
    saved("last.ckpt", {"network.w": noise(2), "ema.network.w": noise(2, seed=1)})
    assert cli("extract last.ckpt --part ema -o o.ckpt --save-mapping m.json").status == 0
    assert_same(values_of("o.ckpt"), {"w": noise(2, seed=1)})
    for name in ("m.csv", "m.html", "m.py"):
        assert cli(f"export m.json -o {name}").status == 0
        assert "ema.network.w" in Path(name).read_text("utf-8")
    assert "--force" in cli("export m.csv -o m.py").err


def test_appended_numbers_are_carried_beside_those_that_are_set(cli):
    saved("last.ckpt", {"network.w": noise(2)}, metadata={"epoch_num": 4, "step_num": 9})
    assert cli("extract last.ckpt -o o.ckpt --metadata all --set step_num=0").status == 0
    assert [values_of("o.ckpt")[name] for name in ("epoch_num", "step_num")] == [4, 0]


def test_keys_come_from_a_file_or_the_environment_and_are_never_shown(cli, monkeypatch):
    Path("key").write_text(KEY + "\n")
    outcomes = [cli("convert a.pth -o secret.ckpt --encrypt aes-gcm --key-file key")]
    assert_same(values_of("secret.ckpt", key=KEY.encode()), SOURCE)
    outcomes += [cli("show secret.ckpt"), cli(f"show secret.ckpt --key-file {KEY}")]
    monkeypatch.setenv("OTHER", "hex:" + KEY.encode().hex())
    outcomes += [cli("show secret.ckpt --key-env OTHER"), cli(f"show secret.ckpt --key-env {KEY}")]
    monkeypatch.setenv("CKPT_INSPECT_KEY", KEY)
    outcomes += [cli("diff secret.ckpt a.pth --check"), cli(f"show secret.ckpt --key {KEY}")]
    assert [outcome.status for outcome in outcomes] == [0, 1, 1, 0, 1, 0, 2]
    assert KEY not in str(outcomes)
