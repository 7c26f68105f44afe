# None but the checkpoints and the progress bar, which every run has.
{}
