#!/usr/bin/env bash
# Reconstruct a gate of CASToR list-mode. NOT RUN: it has never met CASToR, so check it on a phantom first.
#
#     mdpet run scan.Cdh --trace breathing.csv -o result \
#         --recon 'examples/castor/reconstruct.sh {input} {output} -dim 128,128,96 -vox 4,4,3 -sens sensitivity.hdr'
#
# What follows {output} goes to castor-recon. Each gate claims the whole scan's duration, so one sensitivity image serves
# them all: compute it once and give it with -sens.
set -euo pipefail

gate=$1
image=$2
shift 2

castor-recon -df "$gate" -fout "$image" -opti MLEM -it 3:16 -oit -1 -th 0 "$@" </dev/null

# mdpet wants one image, and CASToR leaves the last iteration as NAME_it3.hdr, perhaps with a sensitivity image.
rm -f "$image"_sens*
