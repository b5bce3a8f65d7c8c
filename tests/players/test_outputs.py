import numpy as np
import pandas as pd
import pytest

from paperkit.players import outputs

READERS = {
    ".csv": lambda path: pd.read_csv(path, dtype={"player": str}, keep_default_na=False),
    ".parquet": pd.read_parquet,
}


@pytest.fixture
def table():
    players = pd.Index([*(f"{number:03}" for number in range(40)), "NA", "é", "Z", "a,b", "玩家"], name="player")
    return pd.DataFrame({"score": np.arange(45) / 4, "name": "x"}, players).sample(frac=1, random_state=0)


@pytest.mark.parametrize("suffix", READERS)
def test_pieces_in_any_order_become_one_sorted_file(table, suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "_BLOCK", 7)
    path = tmp_path / f"out{suffix}"
    assert outputs.merge_pieces([table[:1], table[1:30], table[30:]], path) == 45
    pd.testing.assert_frame_equal(READERS[suffix](path), table.sort_index().reset_index())
    assert list(tmp_path.iterdir()) == [path]


def test_a_piece_that_fails_leaves_the_earlier_file(table, tmp_path):
    def pieces():
        yield table
        raise KeyboardInterrupt

    (path := tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        outputs.merge_pieces(pieces(), path)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"
