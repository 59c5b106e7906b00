"""What runs inside the job: survey the nodes, fill the Plan's holes, start its processes and watch them.

Nothing is installed on a compute node, so this package uses the standard library of Python 3.9 alone.
"""
