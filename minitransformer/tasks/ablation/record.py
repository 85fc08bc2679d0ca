"""ablation.json: what an ablation is to run, and what it has measured so far."""

import json
import re
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from minitransformer.config import Config
from minitransformer.errors import UserError
from minitransformer.files import atomic_write
from minitransformer.user_code import write_keywords

__all__ = ["NAME", "Changes", "Record", "varied"]

_FORMAT = 2  # format 1 has no model, and is read just the same
NAME = re.compile(r"\w[\w-]{0,39}")  # of a variation, and so part of a folder's
Changes = dict[str, Any]  # a variation's settings, and perhaps the name of its model


def varied(base: Config, changes: Changes) -> Config:
    """A variation's keywords add to the base's, unless it has a model of its own."""
    inherited = None if "model" in changes else base.set
    settings = {key: value for key, value in changes.items() if key != "model"}
    settings["set"] = write_keywords(inherited, changes.get("set"))
    return replace(base, **settings)


@dataclass
class Record:
    base: dict[str, Any]  # a run's settings
    data: dict[str, str]  # fingerprints
    variations: dict[str, Changes] = field(default_factory=dict)
    seeds: int = 1
    base_seeds: int = 1
    # By name, then by seed: steps, parameters, perplexity and bleu; or None if it diverged.
    results: dict[str, dict[str, Any]] = field(default_factory=dict)
    model: str = "transformer"  # the name of the base's

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            values = json.loads(path.read_bytes())
            if (version := values.pop("format")) <= _FORMAT:
                record = cls(**values)
                record._check()
                return record
        except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            why = error if isinstance(error, UserError) else "it is not as ablate wrote it."
            raise UserError(
                f"{path} is damaged: {why} Delete it, and repeat the first command with --resume. "
                "Runs that have finished are only scored again."
            ) from error
        raise UserError(f"{path} has format {version}. Upgrade minitransformer to read it.")

    def _check(self) -> None:
        for name in ("base", *self.variations):
            self.config(name)
        runs = [run for seeds in self.results.values() for run in seeds.values() if run is not None]
        counts = [run[key] for run in runs for key in ("steps", "parameters")]
        figures = [run[key] for run in runs for key in ("perplexity", "bleu")]
        sound = {
            "data": all(isinstance(self.data[part], str) for part in ("train", "valid")),
            "variations": all(NAME.fullmatch(name) and name != "base" for name in self.variations),
            "models": all(type(self.model_of(name)) is str for name in ("base", *self.variations)),
            "seeds": all(type(n) is int and 1 <= n <= 1000 for n in (self.seeds, self.base_seeds)),
            "results": all(type(n) is int and 0 < n < 2**63 for n in counts)
            and all(type(x) in (int, float) and 0 <= x < 1e308 for x in figures)
            and (not self.results or self.steps() > 0),
        }
        if wrong := [name for name, holds in sound.items() if not holds]:
            raise UserError(f"its {' and '.join(wrong)} cannot be right.")

    def config(self, name: str) -> Config:
        return varied(Config(**self.base), self.variations.get(name, {}))

    def model_of(self, name: str) -> str:
        return self.variations.get(name, {}).get("model", self.model)

    def steps(self) -> int:
        """The length of the base's first run, which is that of all the others."""
        return self.results["base"][str(self.base["seed"])]["steps"]

    def write(self, path: Path) -> None:
        with atomic_write(path, ours=True) as file:
            file.write(json.dumps({"format": _FORMAT, **asdict(self)}, indent=2).encode() + b"\n")

    def runs(self) -> list[tuple[str, int]]:
        """Names and seeds, ordered so that a whole table stands as early as possible."""
        counts = {"base": max(self.seeds, self.base_seeds)} | dict.fromkeys(
            self.variations, self.seeds
        )
        turns = range(counts["base"])
        return [(name, self.base["seed"] + i) for i in turns for name, n in counts.items() if i < n]

    def waiting(self) -> list[tuple[str, int]]:
        """The runs that have no result yet."""
        return [run for run in self.runs() if str(run[1]) not in self.results.get(run[0], {})]
