#!/usr/bin/env bash
# Usage: install_test.sh CMAKE BUILD_FOLDER
# Installs snug, moves the tree, and uses it from another folder.
set -euo pipefail

work=$(realpath "$(mktemp -d)")
trap 'rm -rf -- "$work"' EXIT
DESTDIR=$work/stage "$1" --install "$2" --prefix /somewhere >/dev/null
prefix="$work/a prefix"
mv "$work/stage/somewhere" "$prefix"
configs=$prefix/share/snug/configs
export PATH=$prefix/bin:$work/mocks:$PATH SNUG_CACHE=$work/cache
mkdir "$work"/{elsewhere,mocks}
cd "$work/elsewhere"

failed=0
# expect WHAT SEEN PATTERN
expect() {
  # shellcheck disable=SC2053  # it is a pattern
  [[ $2 != $3 ]] || return 0
  printf '%s: expected "%s" and saw:\n%s\n' "$1" "$3" "$2"
  failed=1
}

expect version "$(snug --version)" $'snug 0.1.0 (commit *)\nC[UP][DU]*\nbuilt with *fmt [0-9]*\nruns with *oneDNN [0-9]*'
expect licence "$(cat "$prefix/share/doc/snug/LICENSE")" 'MIT License*'
if [[ $(snug --version) == *CUDA* ]]; then
  expect runtime "$(LD_LIBRARY_PATH='' ldd "$prefix/bin/snug" | grep libcudart)" "*=> $prefix/*"
  mkdir cuda && touch cuda/libnccl.so.2
  expect snug-with-cuda "$(LD_LIBRARY_PATH=$PWD/cuda snug-with-cuda --list)" "*libnccl.so.2: $PWD/cuda"
fi

snug train "$configs/quickstart.toml" --set train.device=cpu --set train.steps=2 --set optimizer.warmup_steps=1
expect training "$(ls runs/quickstart/final)" '*model.safetensors*'
expect "paths into a checkout" "$(grep -nE 'build/|scripts/|\.\./(src|data)' "$configs"/*)" ''

cat >"$work/mocks/srun" <<'END'
#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
echo "$@"
cat "$3"
END
chmod +x "$work/mocks/srun"
cp "$configs/fineweb-10b.sbatch" spooled
expect sbatch "$(bash spooled)" 'snug train *\[model\]*'

# offers LINE WORD...: what bash offers at the end of a line, which it cut into these words.
offers() {
  # The launcher's variable would make MPI refuse to start.
  OMPI_COMM_WORLD_SIZE=2 bash -c '
    source "$0"
    compopt() { printf "(%s) " "$2"; }
    COMP_LINE=$1 COMP_POINT=${#1} COMP_WORDS=("${@:2}") COMP_CWORD=$(($# - 2))
    typed=${COMP_WORDS[COMP_CWORD]}
    _snug snug "${typed#=}"
    echo -n "${COMPREPLY[*]}"' "$prefix/share/bash-completion/completions/snug" "$@"
}
expect commands "$(offers 'snug t' snug t)" 'train tokenize'
expect flags "$(offers 'snug plan a.toml --ra' snug plan a.toml --ra)" '--ranks --ranks-per-node'
expect config "$(offers 'snug train ' snug train '')" '(default) '
expect "after the config" "$(offers 'snug eval a.toml ' snug eval a.toml '')" '--help --set --unset --json'
expect "after a prompt" "$(offers 'snug sample --prompt "a b" ' snug sample --prompt '"a b"' '')" '(default) '
expect number "$(offers 'snug bench --steps ' snug bench --steps '')" ''
expect shells "$(offers 'snug completion ' snug completion '')" 'bash zsh fish'
expect key "$(offers 'snug train --set data.seq' snug train --set data.seq)" '(nospace) data.seq_len='
expect choices "$(offers 'snug train --set train.device=c' snug train --set train.device = c)" 'cuda cpu'
expect truth "$(offers 'snug train --set=data.shuffle=' snug train --set = data.shuffle =)" 'true false'
expect "no examples" "$(offers 'snug plan --set memory.budget=' snug plan --set memory.budget =)" 'auto'
expect data "$(offers 'snug train --set data.train=b' snug train --set data.train = b)" '(default) '
for script in bash:bash-completion/completions/snug zsh:zsh/site-functions/_snug fish:fish/vendor_completions.d/snug.fish; do
  snug completion "${script%:*}" | cmp - "$prefix/share/${script#*:}"
done
exit "$failed"
