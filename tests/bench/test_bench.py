import argparse
import json
import re
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import xscan
from xscan import bench
from xscan.bench import checks, devices, drawn, folds, operators, peers, runner, startup, training
from xscan.bench.layers import causal_conv, delta_rule, selective_scan, ssd
from xscan.bench.peers import PEERS
from xscan.conformance import samples


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(devices.Device, "elements", lambda self, full: 1 << 16)
    monkeypatch.setattr(runner, "_CPU_ROUND", 1e-4)
    monkeypatch.setattr(runner, "_GPU_ROUND", 1e-4)
    small_sizes = {
        ssd: (2, 1100, 2, 16, 1, 16),
        delta_rule: (2, 70, 1, 2, 128, 8),
        selective_scan: (2, 70, 8, 1, 4),
        causal_conv: (2, 70, 8, 4),
    }
    for layer, sizes in small_sizes.items():
        monkeypatch.setattr(layer, "SIZES", dict.fromkeys(layer.SIZES, sizes))


def command(*words):
    parser = argparse.ArgumentParser()
    bench.add_arguments(parser)
    return bench.run(parser.parse_args([str(word) for word in words]))


def rows_of(case, peers=()):
    (rows,) = runner.measure(devices.Host(), "test", [case], peers, bandwidth=1e9)
    return rows


@pytest.mark.parametrize("backend", devices.DEVICES)
def test_a_run_is_saved_and_shown_again(backend, tmp_path, capsys):
    if backend not in xscan.available_backends():
        pytest.skip(f"no {backend} device")
    saved = tmp_path / "run.json"
    options = ("--backend", backend, "--suite", "scan", "overhead", "--match", "^cumsum")
    assert command(*options, "--peers", "numpy", "--json", saved) == 0
    table = capsys.readouterr().out
    rows = json.loads(saved.read_text())["rows"]
    assert sum(row["library"] == "xscan" for row in rows) == 4
    assert all(row["seconds"] > 0 and row["error"] < 1e-4 and not row["note"] for row in rows)
    assert command("--load", saved) == 0
    assert capsys.readouterr().out == table


def test_a_file_of_the_release_is_shown_as_it_was(capsys):
    saved = Path(__file__).with_name("released.json")
    assert command("--load", saved) == 0
    assert capsys.readouterr().out.strip() == saved.with_suffix(".txt").read_text().strip()


def test_every_built_in_has_rows_and_a_share_counts_inputs_and_results():
    names = {case.function for case in bench.SUITES["reduce"](devices.Host(), True)}
    assert names >= {*samples.REDUCTIONS, "var"}
    assert {record.name for record in folds.RECORDS.values()} >= set(samples.SCANS)
    (row,) = rows_of(folds.case(devices.Host(), "argmax", folds.FOLDS["argmax"], (10, 100), 1))
    assert row.share * row.seconds * 1e9 == pytest.approx(4 * 1000 + 8 * 10)


def test_plot(tmp_path):
    pytest.importorskip("matplotlib")
    picture = tmp_path / "run.svg"
    options = ("--backend", "numpy", "--suite", "sweep", "overhead", "--match", "^cumsum")
    assert command(*options, "--peers", "numpy", "--plot", picture) == 0
    assert "length of the middle axis" in picture.read_text()


def with_call(case, library, function):
    return replace(case, calls={**case.calls, library: lambda x: partial(function, x)})


def test_a_wrong_result_is_not_timed():
    def drops_a_carry(x):
        return np.concatenate([half.cumsum() for half in np.split(x, 2)])

    case = folds.case(devices.Host(), "cumsum", folds.FOLDS["cumsum"], (1 << 16,), 0)
    (row,) = rows_of(with_call(case, "xscan", drops_a_carry))
    assert row.seconds is None
    assert "relative error" in row.note


def test_a_peer_that_fails_or_errs_gets_a_note():
    case = folds.case(devices.Host(), "cumsum", folds.FOLDS["cumsum"], (64,), 0)
    case = with_call(case, "numpy", lambda x: x * np.nan)
    ours, wrong, broken = rows_of(with_call(case, "scipy", lambda x: x[99]), ["numpy", "scipy"])
    assert ours.seconds and not ours.note
    assert wrong.seconds and wrong.error is None and "nan" in wrong.note
    assert broken.seconds is None and broken.note.startswith("IndexError")


def test_a_failure_of_ours_sets_the_exit_status(monkeypatch, capsys):
    monkeypatch.setitem(folds.FOLDS, "sum", folds.FOLDS["sum"]._replace(function=np.max))
    assert command("--backend", "numpy", "--suite", "overhead", "--match", "^sum", "--peers") == 1
    assert "* xscan, sum (1024) axis 0: relative error" in capsys.readouterr().out


@pytest.mark.parametrize("name", folds.FOLDS)
def test_each_scan_and_reduction_passes_its_check(name):
    case = folds.case(devices.Host(), name, folds.FOLDS[name], (3, 40_000), 1)
    assert [row.note for row in rows_of(case, ["numpy"]) if row.note] == []


@pytest.mark.parametrize("suite", ["reduce", "recurrence", "ssd", "step", "cliffs"])
def test_each_suite_passes_its_checks(suite):
    options = ("--backend", "numpy", "--suite", suite, "--match", "axis 1|ssd|new length")
    assert command(*options, "--peers") == 0


