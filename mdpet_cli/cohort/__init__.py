"""Run one command over many studies, on this machine or on Slurm."""
