import ast
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from sayso.core import jit, jit_cache
from support.deployment import run_cli

CACHE_STATS_PROGRAM = """
from sayso.core.jit_cache import get_jit_cache_directory
from sayso.loops import outer

print(outer(21), len(outer.dispatcher.stats.cache_hits), get_jit_cache_directory())
"""
JIT_MODULE_TEMPLATE = "from sayso.core.jit import jit\n{}\n@jit\ndef {}(x):\n    return {}\n"
INTERRUPT_PROGRAM = """
import signal, sys
from sayso.loops import outer

def raise_sigint(frame, event, _):
    if event == "call" and frame.f_code.co_name == "_raw_object_cache_notify":  # a callback from LLVM
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
outer.dispatcher
sys.setprofile(raise_sigint)
try:
    outer(21)
except KeyboardInterrupt:
    print("interrupted")
"""
SIGNATURE_CHECK_PROGRAM = """
import gc, sys
from pathlib import Path
from sayso.core.jit import _JitFunction
from support.deployment import run_cli
from support.runs import RecipeRun

def list_signatures():
    functions = [instance for instance in gc.get_objects() if type(instance) is _JitFunction]
    return {(function.__name__, str(types)) for function in functions for types in function.dispatcher.signatures}

run_cli("compile")
precompiled = list_signatures()
for system in ("text_dependent", "gmm_ubm_mfcc"):
    RecipeRun(Path(sys.argv[1]), Path(sys.argv[2]), system).run_in_process("--stop-stage", 4, "--sets", "eval")
print(len(precompiled), sorted(list_signatures() - precompiled))
"""


@pytest.fixture
def package_directory(tmp_path):
    """Create a minimal sayso package in which a JIT function calls one from another file."""
    directory = tmp_path / "sayso"
    (directory / "core").mkdir(parents=True)
    (directory / "__init__.py").touch()
    for name in ("jit.py", "jit_cache.py", "arrays.py", "simd.py", "simd_llvm.py", "locks.py"):
        shutil.copy(Path(jit.__file__).with_name(name), directory / "core")
    (directory / "inner.py").write_text(JIT_MODULE_TEMPLATE.format("", "inner", "2 * x"))
    (directory / "loops.py").write_text(
        JIT_MODULE_TEMPLATE.format("from sayso.inner import inner", "outer", "inner(x)")
    )
    return directory


def run_jit_program(package_directory, home_directory, read_only_directory=""):
    """Return (result, cache hit count, cache directory) from a subprocess that imports `package_directory`.

    Root ignores permissions, so an audit hook denies writes under `read_only_directory`.
    """
    audit_hook = f"""
import sys
def deny_writes(event, args):
    if event == "tempfile.mkstemp" or event == "open" and args[2] & 3:
        if str(args[0]).startswith({f"{read_only_directory}/"!r}):
            raise PermissionError
sys.addaudithook(deny_writes)
"""
    environment = {"HOME": str(home_directory), "TMPDIR": str(package_directory.parent), "PYTHONDONTWRITEBYTECODE": "1"}
    command = [sys.executable, "-c", audit_hook * bool(read_only_directory) + CACHE_STATS_PROGRAM]
    result, hit_count, cache_directory = subprocess.check_output(
        command, cwd=package_directory.parent, env=environment, text=True
    ).split()
    return int(result), int(hit_count), Path(cache_directory)


def test_exp_and_log_match_numpy_float64():
    exponents = np.r_[np.linspace(-87, 88, 2001), np.linspace(-1, 1, 2001)].astype(np.float32)
    expected = np.exp(exponents.astype(np.float64))
    assert (np.abs([jit.exp(x) for x in exponents] / expected - 1) < 4e-7 + 1e-7 * np.abs(exponents)).all()
    values = expected[expected > 1e-37].astype(np.float32)
    np.testing.assert_allclose([jit.log(x) for x in values], np.log(values.astype(np.float64)), 3e-7, 1e-7)


def test_import_does_not_load_numba():
    program = "import sys, sayso.verifier.api, sayso.run; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_cache_serves_read_only_install_and_invalidates_on_callee_change(package_directory, tmp_path):
    assert run_jit_program(package_directory, tmp_path)[:2] == (42, 0)
    result, hit_count, cache_directory = run_jit_program(
        package_directory, tmp_path, read_only_directory=package_directory
    )
    assert (result, hit_count) == (42, 1) and cache_directory.is_relative_to(tmp_path / ".cache")
    (package_directory / "inner.py").write_text(JIT_MODULE_TEMPLATE.format("", "inner", "3 * x"))
    assert run_jit_program(package_directory, tmp_path)[:2] == (63, 0)


def zero_block(content):
    start = len(content) // 8
    return content[:start] + bytes(len(content[start : start + 4096])) + content[start + 4096 :]


def flip_bit(content):
    index = len(content) // 8
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


