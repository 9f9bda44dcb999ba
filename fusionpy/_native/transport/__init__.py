"""The protocol threads, TCP and RPC-over-RDMA."""
