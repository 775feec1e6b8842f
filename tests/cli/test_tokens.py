"""The transformers' sizes and data files."""

import numpy as np
import pytest
from safetensors.numpy import save_file

IDS = np.ones((2, 4), np.int64)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("plan --model vit_b_16 --size 100", "patches of 16 pixels do not divide an image of 100x100"),
        ("plan --model bert_base --size 513", "BERT takes 1 to 512 tokens, not 513"),
        ("plan --model bert_base --size 8x16", "must be one number of tokens"),
        ("train --model bert_base", "bert_base takes token ids, but fashion-mnist holds images"),
        ("train --model bert_base --data .", "bert_base takes token ids, but a folder holds images"),
        ("plan --model bert_base --data ids --size 8", "holds samples of 4 tokens"),
        ("plan --model resnet18 --data ids", "images are [3,height,width]"),
    ],
)
def test_a_bad_size_or_source_is_named(snug, tmp_path, words, message):
    save_file({"inputs": IDS, "labels": np.zeros(2, np.int64)}, tmp_path / "ids")
    done = snug.run(*words.split())
    assert done.returncode == 2 and message in done.stderr, done.stderr


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({"inputs": IDS * 30522}, "'inputs' holds 30522, but the model takes only 0 to 30521"),
        ({"inputs": IDS.astype(np.float32)}, "'inputs' must hold integers"),
        ({"inputs": IDS, "mask": IDS * -1e4}, "'mask' holds -10000, but must be 1 for a token and 0 for padding"),
        ({"inputs": IDS, "mask": np.ones((2, 5), np.int64)}, "'mask' is [2,5], but the token ids are [2,4]"),
        ({"inputs": IDS, "attention_mask": IDS[:1]}, "'attention_mask' is [1,4], but the token ids are [2,4]"),
    ],
)
def test_a_bad_token_file_is_named(snug, tmp_path, tensors, message):
    save_file(tensors | {"labels": np.zeros(2, np.int64)}, tmp_path / "ids")
    done = snug.run("train", model="bert_base", data="ids", batch=2, freeze="bert", device="cpu", no_save=True)
    assert done.returncode == 2 and message in done.stderr, done.stderr


def test_fit_keeps_to_the_sizes_that_a_model_takes(snug):
    options = {"device": "h100", "batch": 8, "budget": "3GiB", "no_recompute": True, "no_offload": True}
    (vit,) = snug.json("fit", model="vit_b_16", **options)
    assert vit["max_size"] > 224 and vit["max_size"] % 16 == 0
    (bert,) = snug.json("fit", model="bert_base", **options)
    assert bert["max_size"] == 512


def test_progress_counts_sequences(snug):
    shown = snug.run("train", model="bert_base", data="synthetic", size=4, batch=2, steps=2, device="cpu").stdout
    assert "seq/s" in shown and "img/s" not in shown
