"""The tasks that a run or a published model can be for."""

__all__ = ["HOLDS"]

HOLDS = {  # for a model that was given to the wrong command
    "translation": "a translator: use train, translate or evaluate",
    "parsing": "a parser: use parse train, parse predict or parse evaluate",
    "generation": "a model that continues text: use generate, or train-lm --kind gpt or llama",
    "filling": "a model that fills in blanks: use fill, or train-lm --kind bert",
    "classification": "a model of pictures: use classify",
    "custom": "a model of your own task: use mt.fit",
}
