# The provider, through libfabric's C API and as a file.
if(NOT TARGET polyrail_fi)
  return()
endif()

# Loading Debian's libfabric takes a third of a second, which is more than most cases do.
polyrail_add_test(libfabric_tests WHOLE
  SOURCES rig.cpp address_test.cpp atomic_test.cpp completion_test.cpp counter_test.cpp
          endpoint_test.cpp event_queue_test.cpp failure_test.cpp info_test.cpp memory_test.cpp
          message_test.cpp multi_receive_test.cpp rma_test.cpp tagged_test.cpp thread_test.cpp
          waiting_test.cpp datagram_test.cpp
  LIBRARIES polyrail_test_support polyrail_libfabric
  # Or a library that libfabric needs takes over the signals for crashes, and writes files.
  PROPERTIES ENVIRONMENT IPATH_NO_BACKTRACE=1)
add_dependencies(libfabric_tests polyrail_fi)
target_include_directories(libfabric_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)  # for base/hash.h

# FI_HMEM, with the model of the CUDA driver where the loader finds it.
polyrail_add_test(libfabric_gpu_tests WHOLE
  SOURCES rig.cpp gpu_test.cpp ../system/gpu/gpu.cpp
  LIBRARIES polyrail_test_cuda polyrail_libfabric
  PROPERTIES ENVIRONMENT IPATH_NO_BACKTRACE=1
             ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=set:${cuda_model_directory})
add_dependencies(libfabric_gpu_tests polyrail_fi)

# Regions that KNEM pins. Its model replaces functions of the C library, for the provider too.
polyrail_add_test(libfabric_knem_tests WHOLE
  SOURCES rig.cpp remapping_test.cpp
  LIBRARIES polyrail_test_support polyrail_knem_model polyrail_libfabric
  PROPERTIES ENVIRONMENT IPATH_NO_BACKTRACE=1)
set_target_properties(libfabric_knem_tests PROPERTIES ENABLE_EXPORTS ON)
add_dependencies(libfabric_knem_tests polyrail_fi)

# Closing. The provider calls this program in place of the kernel's attach and the preloaded library.
polyrail_add_test(libfabric_closing_tests WHOLE
  SOURCES rig.cpp closing_test.cpp ../system/attach/kernel_model.cpp
  LIBRARIES polyrail_test_support polyrail_libfabric ${CMAKE_DL_LIBS}
  PROPERTIES ENVIRONMENT IPATH_NO_BACKTRACE=1)
set_target_properties(libfabric_closing_tests PROPERTIES ENABLE_EXPORTS ON
  CXX_VISIBILITY_PRESET default)
add_dependencies(libfabric_closing_tests polyrail_fi)
set_source_files_properties(rig.cpp PROPERTIES COMPILE_DEFINITIONS
  "PROVIDER_FOLDER=\"$<TARGET_FILE_DIR:polyrail_fi>\"")

# An instrumented provider needs its sanitizer's runtime, which Debian's programs do not have.
if(NOT POLYRAIL_SANITIZE)
  foreach(name exports_only_its_entry_point needs_only_libfabric_and_the_language_runtime
               is_listed_by_fi_info)
    add_test(NAME LoneProvider.${name}
      COMMAND ${own_network} ${CMAKE_CURRENT_SOURCE_DIR}/check ${name} $<TARGET_FILE:polyrail_fi>)
    set_tests_properties(LoneProvider.${name} PROPERTIES TIMEOUT 120 ${share_ordinary})
  endforeach()
endif()
