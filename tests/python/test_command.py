"""`python -m snug`: what it prepares trains, and what is saved loads back into the library that it came from."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from conftest import BUILD
from safetensors.torch import load_file
from tiny import CHATML, assert_close, bert_config, byte_tokenizer, llama_config

from snug import InputError
from snug._command import cache
from snug._command.main import prepare
from snug._command.words import Words


@pytest.fixture
def run(snug_command, tmp_path, monkeypatch):
    """All but the last `exec` runs in this process, which has already paid for its imports."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SNUG_CACHE_DIR", str(tmp_path / "cache"))

    def run(line, *more):
        words = Words([*line.split(), *map(str, more), "--device=cpu"])
        prepare(words)
        return snug_command.json(*words.words)

    return run


def save(model, folder, template=None):
    model.save_pretrained(folder)
    byte_tokenizer(template).save_pretrained(folder)


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_bert_learns_a_table_and_transformers_gives_the_same_logits(run, tmp_path, capsys):
    torch.manual_seed(0)
    save(transformers.BertForMaskedLM(bert_config()), "bert")
    rows = [(word * (1 + i % 5), label) for i in range(12) for word, label in [("ab", "früh"), ("xy ", "spät")]]
    table = "\ufeffMy notes;\n\nText;Label\n" + "".join(f"{text};{label}\n" for text, label in rows)
    (tmp_path / "table.csv").write_text(table)
    last = run(
        "train --model bert --data table.csv --val-split 0.25 --batch 6 --epochs 8 --lr 0.01 --save-weights out"
    )[-1]
    assert last["accuracy"] == 1 and last["classes"] == ["früh", "spät"]
    assert "classifier.weight" in capsys.readouterr().err

    model = transformers.AutoModelForSequenceClassification.from_pretrained("out")
    batch = transformers.AutoTokenizer.from_pretrained("out")(
        [text for text, _ in rows], padding=True, return_tensors="pt"
    )
    lines = run("predict --weights out table.csv")
    assert_close(torch.tensor([line["logits"] for line in lines]), model(**batch).logits)
    assert [line["label"] for line in lines] == [label for _, label in rows]
    assert model.config.label2id == {"früh": 0, "spät": 1}
    (scored,) = run("eval --weights out --data table.csv")
    assert scored["held_out"] and scored["samples"] == 6

    with pytest.raises(InputError, match="holds another model"):
        run("train --model bert --data table.csv --save-weights bert")
    with pytest.raises(InputError, match="would be random"):
        run("eval --model bert --data table.csv")


