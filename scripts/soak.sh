#!/usr/bin/env bash
# Trains a tiny model for many steps, and fails if the process grows. docs/dev/faults.md has results.
set -euo pipefail

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
snug=${SNUG:-${SNUG_BUILD_DIR:-$root/build}/snug}
steps=20000
launcher=()
settings=(--set train.device=cpu --set train.threads=2)
allowed_kib=512 # for the allocator's heaps to settle

usage() {
  cat <<'END'
usage: scripts/soak.sh [--steps N] [--simulator [--dry]] [--set KEY=VALUE]...
  --steps N    how many (default 20000); it saves and validates 200 times
  --simulator  on a simulated card, whose events, streams, graphs and allocations are counted too
  --dry        without the card's arithmetic
  --set        goes to `snug train`
The program is $SNUG, or else build/snug.
END
}

refuse() {
  echo "soak: $1" >&2
  exit 2
}

folder=$(mktemp -d)
process=
trap '[[ -z $process ]] || kill -KILL "$process" 2>/dev/null || true; rm -rf "$folder"' EXIT

given=()
while (($# > 0)); do
  case $1 in
    --steps | --set)
      (($# > 1)) || refuse "$1 needs a value"
      if [[ $1 == --set ]]; then given+=(--set "$2"); else steps=$2; fi
      shift
      ;;
    --simulator)
      launcher=("$root/scripts/gpusim.sh" --calls "$folder/calls")
      settings=(--set train.device=cuda --set kernels.tune=false)
      ;;
    --dry)
      ((${#launcher[@]} > 0)) || refuse "--dry goes after --simulator"
      launcher+=(--dry)
      ;;
    -h | --help) usage && exit ;;
    *) refuse "unknown option $1; see --help" ;;
  esac
  shift
done
if ! [[ $steps =~ ^[1-9][0-9]*$ ]] || ((steps < 200)); then refuse "--steps takes a number from 200"; fi
[[ -x $snug ]] || refuse "$snug is not built; run scripts/build.sh"

# One line: the step, resident KiB, open files, threads, and the card's live events, streams, graphs and other objects.
sample() {
  local step files=("/proc/$process/fd"/*)
  step=$(tail -n 1 "$folder/run/metrics.jsonl" | tr -c '0-9\n' ' ')
  awk -v step="$step" -v files=${#files[@]} '
    $1 == "VmRSS:" { resident = $2 }
    $1 == "Threads:" { threads = $2 }
    $1 ~ /^cu/ {
      change = $1 ~ /Create|Malloc|EndCapture|Instantiate/ ? $2 : $1 ~ /Destroy|Free/ ? -$2 : 0
      live[$1 ~ /Event/ ? 1 : $1 ~ /Graph|Capture/ ? 3 : $1 ~ /Stream/ ? 2 : 4] += change
    }
    END { if (resident) print step + 0, resident, files, threads, live[1] + 0, live[2] + 0, live[3] + 0, live[4] + 0 }
  ' "/proc/$process/status" "$folder/calls"
}

touch "$folder/calls"
SNUG_CACHE=$folder/cache "${launcher[@]}" "$snug" train "$root/tests/faults/tiny.toml" "${settings[@]}" \
  --set "output.dir=$folder/run" --set "train.steps=$steps" --set optimizer.lr=1e-3 \
  --set "output.save_every=$((steps / 200))" --set "train.eval_every=$((steps / 200))" "${given[@]}" \
  >/dev/null 2>"$folder/log" &
process=$!
while kill -0 "$process" 2>/dev/null; do
  sample 2>/dev/null || true # before the first step, and as it ends, there is nothing to read
  sleep 0.1
done >"$folder/samples"
status=0
wait "$process" || status=$?
process=
if ((status != 0)); then
  tail -n 5 "$folder/log" >&2
  echo "soak: snug ended with status $status" >&2
  exit 1
fi

# A save holds files and memory for a moment, so each quarter of the run is judged by its least. The first is warm-up.
awk -v steps="$steps" -v columns=$((${#launcher[@]} > 0 ? 8 : 4)) -v allowed_kib=$allowed_kib '
  $1 > 0 && $1 < steps {
    part = int(4 * $1 / steps)
    for (i = 2; i <= columns; i++) if (!samples[part] || $i < least[part, i]) least[part, i] = $i
    samples[part]++
  }
  END {
    split("steps,resident KiB,open files,threads,events,streams,graphs,other objects", names, ",")
    printf "%13s", names[1]
    for (i = 2; i <= columns; i++) printf "  %s", names[i]
    print "  samples"
    for (part = 0; part < 4; part++) {
      printf "%13s", int(part * steps / 4) + 1 "-" int((part + 1) * steps / 4)
      for (i = 2; i <= columns; i++) printf "  %" length(names[i]) "d", least[part, i]
      printf "  %7d\n", samples[part]
      if (part > 0 && samples[part] < 3) verdict = "soak: too few samples; give more --steps\n"
    }
    for (i = 2; i <= columns && verdict !~ /few/; i++) {
      growth = least[3, i] - least[1, i]
      if (growth > (i == 2 ? allowed_kib : 0)) verdict = verdict "soak: " names[i] " grew by " growth "\n"
    }
    printf "%s", verdict ? verdict : "soak: flat after the warm-up\n"
    exit verdict != ""
  }
' "$folder/samples"
