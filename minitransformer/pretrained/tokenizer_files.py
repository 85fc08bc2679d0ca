"""tokenizer.json, as amended by tokenizer_config.json and the two older files beside it."""

from typing import Any

from minitransformer.errors import UserError
from minitransformer.pretrained.source import Source, needed
from minitransformer.pretrained.terms import Settings

__all__ = ["marks_around", "read_tokenizer", "spelling"]

_USUAL = {"gpt2": "GPT2", "llama": "PreTrained", "bert": "Bert", "t5": "T5"}  # for each model_type
_CLASSES = {*_USUAL.values(), "Llama", "TokenizersBackend"}
_BERTS = {  # tokenizer_config.json's name for each setting of the normaliser
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_FLAGS = "single_word", "lstrip", "rstrip", "normalized", "special"
# About padding, cutting and chat, which we do not ask for, or only read by other classes.
_HARMLESS = """
    model_max_length max_len max_length stride truncation_side truncation_strategy padding_side
    pad_to_multiple_of pad_token_type_id model_input_names chat_template use_default_system_prompt
    name_or_path tokenizer_file special_tokens_map_file backend is_local local_files_only errors
    vocab_size extra_ids sp_model_kwargs spaces_between_special_tokens do_basic_tokenize legacy
    add_prefix_space trim_offsets do_lower_case strip_accents tokenize_chinese_chars
    clean_up_tokenization_spaces
"""


def read_tokenizer(source: Source, config: Settings) -> tuple[Any, Settings]:
    """A `tokenizers.Tokenizer` that never pads or cuts, and its settings."""
    text, tokenizers = source.read("tokenizer.json"), needed("tokenizers")
    if not (version := tokenizers.__version__).startswith("0."):
        raise UserError(f'We cannot use tokenizers {version}. Run: pip install "tokenizers<1"')
    try:
        inner = tokenizers.Tokenizer.from_buffer(text)
    except Exception as error:  # the only kind that the library raises
        raise UserError(f"tokenizer.json is damaged: {error}.") from error
    inner.no_padding()
    inner.no_truncation()
    if isinstance(inner.model, tokenizers.models.BPE):
        inner.model.dropout = None  # random splits are for training

    how = source.settings("tokenizer_config.json", optional=True)
    how.inherit(config, "tokenizer_class")
    for key in ("auto_map", "fast_tokenizer_files"):
        how.only(key, None)
    how.only("fix_mistral_regex", False)
    how.skip(_HARMLESS)
    _add_tokens(inner, source, how, config.size("vocab_size"))
    kind = str(how.get("tokenizer_class", _USUAL[config.get("model_type")]))
    kind = kind.removesuffix("Fast").removesuffix("Tokenizer")
    if kind not in _CLASSES:
        how.doubt("tokenizer_class")
    if amend := {"GPT2": _gpt2, "Llama": _llama, "Bert": _bert}.get(kind):
        amend(inner, how, tokenizers)

    # As in `transformers`, the post-processor has the last word on these.
    for key, marks in zip(("add_bos_token", "add_eos_token"), marks_around(inner), strict=True):
        if how.flag(key, bool(marks)) != bool(marks):
            how.doubt(key)
    inner.encode_special_tokens = how.flag("split_special_tokens", False)
    return inner, how


def marks_around(inner: Any) -> tuple[list[int], list[int]]:
    """The ids that are put before a text, and those after it."""
    found = inner.encode(inner.id_to_token(0) or "")  # any text that it surely knows
    text = [at for at, part in enumerate(found.sequence_ids) if part is not None]
    return (found.ids[: text[0]], found.ids[text[-1] + 1 :]) if text else (found.ids, [])


def spelling(token: Any) -> Any:
    """A token is stored as a string, or as a table of flags with its "content"."""
    return token.get("content") if isinstance(token, dict) else token


def _add_tokens(inner: Any, source: Source, how: Settings, size: int) -> None:
    """Tokens that are never split. One that has no row in the embedding is left out."""
    numbered, file = how.get("added_tokens_decoder"), how.file
    if numbered is None:
        how.inherit(source.settings("special_tokens_map.json", optional=True), override=True)
        file = "added_tokens.json"
        older = source.json(file) if source.has(file) else {}
        known = {token.content for token in inner.get_added_tokens_decoder().values()}
        numbered = {str(i): token for token, i in older.items() if token not in known}

    def add(token: Any, **flags: bool) -> int | None:
        if isinstance(token, dict):
            flags = {flag: token[flag] for flag in _FLAGS if flag in token} | flags
        if inner.token_to_id(spelling(token)) is not None or inner.get_vocab_size() < size:
            inner.add_tokens([needed("tokenizers").AddedToken(spelling(token), **flags)])
        return inner.token_to_id(spelling(token))

    try:
        special = _special_tokens(how)
        for i in sorted(numbered, key=int):
            token = numbered[i]
            flags = {"special": True} if spelling(token) in map(spelling, special) else {}
            if int(i) < size and (found := add(token, **flags)) != int(i):
                raise UserError(
                    f"{file} gives {spelling(token)!r:.50} the id {i}, but in tokenizer.json "
                    f"it would be {found}. The files are not of one model."
                )
        known = {token.content for token in inner.get_added_tokens_decoder().values()}
        for token in special:
            if spelling(token) not in known:
                add(token, special=True)
    except (TypeError, ValueError, IndexError) as error:
        raise UserError(f"The added or special tokens are damaged: {error}.") from error


def _special_tokens(how: Settings) -> list[Any]:
    """In the order in which `transformers` numbers any that are new."""
    names = [f"{name}_token" for name in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
    names += [key for key in how.table if key.endswith("_token") and not key.startswith("add_")]
    tokens = [how.get(name) for name in names]
    for key in ("model_specific", "extra", "additional"):
        more = how.get(f"{key}_special_tokens", [])
        tokens += more.values() if isinstance(more, dict) else more
    return [token for token in tokens if token]


def _gpt2(inner: Any, how: Settings, tokenizers: Any) -> None:
    if (space := how.flag("add_prefix_space")) is None:
        return
    if isinstance(inner.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel):
        inner.pre_tokenizer.add_prefix_space = space
    elif space:
        inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=True)


def _llama(inner: Any, how: Settings, tokenizers: Any) -> None:
    """Whether a space is put before the text, and with `legacy` after each special token too."""
    if getattr(inner.model, "byte_fallback", False):  # some that name this class are like GPT-2's
        scheme = "always" if how.flag("legacy") else "first"
        scheme = scheme if how.flag("add_prefix_space", True) else "never"
        inner.normalizer = tokenizers.normalizers.Sequence([])
        inner.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace("▁", scheme, split=False)


def _bert(inner: Any, how: Settings, tokenizers: Any) -> None:
    stated = {ours: how.flag(key) for key, ours in _BERTS.items() if key in how.table}
    if stated and not isinstance(inner.normalizer, tokenizers.normalizers.BertNormalizer):
        inner.normalizer = tokenizers.normalizers.BertNormalizer()
    for name, value in stated.items():
        setattr(inner.normalizer, name, value if name == "strip_accents" else bool(value))
    marks = [spelling(how.get(f"{name}_token", f"[{name.upper()}]")) for name in ("sep", "cls")]
    if None not in (ids := [inner.token_to_id(mark) for mark in marks]):
        inner.post_processor = tokenizers.processors.BertProcessing(*zip(marks, ids, strict=True))