def loss_by_transformers(folder, texts):
    """Each text alone, from the character at which it counts."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    losses = []
    for prompt, answer in texts:
        ids = torch.tensor(tokenizer(prompt + answer, add_special_tokens=False).input_ids)
        first = len(tokenizer(prompt, add_special_tokens=False).input_ids)
        logits = model(ids[None]).logits[0]
        losses += torch.nn.functional.cross_entropy(logits[first - 1 : -1], ids[first:], reduction="none").tolist()
    return np.mean(losses), len(losses)


ROWS = [
    {"text": "plain"},
    {"prompt": "1+1=", "completion": "2"},
    {"prompt": "a longer one: ", "completion": "and its answer"},
    {"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]},
]
TEXTS = [
    ("<s>", "plain<|end|>"),
    ("<s>1+1=", "2<|end|>"),
    ("<s>a longer one: ", "and its answer<|end|>"),
    ("<|start|>user\nhi<|end|><|start|>assistant\n", "hello<|end|>"),
]


def gpt2_config():
    return transformers.GPT2Config(vocab_size=260, n_positions=64, n_embd=16, n_layer=1, n_head=2, eos_token_id=3)


@pytest.mark.parametrize("config", [llama_config, gpt2_config], ids=["built in", "exported"])
def test_a_decoder_scores_its_rows_as_if_each_were_alone(run, tmp_path, config):
    torch.manual_seed(0)
    save(transformers.AutoModelForCausalLM.from_config(config()), "base", CHATML)
    write_lines(tmp_path / "rows.jsonl", ROWS)
    before, tokens = loss_by_transformers("base", TEXTS)
    (scored,) = run("eval --model base --data rows.jsonl --size 48 --batch 4")
    assert scored["loss"] == pytest.approx(before, rel=1e-5) and scored.get("tokens", tokens) == tokens
    run("train --model base --data rows.jsonl --size 48 --batch 4 --steps 5 --lr 0.01 --save-weights tuned")
    assert loss_by_transformers("tuned", TEXTS)[0] < before - 0.2


def test_long_rows_are_reported_and_all_their_tokens_count(run, tmp_path, capsys):
    save(transformers.LlamaForCausalLM(llama_config()), "base")
    write_lines(tmp_path / "rows.jsonl", [{"text": "a"}, {"text": "b" * 50}, {"prompt": "c" * 40, "completion": "d"}])
    (scored,) = run("eval --model base --data rows.jsonl --size 16")
    assert scored["tokens"] == 2 + 51 + 2
    said = capsys.readouterr().err
    assert "2 rows of 3 had more than 16 tokens" in said and "27 prompt tokens" in said

    (tmp_path / "book.txt").write_text("e" * 149)
    (held_out,) = run("eval --model base --data book.txt --size 16 --val-split 0.2")
    assert held_out["tokens"] == 30


def test_a_timm_model_uses_its_own_numbers_and_loads_back(run, photos):
    import timm
    from PIL import Image

    own = {"input_size": (3, 32, 32), "mean": (0.1, 0.2, 0.3), "std": (0.5, 0.4, 0.3)}
    base = timm.create_model("test_resnet", pretrained_cfg_overlay=own)
    timm.models._hub.save_for_hf(base, "base", safe_serialization=True)
    run("train --model timm:base --batch 10 --steps 2 --save-weights tuned --data", photos)
    model = timm.create_model("local-dir:tuned", pretrained=True).eval()
    assert model.num_classes == 3 and model.pretrained_cfg["label_names"][0] == "a rose"

    Image.new("RGB", (40, 40), (200, 100, 50)).save("plain.png")
    pixel = (torch.tensor([200, 100, 50]) / 255 - torch.tensor(own["mean"])) / torch.tensor(own["std"])
    (line,) = run("predict --weights tuned plain.png")
    assert_close(torch.tensor([line["logits"]]), model(pixel.view(1, 3, 1, 1).expand(1, 3, 32, 32)))


def test_a_torchvision_model_loads_back(run, photos):
    import torchvision

    options = "--model torchvision:squeezenet1_1 --size 32 --batch 4"
    run(f"train {options} --no-pretrained --steps 1 --save-weights tuned.safetensors --data", photos)
    torchvision.models.squeezenet1_1(num_classes=3).load_state_dict(load_file("tuned.safetensors"), strict=True)
    with pytest.raises(InputError, match="no picture classifier named 'nothing'"):
        run("plan --model torchvision:nothing")


def test_each_command_names_the_other(snug_command, tmp_path):
    (tmp_path / "table.csv").write_text("text,label\na,1\n")
    for options in ({"model": "timm:resnet18"}, {"model": "google-bert/bert-base-uncased"}, {"data": "table.csv"}):
        refused = snug_command.run("train", **options)
        assert refused.returncode == 2 and "python -m snug" in refused.stderr

    def python(*words):
        environment = os.environ | {"PYTHONPATH": str(BUILD / "python")}
        return subprocess.run([sys.executable, "-m", "snug", *words], env=environment, capture_output=True, text=True)

    assert json.loads(python("devices", "--json").stdout.splitlines()[0])["name"] == "cpu"
    refused = python("train", "--data", "table.csv")
    assert refused.returncode == 2 and refused.stderr.count("\n") == 1 and "tokeniser" in refused.stderr


def test_the_cache_drops_the_files_that_were_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("SNUG_CACHE_DIR", str(tmp_path))
    tensors = [{"ids": np.full(1000, number)} for number in range(4)]
    paths = [cache.token_file(each) for each in tensors[:3]]
    for age, path in enumerate(paths):
        os.utime(path, (age, age))
    monkeypatch.setattr(cache, "MOST_BYTES", 3 * paths[0].stat().st_size)
    cache.token_file(tensors[0])
    paths.append(cache.token_file(tensors[3]))
    assert [path.exists() for path in paths] == [True, False, True, True]
