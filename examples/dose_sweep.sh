#!/usr/bin/env bash
# How low can the dose go? Run one scan at several count levels, as a batch.
#
#     dose_sweep.sh SCAN FOLDER 'RECONSTRUCTOR {input} {output}' SHARE...
#     dose_sweep.sh phantom/scan.l.hdr sweep 'python examples/phantom_osem.py {input} {output}' 100% 30% 10%
#
# The scan's own events give the breathing. Call it again with more shares, and only those are run.
set -euo pipefail

scan=$(realpath "$1")
folder=$2
recon=$3
shift 3

mkdir -p "$folder"
{
    echo 'study,input,keep'
    for share in "$@"; do
        echo "keep-${share/\%/pct},\"${scan//\"/\"\"}\",$share"
    done
} >"$folder/levels.csv"

mdpet batch "$folder/levels.csv" -o "$folder/results" -- --recon "$recon" --gates "${GATES:-6}"
cut -d, -f1-12 "$folder/results/summary.csv"
