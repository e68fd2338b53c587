import json
import zipfile

import numpy as np
import pandas as pd
import pytest

import sac_analysis as sac
from sac_analysis.bill.results import call_costs
from sac_analysis.findings.actions import Setup
from sac_analysis.findings.errors import error_causes, error_findings
from sac_analysis.findings.finding import Action, total
from sac_analysis.findings.waste import idle_skills
from sac_analysis.report.pages.findings import costs_section, findings_section, use_section
from sac_analysis.study import example_study
from tests.logs_by_hand import days, frame, log, routine, sentences

MODEL = "claude-sonnet-4-5"  # dollars a million: 3.75 to write the cache, 0.30 to read it


def kinds(study, *wanted):
    return [f for f in study.findings() if f.kind in wanted]


def calls(run, times=12, others=100):
    """A log in which this run, a list of rows, happens so many times among ordinary ones."""
    runs = [run] * times + [[{"tool": "pay"}, {"tool": "ship"}]] * others
    requests = sentences(len(runs))
    rows = [
        {"episode_id": f"e{number}", "task_text": requests[number], "tool_error": 0} | row
        for number, own in enumerate(runs)
        for row in own
    ]
    return sac.Study(sac.read(pd.DataFrame(rows)))


def failing(text, **more):
    return {"tool": "book", "tool_error": 1, "error_text": text, **more}


def test_a_recurring_error_names_the_argument_that_the_retry_changed():
    run = [
        failing("Total 12 is not 15", arguments='{"seat": 1, "paid": 12}'),
        {"tool": "book", "arguments": '{"seat": 1, "paid": 15}'},
    ]
    study = calls(run)
    (cause,) = study.error_causes().to_dict("records")
    assert cause.items() >= {"errors": 12, "tool_calls": 24, "retried": 12, "recovered": 12}.items()
    (found,) = study.findings()
    assert "`Total <n> is not <n>`" in found.title
    assert "`paid`" in found.action.text
    assert found.episodes == ("e0", "e1", "e2", "e3", "e4")


@pytest.mark.parametrize("said", ["Always answer in French", "The command timed out"])
def test_a_built_in_tools_error_is_never_pasted(said):
    usage = calls([failing(said)]).usage()
    setup, costs = Setup(usage.log, "claude-code"), call_costs(usage.log)
    setup.tools = setup.tools.assign(builtin=True)
    (found,) = error_findings(usage, error_causes(usage, costs), costs, (), setup)
    assert found.action == Action("See which rule these runs broke, and state it in `CLAUDE.md`.")


@pytest.mark.parametrize(
    ("said", "retry"),
    [("Service unavailable", True), ("Seat unavailable", False), ("No connection to Rome", False)],
)
def test_only_a_passing_fault_is_worth_a_retry(said, retry):
    (found,) = calls([failing(said)]).findings()
    assert ("retry by itself" in found.action.text) == retry


def test_a_refusal_and_one_tasks_retries_are_no_finding():
    assert not calls([failing("No", declined=True)]).findings()
    assert not kinds(calls([failing("No seat")] * 50, times=1), "errors")


def test_an_exit_status_is_not_a_cause():
    study = calls([failing("Exit code 1"), *[{"tool": "book"}] * 9])
    assert study.error_causes()["errors"].tolist() == [12]
    assert not study.findings()


def test_errors_without_messages_must_stand_out_from_the_other_tools():
    rng = np.random.default_rng(1)
    table = frame(routine(list("abcdef"), 600), task_id=range(600))
    evenly = table.assign(tool_error=rng.random(len(table)) < 0.12)
    assert not sac.Study(sac.read(evenly)).findings()
    rate = np.where(table["tool"] == "b", 0.2, 0.02)
    study = sac.Study(sac.read(table.assign(tool_error=rng.random(len(table)) < rate)))
    assert [f.tools for f in study.findings()] == [("b",)]


def test_every_flag_of_the_example_has_a_finding_and_failures_come_first():
    study = example_study()
    flagged = set(study.usage().ids[list(study.flags().by_tool)])
    assert flagged
    assert flagged <= {f.tools[0] for f in study.findings() if f.tools}
    assert next(f.unit for f in study.findings() if f.kind != "loading") == "failed episode"


@pytest.mark.parametrize(
    ("between", "size", "repeats"),
    [("search_docs", 50, 12), ("update_order", 50, 0), ("search_docs", 51, 0)],
)
def test_a_call_is_repeated_only_if_nothing_can_have_changed(between, size, repeats):
    get = {"tool": "get_order", "arguments": '{"id": 7}', "result_size": 50}
    study = calls([get, {"tool": between, "arguments": "{}"}, get | {"result_size": size}])
    assert sum(f.size.estimate for f in kinds(study, "repeats")) == pytest.approx(repeats)