def test_the_operators_pass_their_checks(monkeypatch, tmp_path):
    """JAX is left out, for its time to compile."""
    monkeypatch.setattr(devices.Device, "elements", lambda self, full: 1 << 17)
    saved, peers = tmp_path / "run.json", ["torch"] if find_spec("torch") else []
    options = ("--backend", "numpy", "--suite", "operators", "--json", saved)
    assert command(*options, "--peers", "numpy", *peers) == 0
    assert [row for row in json.loads(saved.read_text())["rows"] if row["note"]] == []


def test_groups_pass_their_checks(tmp_path):
    saved = tmp_path / "run.json"
    peers = [
        name
        for name in ("numpy", "bottleneck", "torch", "index_add")
        if find_spec(PEERS[name].module)
    ]
    assert (
        command("--backend", "numpy", "--suite", "groups", "--json", saved, "--peers", *peers) == 0
    )
    assert [row for row in json.loads(saved.read_text())["rows"] if row["note"]] == []


def test_training_passes_its_checks():
    pytest.importorskip("torch")
    assert command("--backend", "numpy", "--suite", "backward", "--full", "--peers") == 0


def test_a_sum_that_cancels_is_measured_by_its_parts():
    device, x = devices.Host(), np.repeat([1.0, -1.0], 1 << 16)
    check = checks.reduction(device, [x], 0, np.sum)
    rounded, wrong = (check(np.array(total), device.fetch) for total in (1e-3, 2.0))
    assert rounded < checks.TOLERANCES["float32"] < wrong


@pytest.mark.parametrize("name", ["var", "std"])
def test_subnormal_gradients_pass_if_they_are_rounded_either_way(name):
    pytest.importorskip("torch")
    device, shape = devices.Host(), (3_306_049,)
    fold = folds.BUILT_IN[name]._replace(dtype="float16", tolerance=4e-3)
    case = training.with_backward(device, folds.case(device, name, fold, shape, 0), fold, shape, 0)
    (row,) = rows_of(case)
    assert row.seconds > 0 and not row.note


def test_a_first_call_is_timed_in_a_new_process():
    (row,) = rows_of(startup.first_call(devices.Host(), operators.first_filter))
    assert row.seconds > 0 and not row.note


def test_the_kalman_filters_gradient_passes_its_check():
    pytest.importorskip("torch")
    device = devices.Host()
    assert runner.first_seconds(device, operators._training(device, operators._kalman(device, 50)))


def test_random_cases_pass_their_checks_and_the_worst_are_named(capsys):
    assert command("--backend", "numpy", "--suite", "random", "--peers", "numpy") == 0
    output = capsys.readouterr().out
    shares = [float(share) for share in re.findall(r"lowest share: ([\d.]+)", output)]
    assert len(shares) == output.count("lowest speed-up") == 8
    assert shares == sorted(shares)


def test_a_seed_names_its_cases():
    first, again, other = (
        [case.name for case in drawn.cases(devices.Host(), False, seed)] for seed in (0, 0, 1)
    )
    assert first == again != other


@pytest.mark.parametrize("option", ["z", "softplus", "packed", "backward", "z/softplus/backward"])
def test_each_layer_option_passes_its_check(option):
    if "backward" in option:
        pytest.importorskip("torch")
    (row,) = rows_of(ssd._layer(devices.Host(), "S1", "float32", option))
    assert row.error < 1e-5, row.note


@pytest.mark.parametrize("suite", ["step", "delta", "selective", "conv"])
def test_the_other_layers_pass_their_checks_and_so_does_transformers(suite):
    pytest.importorskip("transformers")
    for case in bench.SUITES[suite](devices.Host(), False):
        for row in rows_of(case, ["transformers"]):
            assert row.error < 1e-5, row


@pytest.mark.parametrize("name", ["numpy", "cuda"])
@pytest.mark.parametrize("memory", [1 << 30, 80 << 30])
def test_full_suites_have_distinct_cases_that_fit(name, memory, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(peers, "has_torch", lambda device: True)
    device = devices.Host()
    device.name, device.is_gpu, device.memory = name, name == "cuda", memory
    device.tiled = lambda block, shape, offset=0: np.broadcast_to(block[0], shape)
    device.upload = np.asarray
    for title, suite in bench.SUITES.items():
        cases = list(suite(device, True))
        assert cases or title in ("dask", "model")  # These need an optional library.
        assert len({case.name for case in cases}) == len(cases)
        assert all(sum(x.nbytes for x in case.inputs()) < 0.35 * memory for case in cases)
        assert all(set(case.calls) <= {"xscan", *PEERS} for case in cases)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("--json", "missing/run.json"), "cannot write"),
        (("--plot", "run.txt"), "needs a .png"),
        (("--load", "other.json"), "not what --json writes"),
        (("--load", "other.json", "--json", "other.json"), "would overwrite"),
        (("--backend", "numpy", "--match", "no such case"), "no case fits"),
    ],
)
def test_bad_requests(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.json").write_text("[1]")
    assert command(*words) == 2
    assert message in capsys.readouterr().err
    assert (tmp_path / "other.json").read_text() == "[1]"
