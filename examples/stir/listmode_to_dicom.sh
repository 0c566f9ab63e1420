#!/usr/bin/env bash
# Simulate a scan, keep a quarter of its counts, reconstruct each gate with STIR, and write the corrected image as DICOM.
#
#     listmode_to_dicom.sh FOLDER [OPTION...]
#
# Needs STIR 6 on the PATH, with STIR_CONFIG_DIR set. The options go to mdpet run. A second call repeats only what changed.
set -euo pipefail

here=$(realpath "$(dirname "$0")")
folder=$1
shift

[[ -e $folder/phantom ]] || mdpet simulate -o "$folder/phantom"
PATH=$here:$PATH mdpet run "$folder/phantom/scan.l.hdr" --trace "$folder/phantom/trace.daf" --keep 25% \
    --recon 'reconstruct_phantom.sh {input} {output}' --format both -o "$folder/result" "$@"
