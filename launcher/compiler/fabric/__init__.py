"""How the job's processes reach one another over RDMA and NVLink, and what that needs of each node."""
