import pytest


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a file in a scratch folder, and gives its path."""

    def written(content, name="traces.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return written


@pytest.fixture
def steps_of():
    """A log as {episode id: [[the tools of each step]]}."""

    def steps(log):
        found = {episode: [] for episode in log.episodes["id"]}
        for episode, step, tool in log.calls[["episode", "step", "tool"]].to_numpy():
            own = found[log.episodes["id"][episode]]
            if step == len(own):
                own.append([])
            own[step].append(log.tools["id"][tool])
        return found

    return steps
