"""The fitted router."""

from __future__ import annotations

from sac_analysis.cache import Step
from sac_analysis.router.fit.calibration import RouterFit, calibrate, try_router
from sac_analysis.router.fit.examples import router_examples
from sac_analysis.router.fit.weights import fit_weights
from sac_analysis.router.router import Router
from sac_analysis.study.core import Core, Sections


class RouterSteps(Core):
    @property
    def router_fit(self) -> Step[RouterFit]:
        """The router, with how it and simpler methods did on held-out tasks."""
        s = self.settings
        examples = self.step(router_examples, self.usage, s.embeddings, s.seed)
        weighting = self.step(fit_weights, examples, s.seed)
        candidate = self.step(try_router, self.usage, examples, weighting, s.pins, s.max_tools)
        return self.usage.then(calibrate, examples, candidate, s.coverage)

    @property
    def router(self) -> Step[Router]:
        return self.router_fit.then(_router)

    def router_sections(self) -> Sections:
        from sac_analysis.report.pages.router import router_section

        return {"Router": self.router_fit.then(router_section)}


def _router(fit: RouterFit) -> Router:
    return fit.router
