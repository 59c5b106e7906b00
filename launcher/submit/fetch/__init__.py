"""`pdctl fetch`: imports images and downloads models before a job holds any GPU.

The login node works out what is missing, a small job fetches it and reports back, and the login node then writes a
record of it (see `launcher.recipe.fetched`). A fetch that is killed therefore leaves no record.
"""