def corrupt_files(cache_directory, pattern, corrupt):
    paths = list(cache_directory.glob(f"*/{pattern}"))
    assert paths
    for path in paths:
        path.write_bytes(corrupt(path.read_bytes()))


def test_cache_recompiles_and_rewrites_corrupt_files(package_directory, tmp_path):
    """Check recovery from each corruption, also of the callee's files, which only a recompiled caller reads."""
    cache_directory = run_jit_program(package_directory, tmp_path)[2]
    for pattern, corrupt in [("*.nbc", zero_block), ("*.nbi", flip_bit), ("*.nb?", lambda content: content[:100])]:
        corrupt_files(cache_directory, pattern, corrupt)
        assert run_jit_program(package_directory, tmp_path)[:2] == (42, 0), pattern
    assert run_jit_program(package_directory, tmp_path)[:2] == (42, 1)


def test_concurrent_processes_recompile_corrupt_cache_of_read_only_install(package_directory, tmp_path):
    corrupt_files(run_jit_program(package_directory, tmp_path)[2], "*.nbc", zero_block)
    with ThreadPoolExecutor() as executor:
        assert (
            list(
                executor.map(
                    lambda _: run_jit_program(package_directory, tmp_path, read_only_directory=package_directory)[0],
                    range(3),
                )
            )
            == [42] * 3
        )
    # rewrite files deleted in a race
    run_jit_program(package_directory, tmp_path, read_only_directory=package_directory)
    assert run_jit_program(package_directory, tmp_path, read_only_directory=package_directory)[:2] == (42, 1)


def test_preload_numba_skips_scipy_and_restores_imports_and_settings():
    program = """
import gc, sys
from sayso.core.jit import preload_numba

preload_numba()
print([name in sys.modules for name in ("numba", "scipy", "cffi")], gc.isenabled())
import numba, scipy.linalg.cython_blas
print(numba.config.CACHE_DIR)
"""
    expected = f"[True, False, False] True\n{os.environ.get('NUMBA_CACHE_DIR', '')}\n"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == expected


def test_cache_key_covers_every_module_imported_by_jit_functions():
    for path in jit_cache.PACKAGE_DIRECTORY.rglob("*.py"):
        nodes = ast.parse(path.read_bytes()).body
        origins = {name.name: node.module for node in nodes if isinstance(node, ast.ImportFrom) for name in node.names}
        for definition in nodes:
            if {"jit", "jit_inline"} & set(map(ast.unparse, getattr(definition, "decorator_list", ()))):
                names = {
                    node.id
                    for statement in definition.body
                    for node in ast.walk(statement)
                    if isinstance(node, ast.Name)
                }
                used_modules = {origins[name] for name in names & origins.keys()} - {"sayso.core.errors"}
                for module_path in (path, *(Path(import_module(module_name).__file__) for module_name in used_modules)):
                    assert jit_cache.is_jit_source(module_path, module_path.read_bytes()), (
                        definition.name,
                        module_path,
                    )


def test_cache_without_home_requires_private_temporary_directory(package_directory, tmp_path):
    private_directory = tmp_path / f"sayso-{os.getuid()}"
    assert (
        run_jit_program(package_directory, os.devnull, read_only_directory=package_directory)[2].parent
        == private_directory
    )
    private_directory.chmod(0o777)
    assert run_jit_program(package_directory, os.devnull, read_only_directory=package_directory) == (
        42,
        0,
        Path("None"),
    )


def test_sigint_during_compilation_raises_keyboard_interrupt(package_directory):
    command = [sys.executable, "-c", INTERRUPT_PROGRAM]
    process = subprocess.run(
        command, cwd=package_directory.parent, env={"HOME": os.devnull}, capture_output=True, text=True
    )
    assert (process.stdout, process.stderr) == ("interrupted\n", "")


def test_jit_function_runs_as_python_when_jit_is_disabled(package_directory):
    command = [sys.executable, "-c", "from sayso.loops import outer; print(outer(21))"]
    assert subprocess.check_output(command, cwd=package_directory.parent, env={"NUMBA_DISABLE_JIT": "1"}) == b"42\n"


def test_compile_command_reports_cache_directory_or_its_absence(monkeypatch):
    assert str(jit_cache.get_jit_cache_directory()) in run_cli("compile").stderr
    assert list(jit_cache.get_jit_cache_directory().glob("*/viterbi._decode_segments-*.nbc"))
    monkeypatch.setattr(jit_cache, "get_jit_cache_directory", lambda: None)
    assert "Set NUMBA_CACHE_DIR" in run_cli("compile", expected_status=2).stderr


def test_compile_command_compiles_every_signature_used_by_recipe(tiny_corpus, tmp_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output(
        [sys.executable, "-c", SIGNATURE_CHECK_PROGRAM, tiny_corpus, tmp_path], env=environment
    )
    signature_count, missing_signatures = output.decode().split(maxsplit=1)
    assert int(signature_count) > 20 and missing_signatures == "[]\n"
