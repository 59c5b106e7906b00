"""The link test, which moves bytes between a job's nodes before any worker starts, and the watch on their ports.

An agent stands in for each worker or store, in its container and with its variables, and runs Mooncake's transfer
engine there. One leader tells the agents what to send, and judges what arrived.
"""
