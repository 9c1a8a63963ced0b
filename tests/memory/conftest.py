import json

import pytest
from filelock import FileLock

from engraft.api.demo import DEMO_FILES
from engraft.llama.bert import convert_encoder

MODEL = DEMO_FILES / "model.gguf"


def _shared(tmp_path_factory, name, make):
    """Made once for all of xdist's workers."""
    own = tmp_path_factory.getbasetemp()
    path = (own.parent if own.name.startswith("popen-") else own) / name
    with FileLock(f"{path}.lock"):
        if not path.exists():
            make(path)
    return path


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    """The checkpoint of a small random encoder, with a unigram tokenizer."""

    def make(folder):
        import tokenizers
        import torch
        import transformers

        from engraft.measure.damage import NEUTRAL_TEXT

        tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram())
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
        special = ["<s>", "<pad>", "</s>", "<unk>"]
        trainer = tokenizers.trainers.UnigramTrainer(
            vocab_size=300, special_tokens=special, unk_token="<unk>", show_progress=False
        )
        tokenizer.train_from_iterator(NEUTRAL_TEXT.read_text(encoding="utf-8").splitlines(), trainer)
        torch.manual_seed(0)
        sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
        config = transformers.BertConfig(vocab_size=320, initializer_range=0.1, **sizes)
        transformers.BertModel(config).save_pretrained(folder)
        (folder / "tokenizer.json").write_text(json.dumps(json.loads(tokenizer.to_str())))

    return _shared(tmp_path_factory, "bert", make)


@pytest.fixture(scope="session")
def embedder(bert, tmp_path_factory):
    return _shared(tmp_path_factory, "embedder.gguf", lambda path: convert_encoder(bert, path))
