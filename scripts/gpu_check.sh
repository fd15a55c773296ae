#!/bin/sh
# Checks the NVIDIA plugin, Vulkan and CUDA on this machine's drivers, and measures them. It needs no Rust, TensorRT or network.
# usage: run.sh [SECONDS for each measurement] [MODEL.onnx for the real TensorRT]
# PYTHON names an interpreter that has onnxruntime or torch, and MODELS which of resnet18, resnet50 and encoder the providers get.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
seconds=${1:-3}
model=${2:-$here/convolutions.onnx}
bytes=4194304 # of each tensor of large.onnx
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
failures=0

if [ "$(cat "$here/built-for")" != "$(uname -m)" ]; then
    echo "This folder was built for $(cat "$here/built-for"), and this machine is $(uname -m)." \
        'Run `make gpu-check` here, or install the wheel for this machine and run `infermux check`.' >&2
    exit 2
fi

# The command, with this machine's TensorRT or the stand-in.
with_plugin() {
    INFERMUX_PLUGIN_PATH=$here/plugin XDG_CACHE_HOME=$cache INFERMUX_ENGINE_PATH=$engines "$here/infermux" "$@"
}
figure() { grep -o "\"$1\": *[0-9.e+-]*" "$scratch/bench.json" | head -n 1 | sed 's/.*: *//'; }
ratio() { awk "BEGIN { printf \"%.2f\", $1 / $2 }"; }

check() {
    what=$1
    shift
    if "$@" >"$scratch/log" 2>&1; then
        echo "ok      $what"
    else
        echo "FAILED  $what"
        tail -n 20 "$scratch/log"
        failures=$((failures + 1))
    fi
}

# Each input differs, and negation is exact, so a stale or crossed buffer shows.
agrees() {
    rm -rf "$scratch/got"
    with_plugin run -m "$here/small.onnx" -i "$here/inputs" -o "$scratch/got" --strict --json "$@" >"$scratch/run.json" &&
        diff -r "$scratch/expected" "$scratch/got" && ! grep -v '"copied_bytes": *0[,}]' "$scratch/run.json"
}

# Sets `rate`.
measure() {
    what=$1
    shift
    with_plugin bench -t "$seconds" --json "$@" >"$scratch/bench.json"
    rate=$(figure throughput_fps)
    printf '%-28s %9.1f/s   upload %s, compute %s, download %s ms\n' "$what" "$rate" \
        "$(figure upload)" "$(figure compute)" "$(figure download)"
}

finish() {
    echo "== ONNX Runtime's providers"
    if "${PYTHON:-python3}" -c 'import numpy, onnx, onnxruntime' 2>/dev/null; then
        "${PYTHON:-python3}" "$here/gpu_check_providers.py" "$seconds" ${MODELS:-} || failures=$((failures + $?))
    else
        echo "skipped: ${PYTHON:-python3} lacks numpy, onnx or onnxruntime"
    fi
    echo "== PyTorch"
    if "${PYTHON:-python3}" -c 'import numpy, torch' 2>/dev/null; then
        mkdir "$scratch/python" && tar -xzf "$here/python.tar.gz" -C "$scratch/python"
        PYTHONPATH=$scratch/python "${PYTHON:-python3}" "$here/gpu_check_torch.py" "$seconds" || failures=$((failures + $?))
    else
        echo "skipped: ${PYTHON:-python3} lacks numpy or torch"
    fi
    echo "== $failures checks failed"
    exit $((failures > 0))
}

echo "== This machine's driver, with a stand-in TensorRT that launches one PTX kernel"
cache=$scratch/stand-in engines=$here/stand-in
with_plugin devices | grep '^GPU' | tee "$scratch/gpus"
grep -q '^GPU\.0' "$scratch/gpus" || finish
if grep -q simulated "$scratch/gpus"; then echo "The driver is a stand-in too: no figure below means anything."; fi

with_plugin run -m "$here/small.onnx" -i "$here/inputs" -o "$scratch/expected" -d RTEN >/dev/null
check "one stream gives the CPU's results, with no copy" agrees -d 'GPU(1)'
check "so do four streams" agrees -d 'GPU(4)'
check "so they do without CUDA graphs" agrees -d 'GPU(4)' --set GPU:cuda_graphs=false
check "so does every GPU at once" agrees -d MULTI:GPU --policy round-robin
check "so does an isolated GPU, on registered memory" agrees -d GPU --set GPU:isolate=true

echo "== Requests of 4 MiB each way, on GPU.0"
rates=$("$here/bus" $bytes "$seconds")
read -r up down both pageable <<END
$rates
END
printf '%-28s %9.1f/s   up alone %s/s, down alone %s/s, up from pageable memory %s/s\n' \
    "the bus, both ways at once" "$both" "$up" "$down" "$pageable"
measure "lent memory, one stream" -m "$here/large.onnx" -d 'GPU(1)'
one=$rate
measure "lent memory, three streams" -m "$here/large.onnx" -d 'GPU(3)'
lent=$rate
measure "pageable, three streams" -m "$here/large.onnx" -d 'GPU(3)' --memory own
echo "lent over pageable $(ratio "$lent" "$rate"), three streams over one $(ratio "$lent" "$one")," \
    "three streams over the bus $(ratio "$lent" "$both")"

echo "== This machine's TensorRT"
# The usual cache, where `infermux shim tensorrt` leaves its work.
cache=${XDG_CACHE_HOME:-} engines=${INFERMUX_ENGINE_PATH:-}
trtexec=$(command -v trtexec || command -v /usr/src/tensorrt/bin/trtexec || true)
if ! with_plugin devices | grep '^GPU\.\|^DLA\.'; then
    echo "skipped: $(with_plugin devices | grep '^GPU' || true)"
else
    every=MULTI:RTEN,GPU
    if with_plugin devices | grep -q '^DLA\.'; then every=$every,DLA; fi
    check "every device agrees with the CPU" with_plugin compare -m "$model" -d $every --atol 0.02 --rtol 0.02
    measure "infermux, three streams" -m "$model" -d 'GPU(3)'
    if [ -z "$trtexec" ]; then
        echo "skipped: trtexec is not installed"
    else
        # From version 11 it leaves the transfers out unless asked, and earlier ones refuse the flag.
        transfers=$("$trtexec" --help 2>&1 | grep -o -e --includeDataTransfers | head -n 1)
        "$trtexec" --onnx="$model" --streams=3 --useCudaGraph $transfers --duration="$seconds" >"$scratch/log" 2>&1 || true
        theirs=$(sed -n 's/.*Throughput: \([0-9.]*\) qps.*/\1/p' "$scratch/log" | tail -n 1)
        if [ -n "$theirs" ]; then
            printf '%-28s %9.1f/s\n' "trtexec, three streams" "$theirs"
            echo "infermux over trtexec $(ratio "$rate" "$theirs")"
        else
            echo "skipped: trtexec gave no throughput: $(tail -n 3 "$scratch/log")"
        fi
    fi
fi
finish
