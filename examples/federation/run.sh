#!/usr/bin/env bash
# A whole federation on this machine: one server and three sites, each its own process.
# Usage: examples/federation/run.sh DIR    (PORT picks the port; by default a free one)
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
command -v fedga >/dev/null || PATH="$here/../../.venv/bin:$PATH"
python=$(dirname "$(command -v fedga)")/python
[ -x "$python" ] || python=python3
mkdir -p "${1:?usage: run.sh DIR}" && cd "$1"
sites=(north south west)
port=${PORT:-$("$python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')}
export FEDGA_PASSPHRASE=${FEDGA_PASSPHRASE:-$("$python" -c 'import secrets; print(secrets.token_hex())')}

"$python" "$here/../make_tables.py" "${sites[@]}"

# One site drafts the config from its own file; the coordinator adds the address.
fedga init --data north.csv --target diagnosis --out federation.toml
cat >>federation.toml <<TOML

[network]
address = "127.0.0.1:$port"
certificate = "keys/server/tls.crt"
TOML

# Each party makes an identity, and sends its public half for the roster.
for party in server "${sites[@]}"; do
  fedga keys new "$party" --keys "keys/$party"
  fedga keys export "$party" --keys "keys/$party" >"$party.pub"
done
fedga keys add federation.toml server.pub --server
fedga keys add federation.toml "${sites[@]/%/.pub}"
fedga keys certificate 127.0.0.1 --keys keys/server

trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
joins=()
for site in "${sites[@]}"; do
  fedga join federation.toml --data "$site.csv" --keys "keys/$site" --out "$site" --wait 60 >"$site.log" 2>&1 &
  joins+=($!)
done
fedga serve federation.toml --keys keys/server --out server
for join in "${joins[@]}"; do wait "$join"; done
tail -n 5 north.log
