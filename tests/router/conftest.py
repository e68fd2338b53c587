import numpy as np
import pandas as pd
import pytest

import sac_analysis as sac
from sac_analysis.router.memory import remember
from sac_analysis.router.signals import NOTHING, Knowledge, index_descriptions
from sac_analysis.router.sparse import Rows

# Generated: server, name, description, and what people say when they need the tool.
SHOP = [
    ("orders", "find_order", "Look up an order by its number", "where is my order"),
    ("orders", "refund_order", "Give the money back for an order", "please refund order"),
    ("mail", "send_email", "Send an email message", "write an email to the buyer about"),
    ("mail", "read_inbox", "List unread messages", "anything new in my inbox since"),
    ("tianqi", "chaxun", "查询城市的天气预报", "请问明天北京的天气怎么样"),
    ("train", "huoche", "购买火车票", "帮我订一张去上海的火车票"),
    ("files", "compress", "Pack files into a zip archive", None),
    ("files", "convert.pdf", "Convert a spreadsheet to PDF", None),
    ("admin", "audit", "Record an action in the audit trail", None),
]


def without_history(tools):
    called = Rows.of(NOTHING, NOTHING, np.zeros(0), (0, len(tools)))
    return Knowledge(tools, index_descriptions(tools)[0], remember([], NOTHING, called, ()), None)


@pytest.fixture(scope="package")
def shop_log():
    """90 tasks. A refund first finds the order, and each request ends in a word of its own."""
    rng, rows = np.random.default_rng(0), []
    for task in range(90):
        server, name, _, said = SHOP[task % 6]
        text = f"{said} {rng.integers(1000)} {''.join(rng.choice(list('jqxz'), 12))}"
        names = ["find_order", name] if name == "refund_order" else [name]
        rows += [(f"run-{task}", server, tool, text) for tool in names]
    schema = {"type": "object", "properties": {"id": {"type": "string"}}}
    catalog = [
        {"server": server, "name": name, "description": about, "inputSchema": schema}
        for server, name, about, _ in SHOP
    ]
    traces = pd.DataFrame(rows, columns=["episode_id", "server", "tool", "task_text"])
    return sac.read(traces, catalog=catalog)


@pytest.fixture(scope="package")
def study(shop_log):
    return sac.Study(shop_log)


@pytest.fixture(scope="package")
def router(study):
    return study.router()


@pytest.fixture
def saved(router, tmp_path):
    router.save(tmp_path / "shop.router")
    return tmp_path / "shop.router"
