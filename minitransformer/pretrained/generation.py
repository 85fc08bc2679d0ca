"""generation_config.json: where a text starts and ends, and which tokens may not come next."""

import numpy as np

from minitransformer.pretrained.source import Source
from minitransformer.pretrained.terms import Settings

__all__ = ["FIELDS", "Rules", "check_search", "generation_settings"]

_FILE = "generation_config.json"
_MARKS = "bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id"
# Each rule, with the value that turns it off.
_OBEYED = {  # by `Rules`, and so not by beam search
    "repetition_penalty": 1,
    "no_repeat_ngram_size": 0,
    "bad_words_ids": [],
    "suppress_tokens": [],
}
_REFUSED = {
    "min_length": 0,
    "min_new_tokens": 0,
    "begin_suppress_tokens": [],
    "forced_bos_token_id": None,
    "forced_decoder_ids": [],
    "force_words_ids": None,
    "constraints": None,
    "sequence_bias": [],
    "stop_strings": [],
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
    "exponential_decay_length_penalty": None,
    "guidance_scale": 1,
    "penalty_alpha": 0,
    "dola_layers": None,
    "token_healing": False,
    "watermarking_config": None,
}
_CALLERS = """
    max_length max_new_tokens max_time forced_eos_token_id num_return_sequences do_sample
    temperature top_k top_p top_h min_p typical_p epsilon_cutoff eta_cutoff num_beams
    num_beam_groups diversity_penalty length_penalty early_stopping renormalize_logits
"""
_HARMLESS = """
    transformers_version use_cache cache_implementation cache_config max_cache_len low_memory
    compile_config disable_compile prefill_chunk_size remove_invalid_values output_attentions
    output_hidden_states output_scores output_logits return_dict_in_generate
"""
FIELDS = " ".join([*_MARKS, *_OBEYED, *_REFUSED, _CALLERS, _HARMLESS])


def generation_settings(source: Source, config: Settings) -> Settings:
    """Older models keep these in config.json, which also supplies any mark that is missing."""
    if not source.has(_FILE):
        return config
    settings = source.settings(_FILE)
    settings.inherit(config, *_MARKS)
    return settings


def check_search(settings: Settings, obeyed: bool = False) -> None:
    for key, off in (_REFUSED if obeyed else _REFUSED | _OBEYED).items():
        settings.only(key, off)
    settings.skip(FIELDS)


class Rules:
    """What a model asks of each next token, whichever way it is then drawn."""

    def __init__(self, settings: Settings, size: int, stops: list[int]) -> None:
        check_search(settings, obeyed=True)
        self._penalty = settings.get("repetition_penalty", 1)
        if not isinstance(self._penalty, int | float) or not 0.01 <= self._penalty <= 100:
            raise settings.refusal("repetition_penalty", "it must be from 0.01 to 100")
        key = "no_repeat_ngram_size"
        self._ngram = settings.size(key) if settings.get(key) else 0
        words = settings.get("bad_words_ids", [])
        if not isinstance(words, list) or not all(isinstance(w, list) and w for w in words):
            raise settings.refusal("bad_words_ids", "it must hold lists of ids")
        settings.ids("bad_words_ids", size, [i for word in words for i in word])
        self._banned = [word for word in words if word not in ([stop] for stop in stops)]
        self._banned += [[i] for i in settings.ids("suppress_tokens", size)]

    def apply(self, logits: np.ndarray, ids: list[int]) -> None:
        """Change the logits (V,) of the token that follows `ids`, in place."""
        seen = logits[ids]
        logits[ids] = np.where(seen < 0, seen * self._penalty, seen / self._penalty)
        n = self._ngram
        repeats = [ids[at : at + n] for at in range(len(ids) - n + 1)] if n else []
        for *start, last in self._banned + repeats:
            if not start or ids[-len(start) :] == start:
                logits[last] = -np.inf
