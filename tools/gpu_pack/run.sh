#!/usr/bin/env bash
# On the offline machine: LOGS=FOLDER bash .whl/run.sh [COMMAND...]
# With no command, it runs the benchmark and the gpu tests. LIMIT is the seconds it may all take.
set -o pipefail
pack=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${LOGS:=logs}" && LOGS=$(cd "$LOGS" && pwd) || exit

# Named for the wheels, so that another pack is installed afresh.
site=${SITE:-/tmp/site}/$(cd "$pack" && echo ./*.whl | cksum | cut -d' ' -f1)
if [ ! -e "$site/complete" ]; then
  python3 -m pip install -q --no-index --no-deps --no-compile --no-cache-dir --upgrade \
    --disable-pip-version-check --target "$site" "$pack"/*.whl && touch "$site/complete" || exit
fi

cd "$pack/project" 2>/dev/null || cd "$pack/.." || exit
export LOGS PYTHONUNBUFFERED=1 MINITRANSFORMER_CACHE=${MINITRANSFORMER_CACHE:-/tmp/mt-cache}
export PYTHONPATH=$site:$PWD:$PWD/kernels${PYTHONPATH:+:$PYTHONPATH}
export LD_LIBRARY_PATH=$site/nvidia/cu13/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
if [ $# = 0 ]; then
  set -- python3 -m benchmarks.gpu
  [ ! -d "$pack/multi30k" ] || set -- "$@" --multi30k "$pack/multi30k"
fi

{
  nvidia-smi --query-gpu=name,driver_version,compute_mode --format=csv,noheader
  python3 - <<'PY' || { echo "Stopping early: nothing can run."; exit 1; }
from minitransformer.hardware.cuda_setup import card_problem, compiler_problem, installed

names = """numpy numba llvmlite numba-cuda cuda-core cuda-bindings nvidia-nvvm nvidia-nvjitlink
nvidia-cublas ml_dtypes cupy-cuda13x torch"""
print(*(f"{name} {installed(name)}" for name in names.split()), sep=", ")
print("card:", card_problem() or "ok", "| compiler:", compiler_problem() or "ok")

from minitransformer_kernels.cuda import KERNELS

print("a kernel compiles:", KERNELS["adam"].build("sm_90").registers, "registers")
PY
  left=$((${LIMIT:-560} - SECONDS))
  timeout -k 5 $((left > 1 ? left : 1)) "$@"
} 2>&1 | tee "$LOGS/run.log"
