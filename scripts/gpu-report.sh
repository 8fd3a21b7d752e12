#!/usr/bin/env bash
# Usage: scripts/gpu-report.sh [--smoke | --no-deadline] [--only PATTERN] DIR
#
# Tests and times snug on a GPU beside PyTorch, in under 9 minutes, from a built checkout or a bundle. It writes
# DIR/report.md with each part's log beside it, goes on past a part that fails, and then ends with status 1. The tests
# and the targets for one card come first, and it ends by printing each target beside its ratio.
# $SNUG_PYTHON (default: python3) needs torch and transformers. With several GPUs, it also trains on all of them.
# With peft too, it fine-tunes $SNUG_CHAT_MODEL, a folder or a hub id in the cache (default: SmolLM2-135M-Instruct).
#
# --no-deadline also runs the later parts for which the 9 minutes leave no room.
# --only runs the parts whose names match this regular expression, such as 'qwen|xl-256k', or 'row-' for the
#   large models on small budgets. The table of targets also counts the other logs that DIR holds.
# --smoke tries every part at a tiny size, with longer time limits, on the simulator if there is no card.

# shellcheck source=scripts/common.sh
source "$(dirname -- "$0")/common.sh"

smoke=false
deadline=530
only=
while [[ ${1:-} == -* ]]; do
  case $1 in
    --smoke) smoke=true deadline=86400 ;;
    --no-deadline) deadline=86400 ;;
    --only)
      (($# > 1)) || usage 2
      only=$2 && shift
      ;;
    *) stop_at_option "$1" ;;
  esac
  shift
done
hurried=false
if ((deadline == 530)) && [[ -z $only ]]; then hurried=true; fi
(($# == 1)) || usage 2
for program in "${report_programs[@]}"; do
  [[ -x $build/$program ]] || die "there is no $build/$program. Run scripts/build.sh all."
done
out=$(realpath -m -- "$1")
mkdir -p -- "$out"
python=$(command -v "${SNUG_PYTHON:-python3}" || echo "${SNUG_PYTHON:-python3}")
[[ $python != */* ]] || python=$(realpath -s -m -- "$python")
export SNUG_PYTHON=$python SNUG_REQUIRE_CUDA=1 PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1 GPUSIM_LIB_DIR=$build/gpusim
work=$(mktemp -d)
trap 'rm -rf -- "$work"' EXIT
export SNUG_CACHE=$work/cache # so that every kernel is checked and timed afresh
export TORCHINDUCTOR_CACHE_DIR=${TORCHINDUCTOR_CACHE_DIR:-$work/inductor}
cd "$root" || exit
if [[ -x mpirun ]]; then PATH=$root:$PATH; fi # a bundle's own

# Only snug gets the library path: PyTorch must keep to the cuBLAS that it came with.
launcher=(scripts/with-cuda.sh)
simulated=false
if [[ ${LD_PRELOAD:-} == *libcudart* ]]; then
  die "run this by itself. With --smoke it starts the simulator for the parts that need it."
elif ! timeout 20 nvidia-smi -L &>/dev/null; then
  $smoke || die "nvidia-smi shows no GPU. --smoke tries the report on the simulator."
  launcher=(scripts/gpusim.sh --gpu h100)
  simulated=true
fi
if $simulated; then
  cards=2
elif [[ -n ${CUDA_VISIBLE_DEVICES:-} ]]; then
  cards=$(awk -F , '{ print NF }' <<<"$CUDA_VISIBLE_DEVICES")
else
  cards=$(nvidia-smi -L | grep -c '^GPU')
fi

# shellcheck disable=SC2317  # called through `part`
facts() {
  echo "snug $(cat REVISION 2>/dev/null || git describe --always --dirty)"
  grep -m 1 '^model name' /proc/cpuinfo
  echo "$(nproc) cores, $(uname -sr), $(sed -n 's/^PRETTY_NAME=//p' /etc/os-release)"
  if has nvidia-smi; then
    nvidia-smi --format=csv \
      --query-gpu=name,compute_cap,memory.total,memory.used,driver_version,power.limit,clocks.max.sm
    nvidia-smi topo -m | sed '/^Legend/,$d'
  fi
  ldd "$SNUG_BUILD_DIR/snug" | grep -o 'libcudart[^(]*'
  scripts/with-cuda.sh --list
  mpirun --version | head -n 1
  echo "/dev/shm $(df -h --output=size /dev/shm | tail -n 1), memlock $(ulimit -l)"
  "$SNUG_PYTHON" -c '
import importlib.metadata
for package in sorted(importlib.metadata.distributions(), key=lambda package: package.name):
    if package.name.startswith(("torch", "transformers", "peft", "triton", "nvidia-cublas", "nvidia-cudnn", "nvidia-nccl")):
        print(package.name, package.version)'
}
export -f facts has

touch "$work"/{targets,table,sections}

write_report() {
  echo "# GPU report, $(date -u '+%F %H:%M UTC')"
  if $simulated; then
    echo
    echo "**This ran on the simulator, not on a GPU.** It shows that the commands work; its times and rates mean"
    echo "nothing. PyTorch ran on the CPU, and so did snug in the parts named vs-pytorch."
  elif $smoke; then
    printf '\n**A smoke run at tiny sizes.** Its times and rates say nothing about real models.\n'
  fi
  echo
  cat "$work/targets"
  printf '\n| part | result | seconds |\n|---|---|---|\n'
  cat "$work/table" "$work/sections"
}

# record NAME RESULT SECONDS COMMAND
record() {
  say "$1: $2"
  # After every part, so that a report stands even if the node is taken away. Some parts end at the same time.
  {
    flock 9
    echo "| [$1]($1.log) | $2 | $3 |" >>"$work/table"
    printf '\n## %s: %s\n\n~~~text\n$ %s\n%s\n~~~\n' "$1" "$2" "$4" "$(tail -n 80 "$out/$1.log")" >>"$work/sections"
    "$python" scripts/peer/targets_table.py "$out" "${smoke_option[@]}" >"$work/targets" || true
    write_report >"$out/report.md"
  } 9>"$work/lock"
}

# skip NAME REASON COMMAND
skip() {
  wanted "$1" || return 0
  echo "$2" >"$out/$1.log"
  record "$1" "not run" 0 "$3"
}

# part NAME SECONDS COMMAND...
part() {
  local name=$1 limit=$2 start=$SECONDS status=0 result=passed
  shift 2
  timeout --kill-after=3 "$limit" "$@" </dev/null &>"$out/$name.log" &
  # `timeout` leaves the terminal's process group, so Ctrl-C has to be passed on.
  trap 'kill $(jobs -p); exit 130' INT TERM
  wait $! || status=$?
  # GoogleTest calls a filter that matches nothing a success.
  if ((status == 0)) && grep -qF '[  PASSED  ] 0 tests' "$out/$name.log"; then status=1; fi
  ((status == 0)) || result="FAILED with status $status"
  ((status != 124)) || result="FAILED: out of time"
  record "$name" "$result" $((SECONDS - start)) "$*"
}

wanted() { [[ -z $only || $1 =~ $only ]]; }

# claim NAME SECONDS sets `limit` for a part that should take that long, and fails if it is not to run. A part that is
# cut short gives nothing, so it may take twice as long, at the cost of the last ones.
claim() {
  local most=900
  wanted "$1" || return
  if $hurried; then most=$((2 * $2)); fi
  limit=$((deadline - SECONDS < most ? deadline - SECONDS : most))
  ((limit < $2 / 2)) || return 0
  echo "There was no time left for it. --only or --no-deadline runs it." >"$out/$1.log"
  record "$1" "FAILED: not reached" 0 "${0##*/} --only $1 DIR"
  return 1
}

# timed NAME SECONDS COMMAND...
timed() { if claim "$1" "$2"; then part "$1" "$limit" "${@:3}"; fi; }

# extra NAME SECONDS COMMAND... is a part that runs only if there is time for all of it.
extra() {
  wanted "$1" || return 0
  if ((SECONDS + $2 > deadline)); then
    skip "$1" "There was no time left for it. --only or --no-deadline runs it." "${*:3}"
  else
    timed "$@"
  fi
}

cat README.md docs/*.md docs/dev/*.md src/*/*.?pp kernels/*/*.?pp >"$work/own-text.txt"
snug=(--snug "$build/snug" --launcher "${launcher[*]}")
bench=("${launcher[@]}" "$build/snug" bench)
parity=("$python" scripts/peer/parity.py "${snug[@]}" --device cuda "$work/own-text.txt")
ranks=("$python" scripts/peer/ranks.py "${snug[@]}" --set train.device=cuda "$work/own-text.txt")
# A kernel that hangs is met again in each model's trials.
on_card=(--set train.device=cuda --set kernels.tune_timeout_s="$(if $simulated; then echo 600; else echo 20; fi)")
gpt2=(configs/gpt2-124m.toml "${on_card[@]}")
xl=("${bench[@]}" --json configs/gpt2-xl.toml "${on_card[@]}" --steps 1) # a step takes seconds
row=("${bench[@]}" --json "${on_card[@]}" --steps 1)
tiny=(--set model.layers=1 --set model.width=64 --set model.heads=1 --set model.vocab=257 --set data.seq_len=72
  --set train.batch_size=2 --set train.micro_batch=2)
peer_sizes=() row_sizes=()
if $smoke; then
  op_cases='Cuda.*gelu*:CudaVocab.*' shards=(1)
  gradients=(--steps 2 --layers 1 --width 64 --heads 1 --seq-len 72)
  curve=(--steps 10 --layers 1 --width 64 --heads 1 --seq-len 16 --warmup-steps 2)
  chat_sizes=(--steps 2 --batch-size 1 --val-sequences 4 --full-lr --lora-lr 1e-3)
  gpt2+=("${tiny[@]}") peer_sizes=("${tiny[@]}")
  # A tiny model would stay on the card under any budget, unless told.
  xl+=("${tiny[@]}" --set memory.offload=all)
  roomy=1GiB tight=512MiB large_batch=4 host_sizes=(2 8) expert_sizes=(1 8 8) kernel_sizes=(--tiny)
  qwen_sizes=(--set model.kv_heads=1 --set model.inner=64) smoke_option=(--smoke) steps=2 rounds=1
  row_sizes=("${tiny[@]}" "${qwen_sizes[@]}")
else
  op_cases='Cuda*' shards=(1 2 3 4 5 6)
  gradients=(--steps 3 --layers 12 --width 768 --heads 12 --vocab 50257 --seq-len 1024)
  curve=(--steps 300 --layers 4 --width 256 --heads 4 --seq-len 256 --batch-size 16 --warmup-steps 30)
  chat_sizes=(--steps 4 --seq-len 1024 --val-sequences 2 --full-lr 1e-4 --lora-lr 1e-3 --offload none all)
  roomy=7GiB tight=2GiB large_batch=256 host_sizes=() expert_sizes=() kernel_sizes=()
  qwen_sizes=() smoke_option=() steps=6 rounds=3
  if $hurried; then rounds=1; fi
fi
if $simulated; then peer_sizes+=(--set train.device=cpu); fi

checks_limit=$(if $hurried; then echo 90; else echo $((deadline < 900 ? deadline / 2 : 900)); fi)

in_background() {
  OMP_WAIT_POLICY=passive "$@" &
  trap 'kill $(jobs -p); exit 130' INT TERM
  if $simulated; then wait; fi
}

# check NAME COMMAND... times nothing, so it runs beside the others. What it tunes meanwhile must not last.
check() {
  if wanted "$1"; then SNUG_CACHE=$work/cache-$1 in_background part "$1" "$checks_limit" "${@:2}"; fi
}

qwen_1_5b=(configs/qwen2.5-0.5b.toml --set train.micro_batch=8 --set model.from=Qwen/Qwen2.5-1.5B --set model.layers=28
  --set model.width=1536 --set model.heads=12 --set model.inner=8960)

# for_each_model FUNCTION calls it with NAME SECONDS and bench.py's arguments. Both sides get a micro-batch with which
# PyTorch fits in 80 GB. Compiling the three deep models whole would take most of the report's time.
for_each_model() {
  "$1" gpt2-124m 40 configs/gpt2-124m.toml --set train.micro_batch=32
  "$1" gpt2-xl 65 configs/gpt2-xl.toml --set train.micro_batch=8 --by-block
  "$1" qwen-0.5b 55 configs/qwen2.5-0.5b.toml --set train.micro_batch=16 --by-block "${qwen_sizes[@]}"
  "$1" qwen-1.5b 65 "${qwen_1_5b[@]}" --by-block "${qwen_sizes[@]}"
}

# Fills torch.compile's cache during the checks. Two blocks make all the graphs of a model that is compiled by block.
# snug only has to resolve the config, which the simulator does without the card.
# shellcheck disable=SC2317  # called through `for_each_model`
compile_ahead() {
  local depth=()
  if [[ " $* " == *" --by-block "* ]]; then depth=(--set model.layers=2); fi
  TORCHINDUCTOR_COMPILE_THREADS=4 in_background timeout --kill-after=3 "$checks_limit" "$python" scripts/peer/bench.py \
    --snug "$build/snug" --launcher "scripts/gpusim.sh --gpu h100 --dry" "${@:3}" "${on_card[@]}" "${depth[@]}" \
    "${peer_sizes[@]}" --steps 1 --rounds 1 </dev/null &>"$work/ahead-$1.log"
}

# shellcheck disable=SC2317  # likewise
versus() {
  claim "$1-vs-pytorch" "$2" || return 0
  part "$1-vs-pytorch" "$limit" "$python" scripts/peer/bench.py "${snug[@]}" "${@:3}" "${on_card[@]}" \
    "${peer_sizes[@]}" --steps $steps --rounds $rounds --time-limit $((limit - 4))
}

# The four models hold about 50 GB between them.
has_room_to_compile_ahead() {
  $simulated || (($(nvidia-smi --query-gpu=memory.free --format=csv,noheader,nounits | sort -n | sed -n 1p) > 75000))
}

best_kernels() {
  if $simulated || [[ $(nvidia-smi --query-gpu=compute_cap --format=csv,noheader) == 9.0* ]]; then
    echo sm90
  else
    echo sm80
  fi
}

has_fp8() {
  $simulated || nvidia-smi --query-gpu=compute_cap --format=csv,noheader | awk '$1 < 8.9 { exit 1 }'
}

# in_fp8 timed|extra NAME SECONDS ARGUMENT... times a job with FP8 and without.
in_fp8() {
  local timing=("$python" scripts/peer/fp8.py "${snug[@]}" --steps "$steps" --rounds "$rounds" "${@:4}" "${on_card[@]}")
  if $smoke; then timing+=("${tiny[@]}" "${qwen_sizes[@]}"); fi
  if has_fp8; then "$1" "$2" "$3" "${timing[@]}"; else skip "$2" "This card has no FP8." "${timing[*]}"; fi
}

can_fine_tune() {
  "$python" -c '
import importlib.util, os, sys
from huggingface_hub import try_to_load_from_cache
has_model = os.path.isdir(sys.argv[1]) or isinstance(try_to_load_from_cache(sys.argv[1], "config.json"), str)
sys.exit(not (has_model and importlib.util.find_spec("peft")))' "$1" 2>/dev/null
}

check facts bash -c facts
check kernel-tests "${launcher[@]}" "$build/tests/op_test" --gtest_brief=1 --gtest_filter="$op_cases"
# Each of these tests starts snug several times, and each start opens the card.
for shard in "${shards[@]}"; do
  check "training-tests-$shard" env GTEST_TOTAL_SHARDS=6 GTEST_SHARD_INDEX=$((shard - 1)) "${launcher[@]}" \
    "$build/tests/train_test" --gtest_brief=1 --gtest_filter='*Cuda*'
done
check parity-gradients "${parity[@]}" "${gradients[@]}"
check parity-curve "${parity[@]}" "${curve[@]}"
check nccl-one-rank "${ranks[@]}"
# The kernels at Llama 3 8B's real widths, with few enough layers that there is always time for them.
check nf4-compact-32k "${row[@]}" configs/llama3-8b-32k-8gb.toml --set model.layers=2 --set model.frozen_dtype=nf4 \
  --set optimizer.state=compact "${row_sizes[@]}"
if [[ -z $only ]] && has_room_to_compile_ahead; then for_each_model compile_ahead; fi
wait
# PyTorch chose these launch settings on a busy card, and must choose again.
find "$TORCHINDUCTOR_CACHE_DIR" -name '*.best_config' -newer "$work/own-text.txt" -delete 2>/dev/null || true

# Not among the checks, since on a busy card the tuner could prefer the kernels for older cards.
if wanted chat-finetune; then
  chat_model=${SNUG_CHAT_MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
  chat=("$python" scripts/peer/chat_parity.py "${snug[@]}" --device cuda --kernels "$(best_kernels)"
    --model "$chat_model" "$work/own-text.txt" "${chat_sizes[@]}")
  if can_fine_tune "$chat_model"; then
    timed chat-finetune 70 "${chat[@]}"
  else
    skip chat-finetune "It needs peft, and $chat_model as a folder or in the Hub's cache." "${chat[*]}"
  fi
fi
if claim kernels 50; then
  part kernels "$limit" "$python" scripts/peer/bench_kernels.py --program "$build/tests/kernel_times" \
    --launcher "${launcher[*]}" "${kernel_sizes[@]}" --time-limit $((limit * 2 / 3))
fi
timed expert-layer 10 "${launcher[@]}" "$build/tests/expert_layer" cuda "${expert_sizes[@]}"
# Its trials are those of GPT-2 124M, which finds their results in the cache.
timed doctor 25 "${launcher[@]}" "$build/snug" doctor
for_each_model versus
in_fp8 timed qwen-1.5b-fp8 30 "${qwen_1_5b[@]}"

# The config can name only `all` or `none`, so `all` is how both sides get the same recompute.
large=("${xl[@]}" --set train.batch_size="$large_batch" --set memory.recompute=all)
timed xl-256k-7gib 65 "${large[@]}" --set memory.budget=$roomy
micro_batch=$(sed -n 's/.*"micro_batch":\([0-9]*\).*/\1/p' "$out/xl-256k-7gib.log" 2>/dev/null) || true
if [[ -z $micro_batch ]]; then
  skip xl-256k-resident "It takes its micro-batch from xl-256k-7gib, which gave none." "${large[*]}"
else
  timed xl-256k-resident 35 "${large[@]}" --set memory.offload=none --set train.micro_batch="$micro_batch"
fi
if wanted xl-256k-7gib || wanted xl-256k-resident; then
  part xl-summary 10 "$python" scripts/peer/offload_table.py "$out"/xl-256k-{resident,7gib}.log
fi
# PyTorch keeps its 15 GiB of weights on the card during snug's turn.
versus lora-8b 90 configs/llama3-8b-lora-8gb.toml --set memory.budget=50GiB --set data.seq_len=2048 \
  --set train.batch_size=16 --set train.micro_batch=2 --by-block "${qwen_sizes[@]}"

# The rows of docs/small-machines.md, each within its config's budgets for the card and the host.
rows=(llama3-8b-qlora-8gb:40 qwen2.5-7b-compact:50 llama3-8b-compact-8gb:80 llama3-8b-32k-8gb:70
  llama3-8b-128k-24gb:260)
row_logs=()
for entry in "${rows[@]}"; do
  extra "row-${entry%:*}" "${entry#*:}" "${row[@]}" "configs/${entry%:*}.toml" "${row_sizes[@]}"
  row_logs+=("$out/row-${entry%:*}.log")
done
if wanted row-summary; then part row-summary 10 "$python" scripts/peer/offload_table.py "${row_logs[@]}"; fi

extra profile 20 "${bench[@]}" "${gpt2[@]}" --profile --steps $steps
in_fp8 extra qwen-0.5b-fp8 25 configs/qwen2.5-0.5b.toml --set train.micro_batch=16
in_fp8 extra qwen-7b-fp8 240 configs/qwen2.5-7b.toml --set train.batch_size=512 --steps 1 --rounds 1
if ((cards > 1)); then
  extra nccl-all-cards 80 "${ranks[@]}" --ranks "$cards"
  extra scaling-vs-pytorch 180 "$python" scripts/peer/scaling.py "${snug[@]}" "${gpt2[@]}" "${peer_sizes[@]}" \
    --ranks "$cards" --steps $steps --rounds $rounds --time-limit "$(if $smoke; then echo 870; else echo 170; fi)"
else
  skip nccl-all-cards "It needs several GPUs. No bytes have passed between cards." "${ranks[*]} --ranks N"
  skip scaling-vs-pytorch "It needs several GPUs." "scripts/peer/scaling.py"
fi
sanitizer=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer) || true
for tool in memcheck racecheck; do
  if [[ -n $sanitizer ]] && ! $simulated; then
    extra "sanitizer-$tool" 40 "${launcher[@]}" "$sanitizer" --tool $tool --error-exitcode 1 \
      "$build/snug" bench "${gpt2[@]}" "${tiny[@]}" --set kernels.tune=false --steps 1
  else
    skip "sanitizer-$tool" "It needs compute-sanitizer and a real card." "compute-sanitizer --tool $tool"
  fi
done
extra host-optimizer 20 "$build/tests/host_optimizer" "${host_sizes[@]}"
extra xl-resident 40 "${xl[@]}" --set memory.offload=none
extra xl-7gib 50 "${xl[@]}" --set memory.budget=$roomy --set memory.prefetch=1
extra xl-7gib-no-prefetch 50 "${xl[@]}" --set memory.budget=$roomy --set memory.prefetch=0
extra xl-2gib 50 "${xl[@]}" --set memory.budget=$tight
extra xl-budgets 5 "$python" scripts/peer/offload_table.py "$out"/xl-{resident,7gib,7gib-no-prefetch,2gib}.log

[[ -s $work/table ]] || die "no part's name matches --only $only. The table of a report lists them."
cat "$work/targets"
echo "$out/report.md"
! grep -q FAILED "$work/table"
