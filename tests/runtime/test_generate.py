from engraft.runtime.context import Context
from engraft.runtime.conversation import Conversation, Sampling
from engraft.runtime.generate import generate
from engraft.runtime.model import Model


def test_a_shared_or_cached_start_changes_no_continuation(small):
    prompts = [[40, 41, 42, 43], [40, 41, 50], [40, 41, 42, 43], [60]]
    with Model(small("llama")[1]) as model, Context(model, sequences=4, exact=True) as context:
        apart = list(generate(context, prompts, [5] * 4))
        assert list(generate(context, prompts, [5] * 4, share=True)) == apart
        conversation = Conversation(context)
        for prompt, continuation in zip(prompts, apart, strict=True):
            said = "".join(conversation.reply(prompt, Sampling(5)))
            assert said.rstrip("\ufffd") == model.text(continuation.tokens).rstrip("\ufffd")
