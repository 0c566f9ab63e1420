#!/usr/bin/env bash
# Reconstruct list-mode from `mdpet simulate`, or a gate or thinned copy of it, with STIR's OSEM.
#
#     reconstruct_phantom.sh SCAN.l.hdr IMAGE.hv
#
# Needs STIR 6 on the PATH, with STIR_CONFIG_DIR set. The phantom has no attenuation, scatter or detector gaps, so
# nothing is corrected here: a real scan needs all of that. The image is in proportion to the counts, not in Bq/ml.
# Its slices are 9% high and low in turn, as span 11 sums six and five ring pairs and nothing evens that out.
set -euo pipefail

scan=$(realpath "$1")
image=$(realpath -m "${2%.hv}")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# One segment of span 11 holds all the phantom's events, and 172 radial bins span its body. Views are merged by four.
touch template.s
cat >template.hs <<END
!INTERFILE :=
!imaging modality := PT
name of data file := template.s
originating system := Siemens mMR
!version of keys := STIR3.0
patient orientation := head_in
patient rotation := supine
!type of data := PET
imagedata byte order := LITTLEENDIAN
!PET data type := Emission
applied corrections := {None}
!number format := float
!number of bytes per pixel := 4
number of dimensions := 4
matrix axis label [4] := segment
!matrix size [4] := 1
matrix axis label [3] := view
!matrix size [3] := 63
matrix axis label [2] := axial coordinate
!matrix size [2] := {127}
matrix axis label [1] := tangential coordinate
!matrix size [1] := 172
minimum ring difference per segment := {-5}
maximum ring difference per segment := {5}
number of time frames := 1
!END OF INTERFILE :=
END

cat >histogram.par <<END
lm_to_projdata Parameters :=
  input file := $scan
  output filename prefix := prompts
  template_projdata := template.hs
  store prompts := 1
  store delayeds := 0
End :=
END

cat >osem.par <<END
OSMAPOSLParameters :=
objective function type := PoissonLogLikelihoodWithLinearModelForMeanAndProjData
PoissonLogLikelihoodWithLinearModelForMeanAndProjData Parameters :=
  input file := prompts_f1g1d0b0.hs
  projector pair type := Matrix
    Projector Pair Using Matrix Parameters :=
      Matrix type := Ray Tracing
      Ray tracing matrix parameters :=
      End Ray tracing matrix parameters :=
    End Projector Pair Using Matrix Parameters :=
  xy output image size (in pixels) := 87
  zoom := 0.5
End PoissonLogLikelihoodWithLinearModelForMeanAndProjData Parameters :=
output filename prefix := osem
number of subsets := 7
number of subiterations := 21
save estimates at subiteration intervals := 21
END :=
END

lm_to_projdata histogram.par </dev/null
OSMAPOSL osem.par </dev/null
stir_math "$image.hv" osem_21.hv </dev/null
