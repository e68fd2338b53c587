"""`Study`: one log and its settings, with a method for each result."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import is_dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any, Concatenate, Literal, Self, Unpack, cast

import msgspec

from sac_analysis.cache import (
    Arguments,
    Recording,
    Result,
    Results,
    Scope,
    Step,
    attempt,
    cached,
    depend_on,
    optional,
    stored,
)
from sac_analysis.errors import Lacks, SacError
from sac_analysis.files import home
from sac_analysis.lazy import lazy_imports
from sac_analysis.settings import Keywords, Settings, changed, make_settings
from sac_analysis.words import code, short_repr

with lazy_imports(globals()):
    from zipfile import is_zipfile

    import pandas as pd

    from sac_analysis.arrays import Floats, Ints
    from sac_analysis.bill.prices import Prices, choose_prices
    from sac_analysis.bill.replay import Way
    from sac_analysis.bill.results import CallCosts, ToolCosts, call_costs, tool_costs
    from sac_analysis.bill.savings import Pricing
    from sac_analysis.bill.ways import (
        Bill,
        Choices,
        Lists,
        Ways,
        cheapest_size,
        compare_ways,
        definition_costs,
        held_out_lists,
        loading_of,
        sample_bill,
    )
    from sac_analysis.clients.client import CAN_DEFER, CANNOT_DEFER
    from sac_analysis.clients.registry import client_for
    from sac_analysis.compare.check import Check, check, load_verdict
    from sac_analysis.compare.comparison import Comparison, Held, compare
    from sac_analysis.compare.router_check import RouterCheck, check_router
    from sac_analysis.compare.sides import Side, split_log, two_logs
    from sac_analysis.diagnostics import stability, structure
    from sac_analysis.diagnostics.belief import routing, sensitivity, states
    from sac_analysis.diagnostics.conditions import on_log
    from sac_analysis.diagnostics.drift.changes import Changes, Drift, find_changes, rising_tools
    from sac_analysis.diagnostics.drift.online import Online, learn_online
    from sac_analysis.diagnostics.drift.timeline import Timeline, timeline
    from sac_analysis.diagnostics.runs import suspects
    from sac_analysis.diagnostics.runs.alignment import Alignment, show_runs
    from sac_analysis.diagnostics.runs.flags import Flags, ToolTests, screen_tools
    from sac_analysis.diagnostics.runs.repeatability import Repeatability, agent_repeatability
    from sac_analysis.diagnostics.runs.substitutes import Substitutes, find_substitutes
    from sac_analysis.diagnostics.runs.suspects import Robustness, Suspects
    from sac_analysis.diagnostics.stability import LearningCurve, Stability
    from sac_analysis.diagnostics.structure import (
        Grouping,
        ServerOutcomes,
        ServerRanking,
        Structure,
        Synergies,
    )
    from sac_analysis.diagnostics.value import gap
    from sac_analysis.diagnostics.value.cuts import Cuts, replay_cuts
    from sac_analysis.features.choice import ChoiceDesign, choice_design, require_calls
    from sac_analysis.features.outcome import OutcomeDesign, outcome_design
    from sac_analysis.features.usage import Usage, build_usage
    from sac_analysis.findings.errors import error_causes
    from sac_analysis.findings.finding import Findings, ranked
    from sac_analysis.findings.findings import find, flags_of_findings
    from sac_analysis.findings.slips import Slips, find_slips
    from sac_analysis.findings.use import use_table
    from sac_analysis.findings.waste import idle_settings
    from sac_analysis.logs.log import Log, during
    from sac_analysis.logs.read import read
    from sac_analysis.logs.records import SwitchedOn
    from sac_analysis.logs.store import dataset_files
    from sac_analysis.logs.store import datasets as store
    from sac_analysis.report import exports, html
    from sac_analysis.report.exports import Export
    from sac_analysis.router.embeddings import embed_tools, model_identity
    from sac_analysis.router.fit import calibration
    from sac_analysis.router.fit.examples import Examples, router_examples
    from sac_analysis.router.fit.loading import LoadingFit, fit_loading
    from sac_analysis.router.fit.weights import Weighting, fit_weights
    from sac_analysis.router.router import Router, load_router
    from sac_analysis.selection.half_samples import (
        HalfSamples,
        Samples,
        half_samples,
        smaller_samples,
    )
    from sac_analysis.selection.keep import KeepSet, choose_keep, matching
    from sac_analysis.selection.noise import Noise, choice_noise
    from sac_analysis.selection.outcome import OutcomeModel, fit_outcome
    from sac_analysis.selection.profile import HeldOutLoss, held_out_loss
    from sac_analysis.selection.sweep import Sweep, sweep_choice
    from sac_analysis.simulate.lab.experiments import Lab
    from sac_analysis.simulate.lab.needs import scenario_like
    from sac_analysis.simulate.lab.recovery import Experiment
    from sac_analysis.simulate.scenario import Scenario
    from sac_analysis.verdict.off_catalog import OffCatalog, off_catalog
    from sac_analysis.verdict.reasons import tool_facts
    from sac_analysis.verdict.unused import Unused, judge_unused
    from sac_analysis.verdict.verdict import (
        Verdict,
        decide,
        with_cut_warnings,
        with_earlier_use,
        with_stability,
    )


MOST_FITTED = 50_000  # episodes, up to which the findings wait for the choice model


def _with_short_reprs(study: type[Result]) -> type[Result]:
    """Give each result a repr of a few lines. A dataclass's own would print every array."""

    def shortened(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*arguments: Any, **keywords: Any) -> Any:
            kind = type(result := method(*arguments, **keywords))
            if is_dataclass(kind) and hasattr(kind.__repr__, "__wrapped__"):  # a generated one
                kind.__repr__ = short_repr  # type: ignore[method-assign]
            return result

        return call

    for name, method in inspect.getmembers(study, inspect.isfunction):
        if not name.startswith("_"):
            setattr(study, name, shortened(method))
    return study