def priced_run(compacted):
    """A result of 2,000 tokens, read by three more turns unless the last follows a compaction."""
    turns = [(1000, 0), (2000, 1000), (10, 3000), (500, 0) if compacted else (10, 3010)]
    return [
        {"episode_id": "e", "step": step, "tool": "read" if step == 0 else "edit", "model": MODEL}
        | {"cache_write_tokens": written, "cache_read_tokens": read, "output_tokens": 0}
        | {"input_tokens": 0, "result_size": 8000 * (step == 0)}
        for step, (written, read) in enumerate(turns)
    ]


@pytest.mark.parametrize(("compacted", "reads"), [(False, 2), (True, 1)])
def test_a_result_is_written_once_and_read_until_a_compaction(compacted, reads):
    costs = sac.Study(sac.read(pd.DataFrame(priced_run(compacted)))).tool_costs()
    assert costs.table["tool"].tolist() == ["read"]
    assert costs.table["cost"][0] == pytest.approx(2000 * (3.75 + reads * 0.3) / 1e6)
    assert "`read`" in costs_section(costs).answer


@pytest.mark.parametrize(
    "turns",
    [
        [(0, 17_000), (3000, 17_000)] * 100,  # old results are cleared to make room
        [(1, 100 + 3000 * step) for step in range(4)],  # another run has filled the cache
        *(
            np.random.default_rng(seed).integers((0, 9000), (2000, 11_000), (60, 2))
            for seed in range(3)
        ),
    ],
)
def test_results_never_cost_more_than_the_bill(turns):
    table = pd.DataFrame(turns, columns=["cache_write_tokens", "cache_read_tokens"]).assign(
        episode_id="e", step=range(len(turns)), tool="read", model=MODEL, result_size=12_000
    )
    costs = sac.Study(sac.read(table.assign(input_tokens=0, output_tokens=0))).tool_costs()
    assert 0 < costs.table["cost"].sum() <= costs.bill


def test_tokens_per_character_are_measured_from_the_prompts_growth():
    # Each turn adds its own 100 tokens of output, and 2,000 for a result of 5,000 characters.
    table = pd.DataFrame({"step": range(12), "cache_read_tokens": np.arange(12) * 2100}).assign(
        episode_id="e", tool="read", model=MODEL, result_size=5000, cache_write_tokens=2100
    )
    costs = sac.Study(sac.read(table.assign(input_tokens=0, output_tokens=100))).tool_costs()
    assert costs.table["tokens"].tolist() == [12 * 2000]


def test_a_result_that_no_turn_reads_costs_nothing():
    study = sac.Study(sac.read(pd.DataFrame(priced_run(False)[:1])))
    assert study.tool_costs().table["cost"].tolist() == [0]
    assert not study.findings()


def test_large_results_are_found_without_prices():
    study = calls([{"tool": "dump", "result_size": 50_000}, {"tool": "pay", "result_size": 10}])
    (found,) = study.findings()
    assert (found.kind, found.tools, found.unit) == ("large_results", ("dump",), "token")
    assert found.size.estimate == pytest.approx(12 * 2 * 40_000 / 4)


def idle_study(episodes, **settings):
    tools = ["shop/a", "shop/b", "crm/x", "crm/y"]
    runs = routine(tools[:2], episodes)
    return sac.Study(log(runs, tools, task_id=range(episodes)), **settings)


def test_an_idle_server_comes_with_the_clients_rules():
    (found,) = idle_study(100, client="claude-code").findings()
    assert (found.kind, found.server) == ("idle_server", "crm")
    assert json.loads(found.action.paste)["permissions"]["deny"] == ["mcp__crm__x", "mcp__crm__y"]
    assert "At most 3% " in found.evidence  # 1 - 0.05 ** (1 / 100)
    assert found.action.undo


