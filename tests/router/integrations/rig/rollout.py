"""A framework's whole way from no logs to proof: record, import, fit, shadow, route half, compare.

``SAC_ROLLOUT=200 pytest -s -k proof`` runs that many conversations a stage, and prints their cost.
"""

import os
from statistics import mean

import sac_analysis as sac
from tests.router.integrations.rig import world

SIZE = int(os.environ.get("SAC_ROLLOUT", "16"))


async def from_no_logs_to_proof(model, folder, serve):
    """``serve(conversations, **options)`` holds each conversation, with SAC if it has options."""
    path = folder / "tools.router"

    async def stage(name, conversations, **options):
        model.learn(*conversations)
        model.exchanges.clear()
        await serve(conversations, record=folder / name, **options)
        log = sac.read(folder / name)
        assert list(log.episodes["task_text"]) == [each[0].text for each in conversations]
        assert list(log.messages["text"]) == [each[1].text for each in conversations]
        wanted = [name for each in conversations for request in each for name in request.calls]
        assert list(log.tools["name"][log.calls["tool"]]) == wanted
        assert log.episodes["reward"].eq(1).all() and not model.refusals
        usage = log.turns[["input", "cache_write_5m", "cache_read", "output"]].to_numpy()
        assert list(map(tuple, usage)) == [each.usage for each in model.exchanges]
        assert all(map(model.kept_prefix, conversations))
        return log

    first = world.conversations(SIZE)
    log = await stage("record", first)
    assert set(log.tools["id"]) == {f"{s}/{name}" for name, s in world.SERVER_OF.items()}
    sac.Study(log).router().save(path)

    surprise = [world.Request("Show me order 1", ["delete_spreadsheet"]), first[0][1]]
    log = await stage("shadow", [surprise], router=path, shadow=True)
    assert log.episodes["missed"].iloc[0] == 1
    shadowed = model.exchanges.copy()
    model.exchanges.clear()
    await serve([surprise])
    assert [each.raw for each in model.exchanges] == [each.raw for each in shadowed]

    trial = world.conversations(SIZE, seed=1)
    log = await stage("half", trial, router=path, share=0.5)
    assert log.episodes["searches"].sum() == sum(each.searched for each in model.exchanges)
    summary = sac.Study(log).compare("routing", "control", "routed").summary()
    assert summary["a"] == summary["b"] == 1
    check = sac.Study(log).check(path)
    assert check.recorded and check.searches.episodes == (log.labels["routing"] == "routed").sum()

    sides = {"routed": [], "control": []}
    for conversation, arm in zip(trial, log.labels["routing"], strict=True):
        assert (len(model.of(conversation)[0].body["tools"]) < len(world.TOOLS)) == (
            arm == "routed"
        )
        sides[arm].append(conversation)
    for arm, side in sides.items():
        searches = mean(sum(each.searched for each in model.of(c)) for c in side)
        cost = mean(map(model.cost, side))
        print(f"\n{arm}: {len(side)} conversations, cost {cost:.0f}, {searches:.2f} searches")
    routed, control = (mean(model.of(c)[0].usage.prompt for c in side) for side in sides.values())
    assert routed < control
