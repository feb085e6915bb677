"""Whether a node that was sent gpuvet's code has the packages that the code needs."""

from collections.abc import Callable, Mapping

Needs = Mapping[str, tuple[str, str]]
"""By module, its package and the oldest version that will do."""

_TO_READ = {"psutil": ("psutil", "5.9"), "pydantic": ("pydantic", "2.11"), "pynvml": ("nvidia-ml-py", "13.590")}
_TO_LOAD = {"numpy": ("numpy", "1.26"), "torch": ("torch", "2.11")}


def needed_on_a_node(loads_devices: bool) -> Needs:
    return _TO_READ | _TO_LOAD if loads_devices else _TO_READ


def inspection() -> Callable[[Needs], str | None]:
    # A nested function travels by value, so it runs even where gpuvet's modules cannot be imported.
    def find_problem(needs: Needs) -> str | None:
        import importlib.util
        import re
        import sys
        from importlib import metadata

        def release(version: str) -> list[int]:
            return [int(number) for number in re.findall(r"\d+", version)[:2]]

        lacks, requirements = [], []
        for module, (package, oldest) in needs.items():
            installed = next((distribution.version for distribution in metadata.distributions(name=package)), None)
            if importlib.util.find_spec(module) is None:
                lacks.append(f"no {package}")
            elif installed and release(installed) < release(oldest):
                lacks.append(f"{package} {installed}")
            else:
                continue
            requirements.append(f"'{package}>={oldest}'")
        if lacks:
            mend = f"{sys.executable} -m pip install {' '.join(requirements)}"
            return f"gpuvet's code was sent to this node, which has {' and '.join(lacks)}; there, run {mend}"
        importlib.import_module("gpuvet.agent.supervisor")
        return None

    return find_problem
