"""MPI jobs on polyrail and its peers. bench/run-mpi times them, and tests/mpi checks them."""
