"""Reading tables, and turning rows into tokens."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from tiny import CHATML, byte_tokenizer

from snug import InputError
from snug._command import packing, texts
from snug._command.labels import number_labels
from snug._command.rows import Row, read_rows

TABLE = 'text,label\n"good, very ""good""",1\n"two\nlines; café",0\nNA,1\n'
TEXTS = ['good, very "good"', "two\nlines; café", "NA"]


def read_table(folder, data, name="table.csv", encoding=None):
    (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    rows = read_rows(folder / name, [("text", "label")], encoding)
    return [row.text("text") for row in rows], *number_labels(rows, [], may_differ=True)


def separated(separator):
    return f'text{separator}label\n"good, very ""good"""{separator}1\n"two\nlines; café"{separator}0\nNA{separator}1\n'


@pytest.mark.parametrize(
    "data",
    [
        TABLE,
        TABLE.encode("utf-8-sig"),
        TABLE.replace("\n", "\r\n"),
        TABLE.replace("\n", "\r"),
        separated(";"),
        separated("\t").encode("utf-16"),
        "sep=;\n" + separated(";").replace(";1", ";1,0"),
        "Reviews, with their text,\n,\n" + TABLE.replace(",1\n", ",1.0\n,\n\n"),
        TABLE.replace("text,label", " Text , LABEL,,").replace(",0\n", ", 0 ,,\ntext,label,,\n"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, data):
    assert read_table(tmp_path, data) == (TEXTS, [1, 0, 1], ["0", "1"])


def test_json_lines_and_named_encodings(tmp_path):
    lines = [
        json.dumps({"label": label, "text": text}, ensure_ascii=False) for text, label in zip(TEXTS, "bab", strict=True)
    ]
    assert read_table(tmp_path, "\ufeff" + "\r\n\r\n".join(lines), "rows.jsonl") == (TEXTS, [1, 0, 1], ["a", "b"])
    assert read_table(tmp_path, TABLE.encode("cp1252"), encoding="cp1252")[0] == TEXTS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "needs a header"),
        ("review,stars\nfine,1\n", "names 'text' and 'label', but it starts with 'review,stars'"),
        ("text,label\n", "has no rows"),
        ("text,label,text\na,1,b\n", "two columns are named 'text'"),
        ("text,label\na,1\nwell, maybe,0\n", "line 3: it has more cells"),
        ('text,label\n"open,1\nb,0\n', "line 2: a quote is not closed"),
        ("text,label\na,1\nb\n", "line 3: the label is empty"),
        ("text,label\na,0.5\n", "line 2: the label 0.5 is not a whole number"),
        ("text,label\na,Good\nb,good\n", "line 3: .* almost the same as 'Good'"),
        ("text,label\na,good\nb,good.\n", "line 3: .* almost the same"),
        (TABLE.encode("cp1252"), "line 4: .* --encoding"),
    ],
)
def test_a_table_that_is_unclear_is_refused_with_its_line(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        read_table(tmp_path, data)


def test_a_trained_head_keeps_its_classes():
    def number(labels, known):
        return number_labels([Row(Path("f"), 1, {"label": label}) for label in labels], known, may_differ=False)[0]

    assert number(["good", "good"], ["GOOD", "BAD"]) == [0, 0]
    assert number([1, 0], ["GOOD", "BAD"]) == [1, 0]
    with pytest.raises(InputError, match="'so-so' is not one of the model's classes"):
        number(["good", "so-so"], ["GOOD", "BAD"])


def learnt(cells, template=CHATML):
    """Each text, and the part of it that counts."""
    tokenizer = byte_tokenizer(template)
    parts = texts.tokenise(Row(Path("rows.jsonl"), 7, cells), tokenizer)
    return [(tokenizer.decode(text.ids), tokenizer.decode(text.labels[text.labels >= 0])) for text in parts]


CHAT = [
    {"role": role, "content": content}
    for role, content in [("system", "s"), ("user", "é?"), ("assistant", "why/a"), ("user", "b?"), ("assistant", "c")]
]


def test_only_completions_and_the_assistants_turns_count():
    assert learnt({"text": "hi"}) == [("<s>hi<|end|>", "<s>hi<|end|>")]
    assert learnt({"prompt": "é =", "completion": " 空"}) == [("<s>é = 空<|end|>", " 空<|end|>")]
    whole = byte_tokenizer(CHATML).apply_chat_template(CHAT, tokenize=False)
    assert learnt({"messages": CHAT}) == [(whole, "why/a<|end|>c<|end|>")]
    assert learnt({"prompt": CHAT[:4], "completion": CHAT[4:]}) == [(whole, "c<|end|>")]


def test_a_template_that_rewrites_earlier_turns_gives_a_text_for_each():
    forgetful = CHATML.replace("m.content", "m.content if loop.last else m.content.split('/')[-1]")
    first, second = learnt({"messages": CHAT}, forgetful)
    assert first[1] == "why/a<|end|>" and second[1] == "c<|end|>" and "why" not in second[0]


@pytest.mark.parametrize(
    ("cells", "template", "message"),
    [
        ({"text": " "}, None, "nothing to learn"),
        ({"text": 5}, None, "must be a string"),
        ({"prompt": "a", "completion": ""}, None, "nothing to learn"),
        ({"messages": CHAT[:2]}, CHATML, "nothing to learn"),
        ({"messages": [{"from": "human"}]}, CHATML, "each with a 'role'"),
        ({"messages": CHAT}, None, "no chat template"),
        ({"messages": CHAT}, "{{ raise_exception('no system role') }}", "refuses it: no system role"),
    ],
)
def test_a_bad_row_is_named(cells, template, message):
    with pytest.raises(InputError, match=f"'rows.jsonl', line 7: .*{message}"):
        learnt(cells, template)


@pytest.mark.parametrize("size", [2, 7, 32])
def test_cutting_and_packing_predict_every_counted_token_once_from_its_own_text(size):
    generator = random.Random(size)
    given = []
    for number in range(1, 200):
        ids = np.arange(generator.randint(2, 50), dtype=np.int32) + 100 * number
        prompt = generator.choice([0, generator.randrange(len(ids))])
        given.append(texts.Text(ids, np.where(ids % 100 >= prompt, ids, np.int32(-100))))
    pieces = [piece for text in given for piece in packing.cut(text, size) if piece.counted()]
    tensors = packing.to_tensors(packing.pack(pieces, size), size, packed=True)
    ids, labels, positions = tensors["input_ids"], tensors["labels"], tensors["position_ids"]
    assert sorted(labels[labels >= 0]) == [label for text in given for label in text.labels[1:] if label >= 0]
    same_text = (np.diff(positions) == 1) & (ids[:, 1:] > 0)
    assert (np.diff(ids)[same_text] == 1).all() and same_text[labels[:, 1:] >= 0].all()
    assert (ids > 0).mean() > 0.95
