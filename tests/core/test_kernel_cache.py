import os
import shutil
import subprocess
import sys
from pathlib import Path

RUNTIME = Path(__file__).parents[2] / "service" / "core" / "runtime"
CALLEE = """
from service.core.runtime.compiler import kernel
@kernel
def factor():
    return {}
"""
CALLER = """
from service.core.callee import factor
from service.core.runtime.compiler import kernel
@kernel
def times(x):
    return x * factor()
print(times(2), len(times.stats.cache_hits))
"""


def test_a_kernel_is_compiled_once_until_its_callee_changes_or_its_files_are_damaged(tmp_path):
    core = shutil.copytree(RUNTIME, tmp_path / "service/core/runtime").parent
    (core.parent / "__init__.py").touch()
    (core / "caller.py").write_text(CALLER)

    def answer_and_cache_hits(factor):
        (core / "callee.py").write_text(CALLEE.format(factor))
        environment = os.environ | {"CLUSTERING_KERNEL_CACHE": str(tmp_path / "kernels")}
        command = [sys.executable, "-B", "-m", "service.core.caller"]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()

    assert [answer_and_cache_hits(factor) for factor in (3, 3, 5)] == ["6 0", "6 1", "10 0"]
    for file in (tmp_path / "kernels").rglob("*.nb?"):
        file.write_bytes(b"")
    assert [answer_and_cache_hits(5) for _ in range(2)] == ["10 0", "10 1"]