@_with_short_reprs
class Study:
    """One log and its settings. Each result is computed once, when it is first asked for.

        study = sac.Study(sac.read("traces.csv", catalog="tools.json"), coverage=0.9)
        study.verdict().table
        study.replace(max_tools=10).verdict().ids("keep")  # refits nothing

    Start with `findings`, `verdict`, `router`, `compare`, `export` or `report`. A method raises
    `Lacks` where the log cannot answer its question, with a message that says what is missing.
    Asking again gives the same object, so copy a table before you change it.

    Args:
        log: What `read` returns.
        cache: A folder in which results are kept between runs.
        coverage: The share of good episodes that the kept tools must serve; 0.9 by default.
        risk: The share of new tasks that may want a dropped tool; 0.05 by default.
        pins: Ids, names or globs of tools to keep in any case.
        max_tools: The most tools to keep, or for a router to show one request.
        max_tokens: The most definition tokens to keep.
        hard_cut: Drop all that is over that budget, even if it is used.
        lam: Keep what has entered the path by this λ, whatever its coverage.
        cheapest: Keep the list that costs least with tool search, whatever its coverage.
        client: The export target whose saving to show; by default the log's own.
        offered_throughout: The whole catalog was always on offer.
        aliases: A name that is not in the catalog -> the id of the tool that it means.
        dismiss_off_catalog: Such names are not catalog tools.
        user_label: The label that names users or tenants; by default, found by its name.
        same_users: No other users will come.
        typical: The logged period is like any other, however short.
        success_at: The least reward that is a success; by default chosen from the log.
        rows: Fit the choice model on "good" episodes, on "all", or on all by "advantage".
        beta: The temperature of the advantage weights.
        history: Add the previous step to the choice model's context.
        budget: The most tools that the choice model lets one step call.
        robust: Set aside episodes whose rewards look corrupt.
        success_value: What one unit of reward is worth, in the currency of the prices.
        model: Whose list prices to use; by default, those of the log's own models.
        token_price: The price of a million input tokens. Alone, it is paid at every turn.
        cached_price: The price of a million tokens read from the prompt cache.
        call_price: The price of a tool call.
        second_price: The price of a second of tool latency.
        states: The label whose values are the kinds of task; by default, clusters of requests.
        gamma: The discount in the bound on belief error.
        transition_lipschitz: How far a belief error moves the next state, in that bound.
        embeddings: A sentence model for the router: a name on the hub, or a folder.
        seed: The same seed gives the same result.
    """

    def __init__(
        self, log: Log, *, cache: str | Path | None = None, **settings: Unpack[Keywords]
    ) -> None:
        if not isinstance(log, Log):
            raise SacError("A Study takes a log. Write sac.Study(sac.read(...)).")
        self.log = log
        self._settings = make_settings(settings)
        self._results = Results(None if cache is None else Path(cache))
        self._servers: tuple[SwitchedOn, ...] = ()

    def __repr__(self) -> str:
        given = "".join(f", {name}={value!r}" for name, value in changed(self._settings).items())
        return f"Study({self.log.name!r}, {len(self.log.episodes):,} episodes{given})"

    @property
    def settings(self) -> Settings:
        """All the settings, with their defaults filled in."""
        depend_on(Settings.__struct_fields__)
        return self._settings

    @property
    def setting(self) -> Settings:
        """The same, to read one at a time: a result then depends only on those that it read."""
        return cast(Settings, Recording(self._settings))

    def replace(self, **changes: Unpack[Keywords]) -> Self:
        """The same log with other settings. Results that they do not affect are shared."""
        other = copy.copy(self)
        other._settings = make_settings({**changed(self._settings), **changes})
        return other

    def where(self, filters: Mapping[str, str | Sequence[str]]) -> Self:
        """The same settings on part of the log.

        Args:
            filters: A label -> the value, or values, that an episode must have.
        """
        other = copy.copy(self)
        other.log = self.log.where(filters)
        return other

    def with_servers(self, servers: Sequence[SwitchedOn]) -> Self:
        """The same study, whose findings also name those of these servers that are never called.

        Args:
            servers: What the client's MCP settings switch on.
        """
        other = copy.copy(self)
        other._servers = tuple(servers)
        return other

    def step(
        self,
        function: Callable[Concatenate[Study, Arguments], Result],
        /,
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Step[Result]:
        """``function(study, ...)``, not yet run: ``study.step(Study.verdict).ready``.

        Args:
            function: A method of `Study`, or any function of one. Its result is kept in memory.
            arguments: Its other arguments: texts, numbers or studies, or tuples of those.
        """
        return Step(function, self, arguments, keywords)

    def _scope(self) -> Scope:
        settings = msgspec.structs.asdict(self._settings)
        if model := self._settings.embeddings:
            settings["embeddings"] = model_identity(model)
        return Scope(self._results, self._identity(), settings | {"servers": self._servers})

    def _identity(self) -> str:
        # The fingerprint is of the tables alone, and results also quote or depend on the rest.
        log = self.log
        return repr((log.fingerprint, log.name, log.filters, log.unreadable, log.notes))

    # Findings

    @stored
    def findings(self) -> Findings:
        """What to fix, best first, each with its evidence, example runs and one action."""
        require_calls(self.usage())
        runs = (self.usage(), self.trusted_usage(), self.slips(), self.error_causes())
        use = (self._call_costs(), self.use(), self._unused(), self._tool_tests())
        client, ways = self._client(), self._own_ways()
        found = find(*runs, *use, optional(self.changes), self.recent_use(), ways, client)
        depend_on(["servers"])
        return replace(found, items=ranked([*found, *idle_settings(self.usage(), self._servers)]))

    @stored
    def slips(self) -> Slips:
        """Which tools were called in place of which, and which were skipped."""
        return find_slips(self.trusted_usage())

    @stored
    def error_causes(self) -> pd.DataFrame:
        """Failed calls by tool and message, with what their retries did."""
        return error_causes(self.usage(), self._call_costs())

    @cached
    def tool_costs(self) -> ToolCosts:
        """What each tool's results cost, over all the turns that read them."""
        return tool_costs(self.usage().log, self._call_costs())

    @stored
    def use(self) -> pd.DataFrame:
        """The use and cost of each server, skill and sub-agent."""
        return use_table(self.usage(), self._call_costs())

    @cached
    def _call_costs(self) -> CallCosts:
        return call_costs(self.log)

    # The verdict

    @cached
    def verdict(self) -> Verdict:
        """Which tools to keep, defer and drop, with the reasons and how sure that is."""
        verdict = self._verdict()
        if not self.setting.hard_cut:
            return verdict
        synergies, found = optional(self.pairs), optional(self.substitutes)
        stand_ins = [(pair.first, pair.second) for pair in found.pairs] if found else []
        return with_cut_warnings(verdict, synergies.pairs if synergies else [], stand_ins)

    @stored
    def _verdict(self) -> Verdict:
        s, usage, sweep, keep = self.settings, self.usage(), self.sweep(), self.keep()
        unknown, unused = self._off_catalog(), self._unused()
        facts, flags, rising = self._tool_facts(), self.flags(), self.recent_use()
        pricing = Pricing(self._bill(), self._lists(), keep.size)
        return decide(usage, sweep, keep, facts, unused, unknown, flags, rising, pricing, s)

    @cached
    def _unused(self) -> Unused:
        s, log = self.setting, (self.usage(), self._off_catalog())
        return judge_unused(*log, s.risk, s.offered_throughout, s.dismiss_off_catalog)

    @cached
    def _off_catalog(self) -> OffCatalog:
        return off_catalog(self.usage())

    @cached
    def _tool_facts(self) -> pd.DataFrame:
        return tool_facts(self.usage())

    @cached
    def resampled_verdict(self) -> Verdict:
        """The verdict with each tool's selection probability, which takes a hundred refits."""
        verdict, found = self.verdict(), optional(self.stability)
        return with_stability(verdict, found.probability, found.sentence) if found else verdict

    def export(self, target: str) -> Export:
        """The verdict as a table, or as a client's configuration.

        Args:
            target: "csv", "json", "markdown", or a client such as "claude-code" or "anthropic".
        """
        return exports.export(self.verdict(), target)

    def report(self, quote_requests: bool = False) -> str:
        """The verdict and its evidence, as one HTML file that works offline.

        Args:
            quote_requests: Let the report show users' requests.
        """
        return html.report(self, quote_requests)

    # The choice model

    @cached
    def usage(self) -> Usage:
        """Which episodes and tasks called which tools, and which episodes went well."""
        s = self.setting
        return build_usage(self.log, s.success_at, s.aliases, s.user_label, s.same_users, s.typical)

    @cached
    def design(self) -> ChoiceDesign:
        """The choice model's data: the context of each step, and the tools called at it."""
        s = self.setting
        return choice_design(self.usage(), s.rows, s.beta, s.history, s.budget)

    @stored
    def sweep(self) -> Sweep:
        """The choice model's group lasso path, on the whole log and on each fold."""
        return sweep_choice(self.design(), self.setting.seed)

    @stored
    def held_out_loss(self) -> HeldOutLoss:
        """The choice model's cross-validated loss along the path."""
        return held_out_loss(self.design(), self.sweep(), self.setting.seed)

    @stored
    def choice_noise(self) -> Noise:
        """The choice model's theoretical λ."""
        return choice_noise(self.design(), self.sweep(), self.setting.seed)

    @stored
    def keep(self) -> KeepSet:
        """The shortest list that meets the coverage target within the budget."""
        s = self.setting
        limits = (s.coverage, s.pins, s.max_tools, s.max_tokens, s.lam, s.hard_cut)
        cheapest = None if loading_of(self._client()).kind == CANNOT_DEFER else self._cheapest_size
        return choose_keep(self.usage(), self.sweep(), *limits, cheapest, s.cheapest)

    def _cheapest_size(self, pinned: Ints, most: int) -> int | None:
        lists = held_out_lists(self.usage(), self.sweep(), pinned)
        return cheapest_size(self._bill(), lists, most)

    # The outcome model

    @stored
    def suspects(self) -> Suspects:
        """The episodes whose rewards look corrupt."""
        return suspects.find_suspects(self.usage(), self.setting.seed)

    @cached
    def trusted_usage(self) -> Usage:
        """The episodes whose outcomes are used: all, or with ``robust`` all but the suspects."""
        if not self.setting.robust:
            return self.usage()
        return suspects.without_suspects(self.usage(), self.suspects())

    @cached
    def outcome_design(self) -> OutcomeDesign:
        """The outcome model's data: each episode's tools, context and reward."""
        return outcome_design(self.trusted_usage(), self.setting.seed)

    @stored
    def outcome(self) -> OutcomeModel:
        """Which tools go with success or failure."""
        return fit_outcome(self.outcome_design(), self.setting.seed)

    @stored
    def flags(self) -> Flags:
        """The findings of a worse outcome or of frequent errors, by tool."""
        tested = (self.usage(), self.trusted_usage(), self._tool_tests())
        client = self._client()
        return flags_of_findings(*tested, lambda: (self.error_causes(), self._call_costs()), client)

    @stored
    def _tool_tests(self) -> ToolTests:
        return screen_tools(self.usage(), self.trusted_usage(), self.setting.seed)

    @stored
    def tuning_free(self) -> on_log.TuningFree:
        """The outcome model's selection by the square-root lasso, which needs no noise level."""
        return on_log.sqrt_lasso_selection(self.outcome_design(), self.outcome(), self.setting.seed)

    @stored
    def robust(self) -> Robustness:
        """The suspect episodes, and what changes without them."""
        return suspects.robustness(self.usage(), self.suspects(), self.setting.seed)

    # Conditions

    @cached
    def conditions(self) -> on_log.LogConditions:
        """Curvature, incoherence and beta-min for both models, with their supporting checks."""
        models = (attempt(self.choice_conditions), attempt(self.outcome_conditions))
        paths = (optional(self.choice_path_conditions), optional(self.outcome_path_conditions))
        return on_log.log_conditions(self.usage(), *models, *paths)

    @stored
    def choice_conditions(self) -> on_log.Checked:
        """The conditions for the keep list."""
        fitted = (self.design(), self.sweep(), self.keep(), self.choice_noise())
        return on_log.check_keep(*fitted, self.setting.seed)

    @stored
    def outcome_conditions(self) -> on_log.Checked:
        """The conditions for the outcome model's selection."""
        return on_log.check_outcome(self.outcome_design(), self.outcome(), self.setting.seed)

    @stored
    def choice_path_conditions(self) -> list[on_log.Point]:
        """The conditions at several λ of the choice model's path."""
        return on_log.along_choice_path(self.design(), self.sweep(), self.setting.seed)

    @stored
    def outcome_path_conditions(self) -> list[on_log.Point]:
        """The conditions at several λ of the outcome model's path."""
        fitted = (self.outcome_design(), self.outcome(), self.outcome_conditions())
        return on_log.along_outcome_path(*fitted)

    def witness(
        self, tools: str | Sequence[str], model: Literal["choice", "outcome"] = "choice"
    ) -> dict[str, Any]:
        """Whether a model selects exactly these tools, by the primal-dual witness.

        Args:
            tools: Ids, names or globs.
            model: "choice" for what the agent calls, or "outcome" for what goes with success.
        """
        usage, seed = self.usage(), self.setting.seed
        chosen = matching(usage, [tools] if isinstance(tools, str) else tools)
        if not len(chosen) or model not in ("choice", "outcome"):
            raise SacError('Name one or more tools, and the model "choice" or "outcome".')
        if model == "outcome":
            found = on_log.witness_of_outcome(self.outcome_design(), self.outcome(), chosen, seed)
        else:
            found = on_log.witness_of_keep(self.design(), self.sweep(), self.keep(), chosen, seed)
        return dict(on_log.named(found, usage.ids))

    # Runs

    def show(self, episode: str, other: str | None = None) -> Alignment:
        """A run's calls, or two runs aligned, with the first call that differs.

        Args:
            episode: A run's id.
            other: The id of a run to set beside it.
        """
        return show_runs(self.log, episode, other)

    # Stability. No refit reads the keep list or a price, so changing those refits nothing.

    @stored
    def repeatability(self) -> Repeatability:
        """Whether the agent does the same thing when it gets the same task."""
        return agent_repeatability(self.usage(), self.setting.seed)

    @stored
    def half_samples(self) -> HalfSamples:
        """The order in which tools enter the path, on random halves of the tasks."""
        return half_samples(self.design(), self.sweep(), self.setting.seed)

    @cached
    def stability(self) -> Stability:
        """Whether other tasks of the same kind would give the same keep list."""
        return stability.selection_stability(self.usage(), self.half_samples(), self.keep())

    @cached
    def learning_curve(self) -> LearningCurve:
        """What more tasks would add."""
        samples = (self._smaller_samples(), self.half_samples())
        return stability.learning_curve(*samples, self.usage(), self.sweep(), self.keep())

    @stored
    def _smaller_samples(self) -> list[Samples]:
        return smaller_samples(self.design(), self.sweep(), self.half_samples(), self.setting.seed)

    @stored
    def substitutes(self) -> Substitutes:
        """Pairs of tools that stand in for each other."""
        return find_substitutes(self.usage(), optional(self.half_samples))

    # Value

    @cached
    def value(self) -> gap.Value:
        """What each way of loading tools costs, and what pruning loses."""
        return gap.Value(self.ways(), self.cuts(), self.utility(), self.value_bound())

    @stored
    def ways(self) -> Ways:
        """The ways of loading tools side by side, in money, with the one to take."""
        if (router := optional(self._router_way)) is None:
            return self.plain_ways()
        bill = sample_bill(
            self.usage(), self.prices(), self._client(), self.setting.seed, router[0]
        )
        return self._compare_ways(self._choices(), (bill, router[1]))

    @stored
    def plain_ways(self) -> Ways:
        """`ways` without the router, whose fit is slow."""
        return self._compare_ways(self._choices())

    def _own_ways(self) -> Ways:
        """Those that the client can take. Lists need a fit, which a large log must not wait for."""
        quick = self.usage().n_episodes <= MOST_FITTED
        takes_lists = loading_of(self._client()).kind == CAN_DEFER
        if quick and takes_lists and (found := optional(self.plain_ways)):
            return found
        return self._compare_ways(None)

    def _compare_ways(
        self, choices: Choices | None, router: tuple[Bill, Way] | None = None
    ) -> Ways:
        dropped = self._unused().droppable.copy()
        dropped[matching(self.usage(), self.setting.pins)] = False
        return compare_ways(self.usage(), self._bill(), dropped, choices, router)

    @cached
    def _choices(self) -> Choices:
        keep = self.keep()
        cheapest = self._cheapest_size(keep.pinned, keep.allowed)
        return Choices(self._lists(), keep.size, keep.size if cheapest is None else cheapest)

    @cached
    def definition_costs(self) -> pd.DataFrame:
        """What each tool's definition costs an episode, as logged."""
        return definition_costs(self.usage(), self._bill())

    @stored
    def prices(self) -> Prices:
        """The prices of tokens: the log's own model's, unless the settings give others."""
        s = self.setting
        return choose_prices(self.log, s.model, s.token_price, s.cached_price)

    @cached
    def _bill(self) -> Bill:
        return sample_bill(self.usage(), self.prices(), self._client(), self.setting.seed)

    @cached
    def _lists(self) -> Lists:
        usage = self.usage()
        return held_out_lists(usage, self.sweep(), matching(usage, self.setting.pins))

    def _client(self) -> str | None:
        return client_for(self.setting.client, self.log.formats)

    @stored
    def cuts(self) -> Cuts:
        """What each length of list would have lost, on held-out tasks."""
        return replay_cuts(self.usage(), self.sweep(), self.keep(), self.setting.seed)

    @stored
    def utility(self) -> gap.Utility:
        """What each length of list gains or loses, in money."""
        s = self.setting
        stakes = gap.Stakes(s.success_value, s.call_price, s.second_price)
        return gap.net_utility(self.cuts(), stakes, self._bill(), self._lists())

    @stored
    def value_bound(self) -> gap.ValueBound:
        """The theory's bound on the value lost by pruning."""
        fitted = (self.design(), self.sweep(), self.keep(), self.held_out_loss())
        return gap.value_bound(*fitted, self._policy_gradients(), self.choice_conditions())

    @stored
    def _policy_gradients(self) -> Floats | None:
        return gap.policy_gradients(self.design(), self.sweep(), self.setting.seed)

    # Belief error

    @cached
    def belief(self) -> sensitivity.Belief:
        """What happens when the agent misreads the kind of task."""
        kinds = self.belief_states()
        swept = (optional(self.belief_routing), optional(self.belief_flips))
        theory = (self.belief_shift(), self.belief_bound())
        return sensitivity.Belief(kinds, *swept, *theory, self.belief_error())

    @cached
    def belief_model(self) -> states.BeliefModel:
        """The choice model on a sample of the log, small enough to refit many times."""
        sample = (self._belief_sample(), self._belief_fit())
        return states.belief_model(*sample, self.design(), self.sweep(), self.held_out_loss())

    @cached
    def belief_states(self) -> states.States:
        """The kinds of task that the agent could mistake for each other."""
        return states.model_states(self.belief_model(), self.setting.states, self.setting.seed)

    @cached
    def belief_error(self) -> sensitivity.MeasuredError | None:
        """The belief error that the log itself records, if any."""
        return sensitivity.measured_error(self.usage())

    @stored
    def belief_routing(self) -> routing.Routing:
        """How routing degrades as belief error grows."""
        return routing.misread_routing(self.belief_model(), self.belief_states(), self.setting.seed)

    @cached
    def belief_flips(self) -> sensitivity.Flips:
        """How the keep list changes as belief error grows."""
        model, orders = self.belief_model(), self._misread_orders()
        return sensitivity.flips(model, orders, self._belief_halves(), self._belief_keep())

    @stored
    def belief_shift(self) -> sensitivity.GradientShift:
        """How far belief error moves the loss's gradient."""
        model, kinds = self.belief_model(), self.belief_states()
        return sensitivity.gradient_shift(model, kinds, self._belief_keep())

    @cached
    def belief_bound(self) -> sensitivity.BeliefBound | None:
        """The theory's bound on the value lost to belief error."""
        fitted = (self.usage(), self.belief_model(), self.belief_states())
        assumed = (self.setting.gamma, self.setting.transition_lipschitz)
        return sensitivity.belief_bound(*fitted, optional(self.value_bound), *assumed)

    @cached
    def _belief_sample(self) -> ChoiceDesign | None:
        return states.sample_design(self.design(), self.setting.seed)

    @stored
    def _belief_fit(self) -> tuple[Sweep, HeldOutLoss] | None:
        return states.fit_sample(self._belief_sample(), self.setting.seed)

    @cached
    def _belief_keep(self) -> KeepSet:
        return states.model_keep(self.belief_model(), self.keep())

    @stored
    def _belief_halves(self) -> HalfSamples:
        return states.model_halves(self.belief_model(), self.half_samples(), self.setting.seed)

    @stored
    def _misread_orders(self) -> sensitivity.Orders:
        model, kinds = self.belief_model(), self.belief_states()
        return sensitivity.misread_orders(model, kinds, self.setting.seed)

    # Servers and pairs

    @cached
    def structure(self) -> Structure:
        """`servers`, `server_outcomes` and `pairs`; each is None where the log cannot give it."""
        servers = (optional(self.servers), optional(self.server_outcomes))
        return Structure(*servers, optional(self.pairs))

    @stored
    def servers(self) -> ServerRanking:
        """Which whole servers the agent needs."""
        fitted = (self.usage(), self._grouping(), self._server_sweep())
        return structure.rank_servers(*fitted, self.setting.coverage)

    @stored
    def server_outcomes(self) -> ServerOutcomes:
        """Which servers go with success or failure."""
        return structure.server_outcomes(self.outcome_design(), self._grouping(), self.setting.seed)

    @stored
    def pairs(self) -> Synergies:
        """Which tools pay off together."""
        return structure.find_synergies(self.outcome_design(), self.setting.seed)

    @cached
    def _grouping(self) -> Grouping:
        return structure.group_tools(self.usage())

    @stored
    def _server_sweep(self) -> Sweep:
        fitted = (self.design(), self._grouping(), self.sweep())
        return structure.sweep_servers(*fitted, self.setting.seed)

    # Comparisons

    def compare(self, by: str, a: str, b: str, hold: Held | None = None) -> Comparison:
        """Whether B did better than A, and which tools moved.

        Args:
            by: A label, or "time".
            a: The label's value on side A, or a period as ``START..END``.
            b: The same for side B.
            hold: Other labels to hold fixed, each at a value (``{"model": "gpt-4"}``) or, with
                None, at all the values that both sides have.
        """
        return compare(self.sides(by, a, b), self.prices(), hold)

    def compare_with(self, other: Study, hold: Held | None = None) -> Comparison:
        """Whether another log did better than this one.

        Args:
            other: The study of side B.
            hold: As for `compare`.
        """
        return compare(self.sides_with(other), self.prices(), hold)

    @cached
    def sides(self, by: str, a: str, b: str) -> tuple[Side, Side]:
        """The two parts of the log that `compare` would set against each other.

        Args:
            by: A label, or "time".
            a: Its value, or period, on side A.
            b: The same for side B.
        """
        return split_log(self.usage(), by, a, b)

    @cached
    def sides_with(self, other: Study) -> tuple[Side, Side]:
        """The two logs as `compare_with` would set them against each other.

        Args:
            other: The study of side B.
        """
        return two_logs(self.usage(), other.usage())

    def check(self, against: str | Path | Router) -> Check | RouterCheck:
        """Whether a saved verdict, or a router's promise, still holds on this log.

        Args:
            against: A file with the text of ``export("json")``; or a router, or its file.
        """
        if not isinstance(against, Router):
            if Path(against).suffix != ".router" and not is_zipfile(against):
                return check(self.usage(), load_verdict(against))
            against = load_router(against)
        return check_router(self.usage(), against, self.setting.seed)

    # Drift

    @cached
    def drift(self) -> Drift:
        """Whether the use of tools is changing: `changes` and `online` together."""
        return Drift(self.changes(), optional(self.online))

    @cached
    def timeline(self) -> Timeline:
        """The episodes in time order, with the tools that each called."""
        return timeline(self.usage())

    @stored
    def changes(self) -> Changes:
        """When the use of tools changed, and which rose and fell."""
        return find_changes(self.usage(), self.timeline(), self.setting.seed)

    @stored
    def online(self) -> Online:
        """The choice model learnt in time order, with its variation and regret."""
        return learn_online(self.timeline(), self.design(), self.keep(), self.setting.seed)

    @cached
    def recent_use(self) -> dict[int, str]:
        """A sentence for each tool whose use has clearly risen lately."""
        return rising_tools(self.usage(), self.setting.seed)

    @stored
    def verdict_since_change(self) -> Verdict | None:
        """The verdict on the episodes from the last change onward; None without a change."""
        changes = optional(self.changes)
        if changes is None or not changes.found:
            return None
        # A level of success found from the recent rewards alone could count failures as good.
        usage = self.usage()
        recent = self.replace(success_at=usage.success_at if usage.has_outcome.any() else None)
        since = changes.found[-1].time.isoformat()
        recent.log = self.log.take(during(self.log.episodes["time"], since))
        verdict = recent.verdict()
        if not self.setting.hard_cut:
            verdict = with_earlier_use(verdict, usage.called)
        return replace(verdict, basis=replace(verdict.basis, success_rule=usage.success_rule))

    # The router

    def router(self) -> Router:
        """A router that shows each request only the tools that it is likely to need."""
        return self.router_fit().router

    @cached
    def router_fit(self) -> calibration.RouterFit:
        """The router, with how it and simpler methods did on held-out tasks."""
        fitted = (self.usage(), self._router_examples(), self._router_candidate())
        loading, target = self._router_loading().loading, self.setting.coverage
        return calibration.calibrate(*fitted, loading, target, self._router_baselines)

    @cached
    def _router_examples(self) -> Examples:
        examples, model = self._router_requests(), self.setting.embeddings
        return examples.with_meanings(model, self._tool_vectors(model)) if model else examples

    @stored
    def _router_requests(self) -> Examples:
        return router_examples(self.usage(), self.setting.seed)

    @stored
    def _tool_vectors(self, model: str) -> Floats:
        depend_on(["embeddings"])  # which stands for the model's files, and not only its name
        return embed_tools(model, self._router_requests().knowledge.tools.rows)

    @stored
    def _router_weights(self) -> Weighting:
        return fit_weights(self._router_examples(), self.setting.seed)

    @stored
    def _router_candidate(self) -> calibration.Candidate:
        s, fitted = self.setting, (self.usage(), self._router_examples(), self._router_weights())
        return calibration.try_router(*fitted, s.pins, s.max_tools, s.seed)

    @stored
    def _router_loading(self) -> LoadingFit:
        fitted = (self._router_examples(), self._router_weights(), self._router_candidate())
        s = self.setting
        given = any(price is not None for price in (s.model, s.token_price, s.cached_price))
        prices = self.prices() if given or not self.log.turns.empty else Prices()
        return fit_loading(self.usage(), *fitted, prices, self.setting.seed)

    def _router_way(self) -> tuple[Ints, Way]:
        """Held-out episodes, and how the router's conversations would have loaded them."""
        if not self._router_examples().has_text:
            raise Lacks("A router reads requests, and the log has no task_text.")
        return self._router_loading().episodes, self._router_loading().way

    @stored
    def _router_baselines(self) -> dict[str, calibration.Trial]:
        fitted = (self.usage(), self._router_examples(), self._router_candidate())
        return calibration.try_text_baselines(*fitted)

    # The Lab

    @cached
    def like_my_log(self) -> Scenario:
        """A simulated catalog with this log's tools, call frequencies and noise."""
        return scenario_like(self.usage())

    def lab(self, experiment: Experiment) -> Lab:
        """Simulations with a known truth, whose results are kept beside this study's.

        Args:
            experiment: The simulated catalog and agent.
        """
        return Lab(experiment, self.setting.seed, results=self._results)


class _UnreadStudy(Study):
    """A study of a saved dataset, which is read only for a result that is not saved."""

    def __init__(self, name: str, results: Results, identity: str) -> None:
        self._name, self._results, self._saved_identity = name, results, identity
        self._settings, self._servers = Settings(), ()

    @functools.cached_property
    def log(self) -> Log:  # type: ignore[override]
        log = store.open_dataset(self._name)
        if Study(log)._identity() != self._saved_identity:  # Its results are of the earlier data.
            raise SacError(f"An import changed {code(self._name)} just now. Try again.")
        return log

    def _identity(self) -> str:
        return super()._identity() if "log" in vars(self) else self._saved_identity


def open_study(source: Sequence[str], **options: Any) -> Study:
    """A study of files or of a saved dataset. Only a dataset's results are kept on disk."""
    name, *others = source
    if others or not dataset_files.is_named(name):
        return Study(read(source, **options))
    if any(options.values()):
        return Study(read(source, **options), cache=dataset_files.results_folder(name))
    stamp, results = dataset_files.stamp(name), Results(dataset_files.results_folder(name))
    if identity := results.saved(stamp):
        return _UnreadStudy(name, results, identity)
    study = dataset_study(name)
    study._results.save(stamp, study._identity())
    return study


def dataset_study(name: str) -> Study:
    """A study of the saved dataset of this name, even where a file has the same one."""
    return Study(store.open_dataset(name), cache=dataset_files.results_folder(name))


def example_folder() -> Path:
    return Path(str(files("sac_data") / "examples" / "assistant"))


def example_study() -> Study:
    """A study of the generated example that ships with SAC."""
    cache = home() / "example-results"
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    cache.mkdir(mode=0o700, exist_ok=True)
    log = read(example_folder())
    return Study(replace(log, name="generated example"), cache=cache)
