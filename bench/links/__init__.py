"""Two test hosts with several links: their benchmark, and the failover demo."""
