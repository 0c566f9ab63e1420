#!/usr/bin/env bash
# Simulate a scan whose trace has a wrong clock, then gate it and thin it.
#
#     gate_and_thin.sh FOLDER
set -euo pipefail
mkdir -p "$1"
cd "$1"

mdpet simulate -o phantom --duration 60 --rate 50000 --clock-error 7.3
mdpet info phantom/scan.l.hdr

# The trace is lined up with the breathing in the events, whatever its clock says.
mdpet gate phantom/scan.l.hdr --trace phantom/trace.daf -o gates

# Without a trace, and at a tenth of the counts.
mdpet gate phantom/scan.l.hdr --by amplitude --keep 10% -o low-gates

# Three independent low-count scans at each of two levels.
mdpet thin phantom/scan.l.hdr --keep 1.5% --keep 10% --realisations 3 -o low
