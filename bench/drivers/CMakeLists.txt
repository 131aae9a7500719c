# The same loops on polyrail's public API, on libfabric and on UCX. bench/wide builds and runs them.
set(POLYRAIL_DRIVEN_LIBRARY polyrail::polyrail CACHE STRING "What polyrail_driver links")
add_executable(polyrail_driver EXCLUDE_FROM_ALL polyrail.cpp)
target_link_libraries(polyrail_driver PRIVATE polyrail_cli_parts ${POLYRAIL_DRIVEN_LIBRARY})

if(TARGET polyrail_libfabric)
  add_executable(fabric_driver EXCLUDE_FROM_ALL fabric.cpp)
  target_link_libraries(fabric_driver PRIVATE polyrail_cli_parts polyrail_libfabric)
endif()

find_path(POLYRAIL_UCX_HEADERS ucp/api/ucp.h HINTS ${POLYRAIL_UCX_PREFIX}/include)
find_library(POLYRAIL_UCP ucp HINTS ${POLYRAIL_UCX_PREFIX}/lib)
find_library(POLYRAIL_UCS ucs HINTS ${POLYRAIL_UCX_PREFIX}/lib)
if(POLYRAIL_UCX_HEADERS AND POLYRAIL_UCP AND POLYRAIL_UCS)
  add_executable(ucx_driver EXCLUDE_FROM_ALL ucx.cpp)
  target_include_directories(ucx_driver SYSTEM PRIVATE ${POLYRAIL_UCX_HEADERS})
  target_link_libraries(ucx_driver PRIVATE polyrail_cli_parts ${POLYRAIL_UCP} ${POLYRAIL_UCS})
endif()
