"""What the process does with input that is too large or odd, and with its own faults."""

import inspect
import resource
import sys
from typing import get_args

import pytest
from typer.models import OptionInfo

from gpuvet.cli.app import app
from gpuvet.controller.planning.inventory import load_inventory
from tests.commands import Command, gpuvet
from tests.fleets import H100, gpu, judged, wrong_answer

BROKEN_COMMAND = """
import sys
from gpuvet import __main__
from gpuvet.cli.commands import suite

def broken():
    raise {}

suite.json_schema = broken
__main__.main()
"""
BROKEN_IMPORT = "import sys; sys.modules['typer'] = None; from gpuvet import __main__; __main__.main()"


def ended(program):
    process = Command("suite", "schema", program=[sys.executable, "-c", program]).process
    return process.communicate(timeout=300)[1], process.returncode


@pytest.mark.parametrize("error", ["KeyError('x')", "EOFError", "SystemExit(0)", "SystemExit(1)", "BaseException", ""])
def test_an_uncaught_exception_is_never_a_verdict(error):
    said, status = ended(BROKEN_COMMAND.format(error) if error else BROKEN_IMPORT)
    assert status == 4
    assert "Traceback" in said
    assert "Report it to gpuvet's maintainers" in said.splitlines()[-1]


def test_running_out_of_memory_is_a_message():
    said, status = ended(BROKEN_COMMAND.format("MemoryError"))
    assert (status, len(said.splitlines())) == (2, 1)


def test_a_file_too_large_for_the_memory_is_refused(tmp_path):
    with (tmp_path / "large.json").open("wb") as file:
        file.truncate(3 * 10**9)
    cap = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))}
    done = gpuvet("judge", tmp_path / "large.json", env={"OPENBLAS_NUM_THREADS": "1"}, **cap)
    assert done.status == 2
    assert "large.json: the file is too large to read with 1.9 GiB of memory" in done.err


@pytest.mark.parametrize(
    "nodes",
    ["{name: 'gpu[00001-60000]', count: 1000}", "{name: 'a[1-9000]', count: 8}, {name: 'b[1-9000]', count: 8}"],
)
def test_an_inventory_of_too_many_devices_is_refused(cli, tmp_path, nodes):
    (tmp_path / "inventory.yaml").write_text(f"nodes: [{nodes}]")
    done = cli("status", "--inventory", tmp_path / "inventory.yaml", "--store", tmp_path / "store")
    assert done.status == 2
    assert "the limit is 131,072" in done.err


@pytest.mark.parametrize("space", ["\xa0", "\u202f", "\u2009", "  ", " \u200b"])
def test_text_pasted_into_an_inventory_is_as_if_typed(tmp_path, space):
    def verdict(model):
        text = f"name: 'n0{space}', count: 1, model: '{model.replace(' ', space)}', driver: '580.*{space}'"
        text += f", uuids: ['GPU\u20110{space}'], serials: ['{space}{H100.serial}']"
        (tmp_path / "inventory.yaml").write_text(f"nodes: [{{{text}}}]")
        return judged([700], inventory=load_inventory(tmp_path / "inventory.yaml")).verdict

    assert (verdict(H100.model), verdict("NVIDIA H200")) == ("pass", "fail")


@pytest.mark.parametrize("sign", ["\n", "\r", "\u202e", "\u2028", "\u2066", "\x85"])
def test_a_name_stays_on_its_line(cli, tmp_path, sign):
    path = tmp_path / "report.json"
    path.write_text(judged([gpu(0, wrong_answer(), node=f"bad{sign}PASS")]).model_dump_json())
    shown = [cli("judge", path, "--format", form).out for form in ("hosts", "table", "csv")]
    shown.append(cli("judge", tmp_path / f"bad{sign}PASS.json").err)
    assert shown[0] == "bad\ufffdPASS\n"
    assert all("bad\ufffdPASS" in text and f"{sign}PASS" not in text for text in shown)


def test_a_name_in_a_host_list_cannot_stand_for_other_nodes(cli, tmp_path):
    (tmp_path / "report.json").write_text(judged([gpu(0, wrong_answer(), node="a,gpu[1-9] b")]).model_dump_json())
    assert not set(",[] ") & set(cli("judge", tmp_path / "report.json", "--format", "hosts").out)


def test_an_option_whose_placeholder_is_its_name_spells_out_its_flag():
    """Typer 0.27 would otherwise take the placeholder's capitals for the flag."""
    groups = [app, *(group.typer_instance for group in app.registered_groups)]
    flags = {
        (name, option.default)
        for group in groups
        for command in group.registered_commands
        for name, parameter in inspect.signature(command.callback).parameters.items()
        for option in get_args(parameter.annotation)
        if isinstance(option, OptionInfo) and (option.metavar or "").lower() == name
    }
    assert ("suite", "--suite") in flags
    assert [name for name, flag in flags if flag != f"--{name}"] == []
