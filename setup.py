"""Two packages ship together. The kernels are nested because the name `kernels` is taken."""

from setuptools import find_packages, setup

setup(
    packages=find_packages(include=["minitransformer*"]) + find_packages("kernels"),
    package_dir={"minitransformer_kernels": "kernels/minitransformer_kernels"},
    package_data={
        "minitransformer": ["py.typed"],
        "minitransformer.explorer": ["web/*"],
        "minitransformer_kernels": ["py.typed"],
    },
)
