#!/bin/bash
# Trains tiny networks through Slurm: a sweep, a job of two tasks, and the same job pre-empted and requeued.
#
#   scripts/local_slurm.sh scripts/check_slurm.sh [FOLDER]
#
# It takes five minutes, most of which Slurm makes the requeued job wait. Without Slurm's accounting, submitit
# warns that `sacct` fails, and waits for the jobs' results instead.
set -euo pipefail
out=${1:-$(mktemp -d)}
echo "Runs and logs are under $out"
train() {
  python -m cmbnet train -m hydra/launcher=slurm_cpu trainer=cpu nside=16 skies.train=4 skies.val=2 skies.test=2 \
    model=unet5 'model.network.channels=[4,8]' 'model.network.encoder_kernels=[4,4]' \
    'model.network.decoder_kernels=[4,2]' model.batch=2 'baselines=[]' paired_skies=0 report=false \
    "data_dir=$out/data" "$@"
}
two_tasks=(trainer.devices=2 hydra.launcher.cpus_per_task=1 model.steps=300)

echo "== A sweep"
train experiment=two_band,four_band model.steps=10 "out=$out/sweep"
[ "$(find "$out/sweep" -name metrics.json | wc -l)" = 2 ]

echo "== Two tasks"
train "${two_tasks[@]}" "out=$out/whole"

echo "== Pre-empted and requeued"
train "${two_tasks[@]}" "out=$out/preempted" &
until compgen -G "$out/preempted/*/checkpoints/last.ckpt" >/dev/null; do kill -0 $! && sleep 0.2; done
srun --partition=urgent --exclusive true
wait $!
grep -r --no-filename --only-matching -e 'Stopped by SIGTERM' "$out/preempted/.submitit"
grep -r --no-filename --only-matching -e 'Carrying on from step [0-9]*' "$out/preempted/.submitit"
python - "$out"/{whole,preempted}/*/checkpoints/last.ckpt <<'EOF'
import sys
import torch
whole, preempted = (torch.load(path) for path in sys.argv[1:])
assert whole["cmbnet"]["trained_on"].startswith("2 × ")
torch.testing.assert_close(whole["state_dict"], preempted["state_dict"], rtol=0, atol=0)
EOF
echo "All three passed, and the requeued job ended with the same weights as the other"
