"""Fused twins of minitransformer's hot ops: arrays in, arrays out.

`cpu` and `cuda` each offer `TWINS`, which maps a plain op's name to a class with the same
`forward` and `backward` (or to a function with the same arguments). A twin trusts its
arguments: `contracts.py` says which it may be given.
"""

__all__: list[str] = []
