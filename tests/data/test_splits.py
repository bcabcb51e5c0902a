from dataclasses import replace

import numpy as np
import pytest

from uavjax import data
from uavjax.errors import UserError
from uavjax.types import Dataset, Sample, Split


def dataset(sequences):
    blank = Sample.of("", np.zeros((2, 2, 3), np.uint8), [], [])
    samples = [replace(blank, id=str(index), sequence=sequence) for index, sequence in enumerate(sequences)]
    return Dataset("test", {"train": Split("train", samples, ("car",))})


def ids(split):
    return sorted(int(sample.id) for sample in split)


def test_a_fifth_is_set_aside_and_announced(capsys):
    split = data.with_validation(dataset([None] * 20))
    assert ids(split.val) == [4, 13, 15, 17]  # Pinned: a stored run is scored on this choice later, and elsewhere.
    assert ids([*split.train, *split.val]) == list(range(20))
    assert "4 of 20" in capsys.readouterr().err
    assert data.with_validation(split) is split


def test_choice_depends_on_the_seed_and_not_on_the_order():
    whole = dataset([None] * 50)
    backwards = Dataset("test", {"train": whole.train[::-1]})
    assert ids(data.with_validation(whole).val) == ids(data.with_validation(backwards).val)
    assert ids(data.with_validation(whole).val) != ids(data.with_validation(whole, seed=1).val)


@pytest.mark.parametrize("sequences", ["ab", "aaaaabbbbb", "aaaaaaaaab", "aaabbbcccdddeeefffgh"])
@pytest.mark.parametrize("seed", range(3))
def test_sequences_stay_whole(sequences, seed):
    split = data.with_validation(dataset(sequences), seed)
    kept, held = ({sample.sequence for sample in part} for part in (split.train, split.val))
    assert kept and held and not kept & held and len(split.val) <= len(split.train)


def test_one_sequence_is_not_cut():
    with pytest.raises(UserError, match="--val-data"):
        data.with_validation(dataset("aaaa"))
