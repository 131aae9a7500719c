# The system's Open MPI, for the tests and benchmarks. It is not instrumented, so a build with a
# sanitizer does without.
find_package(PkgConfig QUIET)
if(PkgConfig_FOUND AND NOT POLYRAIL_SANITIZE)
  pkg_check_modules(open_mpi QUIET IMPORTED_TARGET ompi-c)
endif()

# polyrail_add_mpi_program(name source...), if open_mpi_FOUND.
function(polyrail_add_mpi_program name)
  add_executable(${name} ${ARGN})
  target_compile_definitions(${name} PRIVATE OMPI_SKIP_MPICXX)
  target_link_libraries(${name} PRIVATE PkgConfig::open_mpi Threads::Threads)
endfunction()