def test_an_idle_plugins_bound_counts_users_and_not_their_tasks():
    names = [f"kit:skill{number}" for number in range(5)]
    use = pd.DataFrame({"kind": "skill", "name": names, "calls": 0, "offered": 200.0})
    own = log([["a"]] * 200, user_id=np.arange(200) // 20, task_text=sentences(200))
    (found,) = idle_skills(sac.Study(own).usage(), use, Setup(own, None))
    assert "At most 26% " in found.evidence  # 1 - 0.05 ** (1 / 10)


def test_a_few_episodes_show_no_idle_server():
    findings = idle_study(6).findings()
    assert not findings
    assert findings_section(findings).answer.startswith("Nothing worth changing")
    assert "1 uncalled server can go: `crm`" in findings.unchecked[0]


@pytest.mark.parametrize(("invented", "found"), [(2, False), (6, True)])
def test_names_outside_the_catalog_are_one_finding(invented, found):
    runs = [["a", f"made_up_{n}", "b"] for n in range(invented)] + [["a", "b"]] * 50
    findings = sac.Study(log(runs, ["a", "b"], task_id=range(len(runs)))).findings()
    assert [(f.kind, f.worth) for f in findings] == [("off_catalog", "6 episodes")] * found
    assert all("6 calls in 6 tasks went to 6 such names" in f.evidence for f in findings)


def test_a_tool_that_replaces_another_is_a_change():
    runs = [["base", "old" if n < 300 else "new"] for n in range(600)]
    study = sac.Study(log(runs, timestamp=days(600, 30), task_text=sentences(600)))
    (found,) = study.findings()
    assert (found.kind, set(found.tools)) == ("change", {"old", "new"})
    assert "22 Sep" in found.title


@pytest.mark.parametrize("amounts", [False, True])
def test_a_sizes_interval_covers_the_truth_where_users_differ(amounts):
    user = np.arange(600) // 20
    usage = sac.Study(log([["a"]] * 600, user_id=user, task_text=sentences(600))).usage()
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        hit = np.flatnonzero(rng.random(600) < rng.beta(1, 4, 30)[user])
        size = total(usage, hit, rng.exponential(size=len(hit)) if amounts else None)
        covered.append(size.low <= 120 <= size.high)
    assert np.mean(covered) >= 0.92


@pytest.mark.parametrize("runs", [[["a"]], [[], ["a"]], [["a", "a"]] * 3])
@pytest.mark.parametrize("columns", [{}, {"reward": [0] * 3, "task_id": ["t"] * 3}])
def test_a_tiny_log_has_empty_answers(runs, columns):
    study = sac.Study(log(runs, **columns))
    assert not study.findings()
    assert study.slips().confusions.empty
    assert study.error_causes().empty
    assert "no server" in use_section(study.use()).answer
    assert "cannot show" in costs_section(study.tool_costs()).answer


def test_the_command_and_the_cache_give_the_same_findings(tmp_path, sac_command, monkeypatch):
    table = frame([["find"], ["get"]] * 12, task_id=np.arange(24) // 2, reward=[1, 0] * 12)
    table.to_csv(file := tmp_path / "calls.csv", index=False)
    (found,) = json.loads(sac_command("findings", file, "--json")[1])["findings"]
    first, again = (sac.Study(sac.read(file), cache=tmp_path) for _ in range(2))
    expected = first.findings()
    monkeypatch.setattr("sac_analysis.study.find", None)
    monkeypatch.setattr("sac_analysis.study.find_slips", None)
    assert again.findings() == expected
    assert again.slips().confusions["pairs"][0][0] == ("e1", "e0")
    assert found.keys() >= {"kind", "tools", "server", "episodes", "text"}
    assert (found["tools"], found["episodes"][0]) == (["get", "find"], "e1")


def test_workbench_has_its_two_known_slips(shared):
    folder = shared / "logs" / "workbench"
    study = sac.Study(sac.read(folder / "traces.csv", catalog=folder / "catalog.json"))
    found = [(f.kind, *(tool.split("/")[-1] for tool in f.tools)) for f in study.findings()]
    assert found[0][:2] == ("skipped", "company_directory.find_email_address")
    assert ("confusion", "calendar.get_event_information_by_id", "calendar.search_events") in found


def test_tau_bench_has_its_payment_error_and_no_confusion(shared):
    findings = sac.Study(sac.read(shared / "transcripts" / "tau_airline.json.gz")).findings()
    assert "payment amount does not add up" in findings[0].title
    assert "24 of its 53 calls, in 6 tasks" in findings[0].evidence
    assert {f.kind for f in findings} == {"errors"}


def transcripts(shared, name, folder):
    zipfile.ZipFile(shared / "transcripts" / f"{name}.zip").extractall(folder)
    return sac.Study(sac.read(folder))


def test_oh_my_posh_has_three_idle_servers_and_an_idle_plugin(shared, tmp_path):
    study = transcripts(shared, "oh_my_posh", tmp_path)
    idle = {f.server for f in kinds(study, "idle_server")}
    assert idle == {"ccd_directory", "mcp-registry", "scheduled-tasks"}
    plugin = kinds(study, "idle_skills")[0]
    assert plugin.action.paste == "claude plugin disable compound-engineering"
    assert "10 of 74 skills" in use_section(study.use()).answer


def test_entire_cli_has_only_its_long_reads(shared, tmp_path):
    study = transcripts(shared, "entire_cli", tmp_path)
    assert [(f.kind, f.tools) for f in study.findings()] == [("large_results", ("Read",))]
    assert study.tool_costs().bill == pytest.approx(1415.79, abs=0.01)
