#!/usr/bin/env bash
# Times the midge command beside the official one, against one server on loopback.
#
#   cargo build --release -p midge-cli && benches/cli.sh [one_shot pub_lines sub_raw bench]
#
# MIDGE, NATS and NATS_SERVER name the programs, and ROUNDS how often each load alternates between
# the two commands. Figures are medians of wall-clock time, process start included. A run counts
# only if every message arrived. Needs bash 5, curl, jq and timeout.
set -euo pipefail
shopt -s inherit_errexit

midge=${MIDGE:-$(dirname "$0")/../target/release/midge}
nats=${NATS:-nats}
rounds=${ROUNDS:-5}
loads=${*:-one_shot pub_lines sub_raw bench}
readonly starts=20 line_count=200000 messages=1000000
body=$(printf '%0128d' 0)

scratch=$(mktemp -d)
"${NATS_SERVER:-nats-server}" -a 127.0.0.1 -p -1 -m -1 --ports_file_dir "$scratch" 2>"$scratch/log" &
server=$!
trap 'kill "$server"; wait "$server" || true; rm -rf "$scratch"' EXIT

fail() {
    echo "error: $*" >&2
    tail -n 5 "$scratch/log" >&2
    exit 1
}

await() {
    for _ in {1..500}; do
        if "$@" >/dev/null 2>&1; then return; fi
        sleep 0.02
    done
    fail "gave up waiting for: $*"
}

url_of() { jq -er ".$1[0]" "$scratch"/*.ports; }
received() { curl -fsS --noproxy '*' "$monitor/varz" | jq .in_msgs; }
is_subscribed() { curl -fsS --noproxy '*' "$monitor/connz" | jq -e 'any(.connections[]; .subscriptions > 0)'; }
now() { echo "${EPOCHREALTIME/[.,]/}"; }
median() { printf '%s\n' "$@" | sort -n | sed -n "$((($# + 1) / 2))p"; }
run() { timeout 120 "$@" 2>>"$scratch/log" || fail "failed: $*"; }

await url_of nats
monitor=$(url_of monitoring)
url=$(url_of nats)
# Neither command may pick up the user's own servers or credentials.
unset "${!NATS_@}"
export NATS_URL=$url XDG_CONFIG_HOME=$scratch
awk -v n="$line_count" -v body="$body" 'BEGIN { while (n--) print body }' >"$scratch/lines"

# Each load takes the command to test, and may move `start` past its own preparation.
one_shot() {
    for _ in $(seq "$starts"); do "$1" pub load hello 2>>"$scratch/log"; done
}

pub_lines() {
    run "$1" pub load --send-on newline --force-stdin --no-templates --quiet <"$scratch/lines"
}

sub_raw() {
    run "$1" sub load --raw --count "$line_count" >"$scratch/output" &
    await is_subscribed
    start=$(now)
    run "$midge" pub load "$body" --count "$line_count"
    wait $!
    end=$(now)
    cmp -s "$scratch/lines" "$scratch/output" || fail "$1 sub printed something else"
}

# Both commands wait for their subscriber to count every message.
bench() {
    if [[ $1 == "$midge" ]]; then
        run "$1" bench pubsub load --msgs "$messages" --size 128 --no-progress >/dev/null
    else
        run "$1" bench sub load --msgs "$messages" --size 128 --no-progress >/dev/null &
        await is_subscribed
        start=$(now)
        run "$1" bench pub load --msgs "$messages" --size 128 --no-progress >/dev/null
        wait $!
    fi
}

# Prints the microseconds that load $1 takes with command $2 to publish $3 messages.
measure() {
    local before start end=
    before=$(received)
    start=$(now)
    "$1" "$2"
    end=${end:-$(now)}
    (($(received) - before >= $3)) || fail "$2 published fewer than $3 messages in $1"
    echo $((end - start))
}

compare() {
    local label=$1 load=$2 count=$3 ours=() theirs=()
    [[ " $loads " == *" $load "* ]] || return 0
    for _ in $(seq "$rounds"); do
        ours+=("$(measure "$load" "$midge" "$count")")
        theirs+=("$(measure "$load" "$nats" "$count")")
    done
    awk -v label="$label" -v n="$count" -v a="$(median "${ours[@]}")" -v b="$(median "${theirs[@]}")" '
        function figure(us) { return n < 1000 ? sprintf("%.2f ms", us / n / 1e3) : sprintf("%.0f k/s", n / us * 1e3) }
        BEGIN { printf "%-22s %12s %12s %7.1fx\n", label, figure(a), figure(b), b / a }'
}

printf '%-22s %12s %12s %8s\n' '' midge nats speed-up
compare 'one-shot pub' one_shot "$starts"
compare 'pub --lines, 128 B' pub_lines "$line_count"
compare 'sub --raw, 128 B' sub_raw "$line_count"
compare 'bench 1 to 1, 128 B' bench "$messages"
