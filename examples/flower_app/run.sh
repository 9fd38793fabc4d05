#!/usr/bin/env bash
# The app under Flower's own SuperLink and three SuperNodes, all on this machine's loopback.
# Usage: examples/flower_app/run.sh DIR
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
command -v flwr >/dev/null || PATH="$here/../../.venv/bin:$PATH"
python=$(dirname "$(command -v flwr)")/python
[ -x "$python" ] || python=python3
mkdir -p "${1:?usage: run.sh DIR}" && cd "$1"
free_port() { "$python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'; }
export FLWR_HOME=$PWD/flwr FLWR_TELEMETRY_ENABLED=0 FLWR_DISABLE_UPDATE_CHECK=1
passphrase=$("$python" -c 'import secrets; print(secrets.token_hex())')

# One site makes the key, and hands it to the others. The server gets only the public half.
FEDGA_PASSPHRASE=$passphrase "$python" -c '
import fedga_secure as fedga
key = fedga.generate_key()
key.save("sites.key")
key.server_key().save("server.key")'

port=$(free_port)
mkdir -p flwr
printf '[superlink.here]\naddress = "127.0.0.1:%s"\ninsecure = true\n' "$port" >flwr/config.toml

trap 'kill $(jobs -p) 2>/dev/null || true' EXIT
flower-superlink --insecure --host 127.0.0.1 --port "$port" \
  --disable-runtime-dependency-installation >superlink.log 2>&1 &
for site in 1 2 3; do
  FEDGA_PASSPHRASE=$passphrase flower-supernode --insecure --superlink "127.0.0.1:$port" \
    --port "$(free_port)" --node-config "site=$site key='$PWD/sites.key'" >"site$site.log" 2>&1 &
done
until (: </dev/tcp/127.0.0.1/"$port") 2>/dev/null; do kill -0 %1 && sleep 1; done
flwr run "$here" here --stream --run-config "server-key='$PWD/server.key'"
