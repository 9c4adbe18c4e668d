"""Frameworks that are too old, or that have lost a private name."""

import os
import subprocess
import sys
import tomllib
import warnings
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

import xscan
from xscan.interop.versions import OLDEST, require_supported

LENGTHS = count(701)
"""A new length gets a new plan, which looks at torch afresh."""


def python(script, path=()):
    path = os.pathsep.join([*map(str, path), os.environ.get("PYTHONPATH", "")])
    command, environment = [sys.executable, "-c", script], os.environ | {"PYTHONPATH": path}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("name", OLDEST)
def test_the_floor_is_the_declared_one(name):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert project["optional-dependencies"][name] == [f"{name}>={OLDEST[name]}"]
    for version in (f"{OLDEST[name]}.0", f"{OLDEST[name]}.0a0+git1f", "2.10.0+cpu", "10.0"):
        require_supported(SimpleNamespace(__name__=name, __version__=version))


@pytest.mark.parametrize(
    ("name", "kind", "old"), [("torch", "Tensor", "2.4.1+cu121"), ("jax", "Array", "0.6.2")]
)
def test_an_older_framework_gets_one_clear_error(tmp_path, name, kind, old):
    (tmp_path / f"{name}.py").write_text(f"__version__ = {old!r}\nclass {kind}: ...")
    error = python(f"import {name}, xscan; xscan.sum({name}.{kind}())", [tmp_path]).stderr
    assert error.count("Traceback") == 1
    assert f"ImportError: xscan needs {name} {OLDEST[name]} or later, but this is {name} " in error


def test_the_import_binds_no_private_name_of_torch():
    pytest.importorskip("torch")
    from xscan.interop.torch.private import FEATURES

    script = f"""
import torch
for name in {list(FEATURES)}:
    exec("del torch." + name)
import xscan.interop.torch
"""
    done = python(script)
    assert done.returncode == 0, done.stderr


class Without:
    """A module less one name, as xscan alone sees it: torch needs its own names."""

    def __init__(self, module, name):
        self.module, (self.first, _, self.rest) = module, name.partition(".")

    def __getattr__(self, name):
        if name != self.first:
            return getattr(self.module, name)
        if not self.rest:
            raise AttributeError(name)
        return Without(getattr(self.module, name), self.rest)


def forward_mode(torch, x):
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(xscan.cumulative_sum(forward_ad.make_dual(x, x))).tangent


def compiled(torch, x):
    torch.compiler.reset()
    return torch.compile(lambda x: xscan.cumulative_sum(x), backend="eager", fullgraph=True)(x)


def compiled_operator(torch, x):
    torch.compiler.reset()
    return torch.compile(lambda x: xscan.map(abs, x), backend="eager", fullgraph=True)(x)


def mapped(torch, x):
    return torch.vmap(xscan.cumulative_sum)(x[None])[0]


USES = {
    "_C._AutoDispatchBelowAutograd": compiled,
    "_C._are_functorch_transforms_active": mapped,
    "_C._functorch.is_batchedtensor": forward_mode,
    "_C._functorch.is_legacy_batchedtensor": forward_mode,
    "_C._functorch.unwrap_if_dead": forward_mode,
    "_C._is_fwd_grad_enabled": forward_mode,
    "_C._is_tracing": None,
    "_C._len_torch_dispatch_stack": None,
    "_dynamo.variables": compiled_operator,
    "autograd.forward_ad._current_level": compiled,
    "autograd.forward_ad._set_fwd_grad_enabled": forward_mode,
}
"""What then raises. The use of the other features cannot be seen without the name, so it warns."""


@pytest.mark.parametrize("name", USES)
def test_a_private_name_of_torch_takes_one_feature_with_it(monkeypatch, name):
    torch = pytest.importorskip("torch")
    from xscan.interop.torch import private

    assert USES.keys() == private.FEATURES.keys()
    private.private(name)  # This torch has it.
    monkeypatch.setattr(private, "torch", Without(torch, name))
    message = f"does not support {private.FEATURES[name]} with torch"
    x = torch.ones(next(LENGTHS))
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        assert torch.equal(xscan.cumulative_sum(x), x.cumsum(0))
        leaf = x.clone().requires_grad_()
        xscan.cumulative_sum(leaf).sum().backward()
        assert torch.equal(leaf.grad, x.cumsum(0).flip(0))
        if USES[name]:
            with pytest.raises(Exception, match=message):
                USES[name](torch, x)
        else:
            assert any(message in str(warning.message) for warning in warned)


def test_forward_mode_does_without_torchs_record_of_its_level(monkeypatch):
    torch = pytest.importorskip("torch")
    from xscan.interop.torch import autograd

    monkeypatch.setattr(autograd, "forward_ad", Without(autograd.forward_ad, "_current_level"))
    x = torch.ones(3)
    assert xscan.cumulative_sum(x).tolist() == forward_mode(torch, x).tolist() == [1, 2, 3]


def test_only_shard_map_needs_to_know_how_an_array_varies(monkeypatch):
    jax = pytest.importorskip("jax")
    from xscan.interop.jax import framework

    def typeof(x):
        return SimpleNamespace(sharding=jax.typeof(x).sharding)

    changed = SimpleNamespace(__name__="jax", __version__="9.0", typeof=typeof)
    monkeypatch.setattr(framework, "jax", changed)
    x = jax.numpy.ones(3)
    assert xscan.cumulative_sum(x).tolist() == [1, 2, 3]
    mesh = jax.sharding.Mesh(jax.devices()[:1], "i")
    with pytest.raises(RuntimeError, match=r"does not support shard_map with jax 9\.0"):
        jax.shard_map(xscan.cumulative_sum, mesh=mesh, in_specs=jax.P(), out_specs=jax.P())(x)
