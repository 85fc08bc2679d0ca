"""An output that the card's search cuts short is reported, as one from the CPU's is."""

import numpy as np
import pytest

import minitransformer as mt
from minitransformer.data.tokenizer import EOS
from tests.cuda import toys


class Endless(mt.Transformer):
    def logits(self, states):
        logits = super().logits(states)
        logits.data[..., EOS] = -1e4
        return logits


@pytest.mark.gpu
def test_an_output_cut_on_the_card_gets_a_warning(card, capsys):
    tokenizer = mt.Tokenizer.train(toys.ENGLISH + toys.GERMAN, 40)
    config = toys.transformer(vocab_size=len(tokenizer), max_length=6).config
    model = Endless(config, np.random.default_rng(0)).to("cuda")
    mt.Translator(model, tokenizer).translate(["", "a"], beam=2)
    err = capsys.readouterr().err
    assert "cut at its length limit (line 2: " in err and "steers" not in err
