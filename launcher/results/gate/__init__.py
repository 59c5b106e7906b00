"""`report --baseline`: holds the results of jobs against those of earlier jobs with the same names."""
