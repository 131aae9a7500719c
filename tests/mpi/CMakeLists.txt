# Programs on the UCP library and on the provider, under the system's Open MPI.
# scripts/test-mpi has the other MPIs.
if(POLYRAIL_SANITIZE OR NOT TARGET polyrail_fi OR NOT TARGET polyrail_cli)
  return()
endif()
find_package(Python3 3.11 COMPONENTS Interpreter)
find_program(POLYRAIL_MPIRUN NAMES mpirun.openmpi mpirun)
if(NOT open_mpi_FOUND OR NOT POLYRAIL_MPIRUN OR NOT Python3_FOUND OR NOT TARGET polyrail_ucp)
  # So that their absence shows, and fails CI.
  add_test(NAME Mpi.needs_open_mpi_ucx_and_python COMMAND false)
  set_tests_properties(Mpi.needs_open_mpi_ucx_and_python PROPERTIES SKIP_RETURN_CODE 1)
  return()
endif()

polyrail_add_mpi_program(mpi_check
  collectives.cpp habits.cpp main.cpp matching.cpp messages.cpp threads.cpp windows.cpp
  ../support/pattern.cpp)
target_include_directories(mpi_check PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(mpi_check PRIVATE ${test_optimisation})
# scripts/test-mpi builds this for Open MPI 5. The target gives the linter its options.
polyrail_add_mpi_program(mpi_sessions EXCLUDE_FROM_ALL open_mpi_5/sessions.cpp)

# Each is a door, a test of mpi_test.py, a route, and a number of ranks.
set(on_ucp
  exports.hosts.2 bad_setting.shm.2 unused.shm.2 finalize.shm.2 killed_rank.shm.4 outage.hosts.2
  check.shm.2 check.shm.4 check.tcp.2 check.hosts.4 check_with_cuts.hosts.2
  hpcc.shm.4 hpcc_with_cuts.hosts.2 lammps.shm.4)
set(on_libfabric
  fi_info.shm.2 fi_pingpong.shm.2 fi_pingpong.tcp.2 no_provider.shm.2 unused.shm.2
  check.shm.2 check.hosts.4 hpcc.shm.2 hpcc.tcp.4 lammps.tcp.4)
set(on_mtl check.shm.4 check.tcp.2 hpcc.shm.4 hpcc_with_cuts.hosts.2 lammps.shm.4)
set(cases "")
foreach(door ucp libfabric mtl)
  list(TRANSFORM on_${door} PREPEND ${door}.)
  list(APPEND cases ${on_${door}})
endforeach()
# Ranks spin, so each job is heavy. COST starts these long tests before the short ones.
foreach(case ${cases})
  string(REPLACE . ";" words ${case})
  add_test(NAME Mpi.${case}
    COMMAND ${own_network} ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/mpi_test.py
            --build ${PROJECT_BINARY_DIR} --launcher ${POLYRAIL_MPIRUN}
            --check $<TARGET_FILE:mpi_check> ${words})
  set_tests_properties(Mpi.${case} PROPERTIES
    ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/bench SKIP_RETURN_CODE 77 TIMEOUT 300
    ${share_HEAVY} COST 10)
  if(case MATCHES with_cuts)
    set_tests_properties(Mpi.${case} PROPERTIES ${share_ALONE})
  endif()
endforeach()
