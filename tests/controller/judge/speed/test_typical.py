"""Is this number normal, for someone with no peers and no baseline?"""

import json

import pytest

import gpuvet
from gpuvet.controller.judge import judge
from gpuvet.controller.judge.speed.suspects import find_suspects
from gpuvet.controller.references.floors import builtin_floors, load_floors
from gpuvet.errors import GpuvetError
from gpuvet.schemas.checks.collective import CollectiveSpec
from gpuvet.schemas.checks.gemm import GemmThroughputSpec
from gpuvet.schemas.checks.system import BandwidthSpec, HealthSpec, LatencySpec, TrainStepSpec
from gpuvet.schemas.readings.health import Counters, HealthReading, Links
from gpuvet.schemas.reports.report import Report
from gpuvet.schemas.reports.result import CaseResult
from gpuvet.schemas.running.suite import name_cases
from gpuvet.schemas.standing.history import History
from gpuvet.suites import load_suite
from tests.commands import ROOT
from tests.controller.importers.outputs import nccl
from tests.fleets import codes, gpu, judged, results_of, verdicts

GEMM = GemmThroughputSpec(dtype="fp16", shape="4096x4096x32768")
RATE = f"{GEMM.label()}:rate"
HOST_COPY, ALL_REDUCE = BandwidthSpec(path="host_to_device"), CollectiveSpec(span="node")
H200, UNKNOWN = {"model": "NVIDIA H200"}, {"model": "Acme 9000"}
A100 = {"model": "NVIDIA A100-SXM4-80GB", "sm_count": 108, "power_limit_watts": 400}
PULSED = {f"{GEMM.label()}/pulse={seconds}:rate" for seconds in (0.05, 0.5)}
ACCEPTED = ROOT / "tests/fixtures/acceptance-h100.json"


def result(spec, name, value, **fields):
    return CaseResult(case=spec.label(), status="ok", measurements={name: value}, **fields)


def cards(values, spec=GEMM, name="rate", unit=1e12, info=H200, node=None, **fields):
    results = (result(spec, name, value * unit, **fields) for value in values)
    return judged([gpu(number, own, info=info, node=node) for number, own in enumerate(results)], specs=[spec])


@pytest.mark.parametrize(
    ("share", "verdict"), [(1.3, "pass"), (0.91, "pass"), (0.9, "warn"), (0.85, "warn"), (0.81, "warn"), (0.8, "fail")]
)
def test_a_lone_card_warns_10_percent_below_typical_and_fails_20(share, verdict):
    report = cards([666 * share])
    assert (report.verdict, report.devices[0].of_typical) == (verdict, {RATE: share})
    typical = report.comparisons[report.devices[0].cohort][RATE].typical
    assert (typical.model, typical.centre, typical.measured) == ("H200", 666e12, True)


@pytest.mark.parametrize(("share", "verdict"), [(0.91, "pass"), (0.89, "warn"), (0.81, "warn"), (0.79, "fail")])
def test_a_time_is_judged_by_the_speed_that_it_means(share, verdict):
    report = cards([16.6 / share], TrainStepSpec(), "step_time", 1e-3, info={})
    assert report.verdict == verdict
    assert report.devices[0].of_typical == {"train_step/bf16:step_time": share}
    assert all(entry.observed > entry.limit for entry in report.devices[0].findings)


def test_all_h200s_22_percent_slow_fail_and_none_is_to_be_replaced():
    report = cards([666 * 0.78] * 16)
    assert [device.codes for device in report.devices] == [{"slow_vs_typical": "fail"}] * 16
    assert all("what they share" in entry.action for device in report.devices for entry in device.findings)


def test_a_whole_box_15_percent_slow_warns():
    report = cards([666 * 0.85] * 8, node="box")
    assert (report.verdict, set(verdicts(report)), codes(report)) == ("warn", {"warn"}, {"node_slow"})
    assert report.exit_status(strict=True) == 1


@pytest.mark.parametrize("info", [H200, UNKNOWN, {"mig_profile": "3g.40gb"}])
def test_one_of_two_cards_at_20_percent_fails(info):
    assert verdicts(cards([666, 133], info=info)) == ["pass", "fail"]


def test_one_of_two_imported_cards_at_20_percent_fails(cli, tmp_path):
    (tmp_path / "two.csv").write_text("uuid,tflops\nGPU-a,666\nGPU-b,133\n")
    assert cli("judge", tmp_path / "two.csv", "--id", "uuid", "--value", "tflops").status == 1


def test_two_slots_may_differ_by_design():
    assert verdicts(cards([25, 6], HOST_COPY, unit=1e9, info=UNKNOWN)) == ["pass", "warn"]


@pytest.mark.parametrize(
    ("share", "told"), [(0.85, ["slow_vs_peers"]), (0.79, ["slow_vs_peers"]), (0.2, ["slow_vs_peers", "below_floor"])]
)
def test_a_card_that_fails_among_its_peers_is_not_told_so_again(share, told):
    slow = cards([666, 666, 666, 666 * share]).devices[3]
    assert [entry.code for entry in slow.findings] == told
    assert len({entry.action for entry in slow.findings}) == 1


