"""What the collector does in turn: store records, ask Slurm, write comments, send mail, tidy up."""
