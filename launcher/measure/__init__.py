"""What is measured, as the load client, the searches, the report and the gate all read it.

This package travels to compute nodes: standard library only, Python 3.9.
"""
