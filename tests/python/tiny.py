"""Small models, tokenisers and checks that the tests of the Python package share."""

import copy

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

import snug
from snug._scoring import default_loss

CHATML = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def byte_tokenizer(chat_template=None):
    """A token for each byte, after <s>."""
    specials = ["<pad>", "<s>", "<|start|>", "<|end|>"]
    vocabulary = {token: i for i, token in enumerate(specials + sorted(pre_tokenizers.ByteLevel.alphabet()))}
    core = Tokenizer(models.BPE(vocabulary, []))
    core.add_special_tokens(specials)
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", bos_token="<s>", eos_token="<|end|>", chat_template=chat_template
    )


SIZES = {"vocab_size": 260, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 32, "max_position_embeddings": 100, "initializer_range": 0.2}


def bert_config(**more):
    return transformers.BertConfig(**SIZES, hidden_dropout_prob=0, attention_probs_dropout_prob=0, **more)


def llama_config():
    return transformers.LlamaConfig(**SIZES, num_key_value_heads=1, bos_token_id=1, eos_token_id=3)


class Twins:
    """One model under snug and a copy under PyTorch, which must agree at every step."""

    def __init__(self, model, make_optimizer, example, *, loss=None, make_scheduler=None, warm_up=(), **options):
        self.model, self.twin = model, copy.deepcopy(model)
        self.loss = loss or default_loss
        self.clip = options.get("clip")
        self.optimizer, self.twin_optimizer = make_optimizer(self.model), make_optimizer(self.twin)
        optimizers = self.optimizer, self.twin_optimizer
        self.schedulers = [make_scheduler(optimizer) for optimizer in optimizers] if make_scheduler else []
        for batch in warm_up:
            self.torch_step(self.model, self.optimizer, batch)
            self.torch_step(self.twin, self.twin_optimizer, batch)
        self.trainer = snug.Trainer(model, self.optimizer, example, loss=loss, **{"device": "cpu"} | options)

    def torch_step(self, model, optimizer, batch):
        optimizer.zero_grad()
        loss = self.loss(model, batch)
        loss = sum(loss.values()) if isinstance(loss, dict) else loss
        loss.backward()
        if self.clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), self.clip)
        optimizer.step()
        return loss.item()

    def train(self, batches):
        for batch in batches:
            assert_close(self.trainer.step(batch).loss, self.torch_step(self.twin, self.twin_optimizer, batch))
            for scheduler in self.schedulers:
                scheduler.step()
        assert_close(self.trainer.state_dict(), self.twin.state_dict())


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=2e-5)
