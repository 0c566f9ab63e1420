#!/usr/bin/env bash
# Count the prompts and delayeds in 32-bit PETLINK files with STIR and with mdpet, and fail if they differ.
#
#     count_events.sh gates/gate-*.l.hdr low.l.hdr
#
# Needs mdpet, and STIR 6 on the PATH with STIR_CONFIG_DIR set. STIR lists every event, so keep the files small.
set -euo pipefail

status=0
for header in "$@"; do
    stir=$(list_lm_events --time 0 --coincidence 1 "$header" </dev/null 2>/dev/null |
        awk '$1 == "Coincidence" { n[$2]++ } END { print n["p"] + 0, n["d"] + 0 }')
    ours=$(mdpet info --json "$header" | grep -E '"(prompts|delayeds)"' | tr -dc '0-9\n' | xargs)
    echo "$header: STIR $stir, mdpet $ours"
    [[ $stir == "$ours" ]] || status=1
done
exit $status
