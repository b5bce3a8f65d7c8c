import numpy as np
import pytest
import torch

from paperkit.tokenizers.arrays import Blocks, offsets_of
from paperkit.tokenizers.text import MASK, SPECIALS
from paperkit.training.masked_lm import mask_blocks, whole_documents
from paperkit.training.networks import build_task


def test_fifteen_percent_are_chosen_and_split_80_10_10(documents):
    text = mask_blocks(documents, whole_documents(documents, "fit").cut(500), 0.15, (0, 1))
    ordinary, shown, truth = text.original >= len(SPECIALS), text.input_ids[text.mask], text.original[text.mask]
    assert text.mask[ordinary].mean() == pytest.approx(0.15, abs=0.01)
    assert not text.mask[~ordinary].any()
    assert np.array_equal(text.input_ids[~text.mask], text.original[~text.mask])
    assert [(shown == MASK).mean(), (shown == truth).mean()] == pytest.approx([0.8, 0.1], abs=0.02)


def test_even_a_tiny_block_has_a_masked_token(documents):
    blocks = whole_documents(documents, "fit").cut(3)[np.arange(300)]
    text = mask_blocks(documents, blocks, 0.15, (0, 1))
    has_words, has_masks = (
        np.add.reduceat(x, offsets_of(blocks.lengths)[:-1]) > 0 for x in (text.original >= len(SPECIALS), text.mask)
    )
    assert np.array_equal(has_words, has_masks)


def test_masks_are_fresh_each_epoch(spec_of):
    task = build_task(spec_of("player2vec-small"), torch.device("cpu"))
    first, again, second = (task.batch(np.arange(8), epoch).loss().item() for epoch in (0, 0, 1))
    assert first == again != second


def test_blocks_cover_a_document_and_the_last_is_the_most_recent():
    documents = Blocks(np.array([0, 7]), np.array([7, 2]))
    assert documents.cut(3).lengths.tolist() == [3, 3, 1, 2]
    assert documents.cut(3).rows.tolist() == list(range(9))
    assert documents.last(3).rows.tolist() == [4, 5, 6, 7, 8]
