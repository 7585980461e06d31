#!/usr/bin/env bash
# Builds, checks, tests, sanitizes and times the CUDA kernels, with no network, within 10 minutes.
#
#   bench/gpu.sh [OUTPUT_FOLDER]
#   REHEARSE=1 bench/gpu.sh      every step that can run without a GPU, on the CPU
#
# It needs nvcc, and the packages of the `dev` extra, either installed or as wheels in $WHEELS.
# Each step has a time limit and a log. A failed step does not stop the later ones: each
# benchmark checks its own results.
set -u
cd "$(dirname "$0")/.."
out=$(realpath -m "${1:-bench/out}")
python=${PYTHON:-python3}
mkdir -p "$out" build
deadline=$((SECONDS + ${LIMIT:-590}))
failed=0

step() {
  local name=$1 limit=$2 start=$SECONDS status=passed
  shift 2
  limit=$((limit * ${LIMIT:-590} / 590))
  limit=$((deadline - SECONDS < limit ? deadline - SECONDS : limit))
  timeout "$((limit > 0 ? limit : 1))" "$@" >"$out/$name.log" 2>&1 || { status=FAILED; failed=1; }
  echo "$name: $status in $((SECONDS - start)) s"
  [ $status = passed ] || { tail -n 25 "$out/$name.log"; return 1; }
}

if [ -n "${WHEELS:-}" ]; then
  step wheels 40 "$python" -m pip install --no-index --no-deps --upgrade --target build/wheels "$WHEELS"/*.whl
  export PYTHONPATH=$PWD/build/wheels${PYTHONPATH:+:$PYTHONPATH} PATH=$PWD/build/wheels/bin:$PATH
fi
if [ -n "${REHEARSE:-}" ]; then
  arch=9.0 device=cpu selection=(-k "cpu and not compile") benchmark=(--quick)
else
  arch=$("$python" -c "import torch; print('%d.%d' % torch.cuda.get_device_capability())") || exit 1
  device=cuda selection=(-k "cuda or gpu") benchmark=()
fi

# The harness links the kernels without torch, so the sanitizers look at ours alone.
step harness 120 nvcc -std=c++17 -O3 --extended-lambda -lineinfo -Xptxas=-v "-arch=sm_${arch/./}" \
  -DODIN_REAL_GPU -Icsrc csrc/cuda/backend.cu tests/native/check_cuda.cpp -o build/check_cuda &
TORCH_CUDA_ARCH_LIST=$arch step build 120 "$python" setup.py build_ext --inplace || exit 1
wait $! || failed=1
step module 30 "$python" -c "import odin_fast._native as native; native.cuda_backend"
step checks 40 "$python" -m odin_fast info && cat "$out/checks.log"
step tests 170 "$python" -m pytest -q tests/ops tests/nn tests/linear tests/estimators \
  tests/training "${selection[@]}"

read -ra cases < <("$python" -c "from tests.native.test_cuda import ON_A_CARD; print(*ON_A_CARD)")
for tool in memcheck racecheck; do
  if [ $device = cuda ]; then
    step $tool 45 compute-sanitizer --tool $tool --error-exitcode 1 build/check_cuda "${cases[@]}"
  else
    echo "$tool: not run, as it needs a GPU (${#cases[@]} cases)"
  fi
done

step accuracy 60 bash -c "nvcc -std=c++17 -O3 --extended-lambda -arch=sm_${arch/./} -DODIN_REAL_GPU \
  -Icsrc tests/native/small_residual.cu -o build/small_residual && { [ $device = cpu ] ||
  build/small_residual 20000 1340 16 0.5 4; }" && cat "$out/accuracy.log"

step fits 60 "$python" -m bench fits --device $device --out "$out" "${benchmark[@]}" \
  --only "step or on_the_device" && cat "$out/fits-$device.md"
step pca 90 "$python" -m bench pca --device $device --out "$out" "${benchmark[@]}" \
  --only "large_fit and auto" && cat "$out/pca-$device.md"
step ops 200 "$python" -m bench ops --device $device --out "$out" "${benchmark[@]}" \
  --only "not bench_linear_loss and not optimum" && cat "$out/ops-$device.md"
exit $failed
