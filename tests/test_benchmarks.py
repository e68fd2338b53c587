"""The timing benchmarks run only by hand, so this keeps them in step with the product."""

from benchmarks import features, large_log
from sac_analysis.report.pages.registry import DIAGNOSIS


def test_every_page_is_timed(tmp_path):
    large_log.write(tmp_path, episodes=80, tools=20, calls=3)
    timed = [row["feature"] for row in features.through_api(tmp_path)]
    assert timed == ["read", "Verdict", "Findings", "Path", *DIAGNOSIS, "Router", "report"]
