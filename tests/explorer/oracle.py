"""What the page should show, worked out with the library's public names."""

import numpy as np

import minitransformer as mt

SENTENCE, TARGET = "The dog sees the cat.", "Der Hund sieht heute die Katze."


def batch_of(translator, target=TARGET):
    encode = translator.tokenizer.encode
    return mt.Batch.of(encode([SENTENCE]), encode([target]))


def recorded(translator, position, target=TARGET):
    """Every layer's output, with the gradient of one token's loss; and that loss."""
    model, batch = translator.model, batch_of(translator, target)
    with mt.record(model) as seen:
        loss = mt.ops.cross_entropy(model(batch), batch.labels, per_token=True)[0, position]
        loss.backward()
    return seen, loss.item()


def lens(translator, layer, target=TARGET):
    """The probabilities (T, V) if the decoder ended after this layer."""
    model, (seen, _) = translator.model, recorded(translator, 0, target)
    return mt.ops.softmax(model.logits(model.decoder_norm(seen[f"decoder.{layer}"]))).numpy()[0]


def without_head(translator, layer, head):
    config = translator.model.config
    keep = np.repeat(np.arange(config.heads) != head, config.d_model // config.heads)
    return {f"{layer}.layer.value": lambda v: v * keep}


def outcome(translator, changes, target=TARGET):
    with mt.intervene(translator.model, changes):
        return translator.translate([SENTENCE])[0], translator.score([SENTENCE], [target])[0]
