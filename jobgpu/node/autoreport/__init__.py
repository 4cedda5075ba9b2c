"""The report that a job's output file gets when the job ends."""
