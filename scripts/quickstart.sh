#!/usr/bin/env bash
# Usage: scripts/quickstart.sh [TEXT]
#
# Installs what is missing, builds snug, trains a small Llama on TEXT, a file or a folder, and prints a sample from it.
# By default it trains on this repository's manual. Each run gets a new folder under runs/.

# shellcheck source=scripts/common.sh
source "$(dirname -- "$0")/common.sh"

stop_at_option "${1:-}"
(($# <= 1)) || usage 2
settings=()
if (($# == 1)); then
  [[ -e $1 ]] || die "there is no file or folder $1"
  settings=(--set "data.train=$(realpath -- "$1")")
fi

"$root/scripts/build.sh" snug

output=$root/runs/quickstart
for ((number = 2; ; number++)); do
  [[ -e $output ]] || break
  output=$root/runs/quickstart-$number
done
"$build/snug" train "$root/configs/quickstart.toml" --set "output.dir=$output" "${settings[@]}"
exec "$build/snug" sample "$output/final" --prompt "The " --tokens 120 --temperature 0.5
