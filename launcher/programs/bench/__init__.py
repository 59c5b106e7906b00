"""Programs that send a benchmark or an evaluation, and record what they measure."""
