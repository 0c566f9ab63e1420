#!/usr/bin/env bash
# What mdpet run does, one command at a time, for sites that reconstruct on another machine or by hand.
#
#     step_by_step.sh SCAN TRACE FOLDER RECONSTRUCTOR...
#     step_by_step.sh phantom/scan.l.hdr phantom/trace.daf steps python examples/phantom_osem.py
#
# RECONSTRUCTOR is called with a gate's PETLINK header and the name for its image.
set -euo pipefail

scan=$1
trace=$2
folder=$3
shift 3

mdpet gate "$scan" --trace "$trace" --gates "${GATES:-6}" --keep 50% -o "$folder/gates"

mkdir "$folder/images"
for gate in "$folder"/gates/gate-*.l.hdr; do
    "$@" "$gate" "$folder/images/$(basename "$gate" .l.hdr)"
done

# Each image is low by its gate's share of the time, which gates.json gives.
mdpet import "$folder/images" --gates-json "$folder/gates/gates.json" -o "$folder/study.h5"
mdpet correct "$folder/study.h5" --format both -o "$folder/result"
