"""MPI jobs on polyrail and its peers. bench/wide times them, and tests/mpi checks them."""
