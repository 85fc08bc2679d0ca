"""Make the file in which you write your own Transformer, and tell the chapters where it is.

    python tutorials/start.py my_transformer.py          a copy of one_file.py, with blanks
    python tutorials/start.py --cuda my_kernels.py       the same for chapters 12 and 13
    python tutorials/start.py --use my_transformer.py    go on with a file that you have

It never overwrites a file.
"""

import argparse
import os
import sys
from pathlib import Path

from course.checking import home
from course.sources import CUDA, NUMPY, TUTORIALS


def examine(path):
    if path.suffix != ".py":
        raise ValueError("its name must end in .py")
    if TUTORIALS in path.resolve().parents:
        raise ValueError(f"choose a place outside {TUTORIALS}, which holds the course's own files")
    if path.stem in sys.stdlib_module_names | {"numpy"}:
        raise ValueError(f"it would hide Python's module {path.stem}, so choose another name")


def create(source, path):
    text = source.with_blanks().replace(f"python {source.path.name}", f"python {path.name}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "x", encoding="utf-8") as file:
        file.write(text)


def shown(path):
    """The path as the learner would type it here."""
    text = str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
    return f'"{text}"' if " " in text else text


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("file", metavar="FILE", type=Path, help="your file, ending in .py")
    parser.add_argument("--cuda", action="store_true", help="the file of CUDA kernels")
    parser.add_argument("--use", action="store_true", help="use FILE, which exists, as it is")
    args = parser.parse_args(arguments)
    source, path = CUDA if args.cuda else NUMPY, args.file.expanduser().absolute()
    cuda = "--cuda " * args.cuda
    if args.use and not path.is_file():
        parser.error(f"there is no file {args.file}. To make it, leave out --use.")
    if not args.use and path.is_file():
        parser.error(f"{args.file} exists, and is unchanged. To go on with it, add --use.")
    try:
        examine(path)
        if not args.use:
            create(source, path)
        source.pointer.write_text(f"{path.resolve()}\n", "utf-8")
    except (OSError, ValueError) as error:
        parser.error(f"cannot start {args.file}: {error}")

    blanks = source.blanks()
    first = TUTORIALS / f"{home(next(iter(blanks)))}.py"
    if not args.use:
        print(f"Wrote {shown(path)}, with {len(blanks)} functions for you to write.")
    print(f"The chapters run on {shown(path)}, and ours stands in for each blank function.")
    if source.variable in os.environ:
        print(f"But the variable {source.variable} is set, and overrides this. Unset it first.")
    print(
        f"\n1. Read a chapter. The first with exercises for this file is {shown(first)}."
        f"\n2. At each exercise, replace that function's `raise` line in {shown(path)}."
        f"\n3. Run the chapter to check your answers: python {shown(first)}"
        f"\n\nTo check them all: python {shown(TUTORIALS / 'grade.py')} {cuda}{shown(path)}"
    )


if __name__ == "__main__":
    main()
