import pandas as pd

from benchmarks.browser import settle
from sac_analysis.logs.store.datasets import datasets, import_dataset


def test_deleting_a_dataset_closes_its_question(page, address, served_home, monkeypatch):
    monkeypatch.setenv("SAC_HOME", str(served_home))
    for name in ("older", "newer"):
        import_dataset(pd.DataFrame({"episode_id": [1], "tool": "find"}), name)
    page.goto(f"{address}/data")
    settle(page)
    page.get_by_text("Saved datasets").click()
    page.get_by_role("button", name="Remove").first.click()
    delete = page.get_by_role("button", name="Delete")
    delete.click()
    page.wait_for_function("!document.body.innerText.includes('newer')")
    settle(page)
    assert not delete.is_visible()
    assert [dataset.name for dataset in datasets()] == ["older"]
