import subprocess
import sys

from tests.servers import environment

STEP = "from onnxplain.arrays import inline_kernel\n@inline_kernel\ndef step(x):\n    return x + {}\n"
LOOP = """from onnxplain.arrays import kernel
from kernels.step import step
@kernel
def loop(x):
    return step(x)
"""


def test_a_kernel_is_compiled_again_when_one_that_it_imports_changes(tmp_path):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "kernels" / "loop.py").write_text(LOOP)

    def run(addend):
        (tmp_path / "kernels" / "step.py").write_text(STEP.format(addend))
        script = "from kernels.loop import loop; print(loop(1), sum(loop.stats.cache_hits.values()))"
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment()).split()

    assert [run(1), run(10), run(10)] == [[b"2", b"0"], [b"11", b"0"], [b"11", b"1"]]
