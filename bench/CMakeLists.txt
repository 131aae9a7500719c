# The benchmark programs. bench/run and bench/wide run them.
if(NOT TARGET polyrail_cli_parts)
  return()
endif()

include_directories(.)

add_executable(bare bare/attach.cpp bare/flag.cpp bare/main.cpp bare/memcpy.cpp bare/tcp.cpp)
target_link_libraries(bare PRIVATE polyrail_cli_parts)

add_executable(cuda_copy cuda_copy.cpp)
target_link_libraries(cuda_copy PRIVATE polyrail_cli_parts)

add_subdirectory(drivers)

foreach(program footprint matching posting scale)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE polyrail_cli_parts polyrail::polyrail)
endforeach()
target_link_libraries(posting PRIVATE polyrail_cli_linked_parts polyrail::polyrail)

add_custom_target(benchmarks DEPENDS footprint matching posting scale)

if(TARGET polyrail_fi)
  add_executable(provider provider.cpp)
  target_link_libraries(provider PRIVATE polyrail::polyrail polyrail_libfabric polyrail_fmt)
  add_dependencies(provider polyrail_fi)
  add_dependencies(benchmarks provider)
endif()

find_package(benchmark QUIET)
if(benchmark_FOUND)
  add_executable(cache cache.cpp)
  target_link_libraries(cache PRIVATE polyrail_internals benchmark::benchmark)
  add_dependencies(benchmarks cache)
endif()

# For the system's Open MPI. bench/wide compiles its own copy, for Open MPI 5.
if(open_mpi_FOUND)
  polyrail_add_mpi_program(mpi_perf mpi/mpi_perf.cpp)
endif()

# On the tests' model of the devices. bench/run-rdma-cost runs it under callgrind.
find_path(POLYRAIL_VALGRIND_HEADERS valgrind/callgrind.h)
if(POLYRAIL_VALGRIND_HEADERS)
  add_executable(rdma_cost EXCLUDE_FROM_ALL rdma_cost.cpp)
  target_link_libraries(rdma_cost PRIVATE polyrail::polyrail polyrail_rdma_model)
endif()