def test_a_warning_among_slow_peers_does_not_hide_a_failure():
    assert cards([560, 560, 560, 525]).devices[3].codes == {"slow_vs_peers": "warn", "slow_vs_typical": "fail"}


def test_a_card_below_typical_is_measured_again():
    results = results_of([gpu(0, result(GEMM, "rate", 570e12), info=H200)], [GEMM])
    assert find_suspects(results, None, History(), builtin_floors()) == {"GPU-0": {GEMM.label()}}


def test_a_repeated_case_has_the_same_typical_figure():
    again = result(GEMM, "rate", 570e12).model_copy(update={"case": f"{GEMM.label()}#2"})
    assert judged([gpu(0, result(GEMM, "rate", 666e12), again, info=H200)], specs=[GEMM, GEMM]).verdict == "warn"


@pytest.mark.parametrize(("share", "verdict"), [(0.76, "pass"), (0.745, "warn")])
def test_a_public_figure_only_warns_from_25_percent(share, verdict):
    assert cards([254 * share], info=A100).verdict == verdict


@pytest.mark.parametrize(("watts", "verdict"), [(500, "pass"), (None, "pass"), (690, "fail"), (800, "fail")])
def test_a_capped_card_is_held_loosely_and_the_report_says_so_but_a_token_cap_is_no_excuse(watts, verdict):
    report = cards([666 * 0.79], info=H200 | {"power_limit_watts": watts})
    assert report.verdict == verdict
    assert any("may draw 700 W" in note for note in report.untested()) == (verdict == "pass")


@pytest.mark.parametrize("info", [UNKNOWN, {"mig_profile": "3g.40gb"}])
def test_no_figure_is_made_up_for_an_unknown_model_or_a_slice(info):
    report = cards([300] * 3, info=info)
    assert (report.verdict, report.devices[0].of_typical) == ("pass", {})
    assert "no typical figure" in report.findings[0].message


@pytest.mark.parametrize(("rate", "verdict"), [(37, "pass"), (24, "pass"), (16, "pass"), (12, "warn"), (1, "warn")])
def test_a_host_copy_spares_an_older_host_and_never_fails(rate, verdict):
    assert cards([rate], HOST_COPY, unit=1e9).verdict == verdict


@pytest.mark.parametrize(("microseconds", "verdict"), [(20, "pass"), (100, "warn")])
def test_a_latency_spares_a_slower_processor_and_never_fails(microseconds, verdict):
    assert cards([microseconds], LatencySpec(), "launch", 1e-6, info={}).verdict == verdict


def test_slow_host_copies_on_a_card_at_x8_point_to_the_link():
    def card(number, width):
        links = Links(pcie_width=width, pcie_max_width=16)
        reading = HealthReading(seconds=1, before=Counters(), after=Counters(), under_load=links)
        health = CaseResult(case="health", status="ok", health=reading)
        return gpu(number, result(HOST_COPY, "rate", width * 3.2e9), health)

    narrow = judged([card(0, 8), *(card(number, 16) for number in (1, 2, 3))], specs=[HOST_COPY, HealthSpec()])
    told = [entry for entry in narrow.devices[0].findings if entry.severity != "pass"]
    assert [entry.code for entry in told] == ["pcie_degraded", "slow_vs_peers"]
    assert {(entry.action.split()[0], entry.remedy) for entry in told} == {("Reseat", "inspect_link")}


def test_slow_host_copies_on_a_sound_link_do_not_have_the_card_replaced():
    (slow,) = cards([50, 50, 50, 25], HOST_COPY, unit=1e9).devices[3].findings
    assert "PCIe slot" in slow.action


def all_reduce(rate, ranks=8, info=H200):
    return cards([rate] * ranks, ALL_REDUCE, "bus_bandwidth", 1e9, info, "box", facts={"ranks": ranks})


def test_a_lone_nodes_all_reduce_at_half_of_typical_warns_once():
    report = all_reduce(443 / 2)
    assert [(entry.code, entry.severity, entry.node) for entry in report.findings] == [("slow_fabric", "warn", "box")]
    assert "50% of the speed of a typical H200" in report.findings[0].message
    assert set(verdicts(report)) == {"pass"}


@pytest.mark.parametrize(("rate", "verdict"), [(450, "pass"), (225, "warn")])
def test_a_lone_nodes_nccl_tests_is_held_to_typical(cli, tmp_path, rate, verdict):
    (tmp_path / "n1.log").write_text(nccl(rate=rate))
    assert json.loads(cli("judge", tmp_path / "n1.log", "--format", "json").out)["verdict"] == verdict


def test_an_all_reduce_over_rings_or_of_fewer_gpus_is_not_slow():
    assert all_reduce(350).verdict == "pass"
    two = all_reduce(120, ranks=2)
    assert (two.verdict, two.devices[0].of_typical) == ("pass", {})


