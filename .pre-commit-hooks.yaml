- id: pdctl-check
  name: pdctl check
  description: Check the recipes that a commit changes.
  entry: pdctl check
  language: python
  files: (^|/)recipes/.*\.ya?ml$
  exclude: (^|/)srtslurm\.yaml$