@pytest.mark.parametrize("model", ["NVIDIA H200", "NVIDIA H20"])
def test_an_all_reduce_below_its_floor_is_not_said_to_have_none(model):
    report = all_reduce(50, info={"model": model})
    assert [entry.code for entry in report.findings if entry.severity != "pass"] == ["slow_fabric"]
    assert not any("no floor" in entry.message or "not judged" in entry.message for entry in report.findings)
    assert report.comparisons[report.devices[0].cohort]["collective/node:bus_bandwidth"].floor == 180e9


def test_a_collective_with_no_reference_is_only_a_note_where_the_cards_had_peers():
    both = result(GEMM, "rate", 1e14), result(ALL_REDUCE, "bus_bandwidth", 5e9, facts={"ranks": 4})
    report = judged([gpu(number, *both, node="box", info=UNKNOWN) for number in range(4)], specs=[GEMM, ALL_REDUCE])
    assert report.verdict == "pass"
    assert any("collective/node" in note for note in report.untested())


def speeds_of(*suites):
    cases = (case for suite in suites for case in name_cases(load_suite(suite).checks) if case.scope == "device")
    cases = (case for case in cases if not getattr(case.spec, "is_block_scaled", False))  # Hopper skips these.
    return {key for case in cases for key, metric in case.metrics().items() if metric.better}


@pytest.mark.parametrize("name", ["H100 SXM", "H200 SXM"])
def test_every_speed_of_the_built_in_suites_but_the_pulsed_has_a_figure_measured_on_that_model(name):
    (floor,) = (floor for floor in builtin_floors() if floor.name == name)
    known = {key for figures in floor.typical if figures.measured for key in figures.figures}
    assert speeds_of("quick", "health", "acceptance", "burn-in") - known == PULSED


def test_each_built_in_figure_is_of_a_real_measurement_and_lies_between_its_floor_and_its_peak():
    specs = [*load_suite("acceptance").checks, *load_suite("burn-in").checks]
    cases = [name_cases([spec])[0] for spec in (*specs, GemmThroughputSpec(dtype="bf16", shape=8192))]
    metrics = {key: metric for case in cases for key, metric in case.metrics().items()}
    for floor in builtin_floors():
        in_force = dict(pair for figures in reversed(floor.typical) for pair in figures.figures.items())
        for key, figure in in_force.items():
            if not key.startswith("nccl-tests/") and (peak := floor.peaks.get(quantity := metrics[key].floor)):
                assert floor.shares.get(quantity, floor.share) < figure / 1e12 / peak < 1, (floor.name, key)


def test_a_real_h100_is_typical():
    report = judge(Report.model_validate_json(ACCEPTED.read_text()).results(), floors=builtin_floors())
    assert (report.verdict, codes(report)) == ("pass", set())
    shares = report.devices[0].of_typical
    assert len(shares) == 13
    assert all(0.95 < share < 1.05 for key, share in shares.items() if key.startswith(("gemm", "train")))


def test_a_new_report_is_judged_again_by_the_figures_that_it_had():
    report = Report.model_validate_json(cards([570]).model_dump_json())
    assert judge(report.results(), floors=report.floors).devices == report.devices


def own_table(folder, figures):
    entry = f"name: Acme, match: 'Acme*', source: us, peaks: {{}}, share: 50%, typical: [{figures}]"
    (folder / "floors.yaml").write_text(f"models: [{{{entry}}}]")
    return load_floors(folder / "floors.yaml")


def test_a_users_table_brings_its_own_figures(tmp_path):
    floors = own_table(tmp_path, f"{{source: our cards, measured: true, figures: {{'{RATE}': 100 TFLOP/s}}}}")
    report = judge(results_of([gpu(0, result(GEMM, "rate", 79e12), info=UNKNOWN)], [GEMM]), floors=floors)
    assert (report.devices[0].codes, codes(report)) == ({"slow_vs_typical": "fail"}, set())


@pytest.mark.parametrize(
    ("figure", "problem"),
    [("'a:rate': 660", "with its unit"), ("fp16: 660 TFLOP/s", "CASE:MEASUREMENT"), ("'a:b': fast", "known unit")],
)
def test_a_figure_that_could_judge_nothing_is_refused(tmp_path, figure, problem):
    with pytest.raises(GpuvetError, match=problem):
        own_table(tmp_path, f"{{source: us, figures: {{{figure}}}}}")


@pytest.mark.parametrize(("share", "verdict"), [(1, "pass"), (0.85, "warn"), (0.76, "fail")])
def test_a_report_of_an_earlier_release_is_held_to_typical_when_it_is_judged_again(share, verdict):
    report = Report.model_validate_json((ROOT / "tests/fixtures/acceptance-h100.json").read_text())
    [device], key = report.devices, "bandwidth/device:rate"
    slower = device.model_copy(update={"measurements": device.measurements | {key: device.measurements[key] * share}})
    [again] = gpuvet.judge(report.model_copy(update={"devices": (slower,)})).devices
    assert (again.verdict, again.of_typical[key]) == (verdict, pytest.approx(share, abs=0.02))
