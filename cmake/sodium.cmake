# polyrail_sodium: libsodium, linked statically, so that nothing needs libsodium.so where it is
# copied to. Its symbols stay hidden, and so cannot clash with an application's own libsodium.
find_path(POLYRAIL_SODIUM_HEADERS sodium.h)
find_library(POLYRAIL_SODIUM_ARCHIVE libsodium.a)
if(NOT POLYRAIL_SODIUM_HEADERS OR NOT POLYRAIL_SODIUM_ARCHIVE)
  message(FATAL_ERROR "polyrail needs libsodium's headers and static library: libsodium-dev on "
                      "Debian and Ubuntu, libsodium-static on Fedora and RHEL")
endif()

add_library(polyrail_sodium INTERFACE)
target_include_directories(polyrail_sodium SYSTEM INTERFACE ${POLYRAIL_SODIUM_HEADERS})
target_link_libraries(polyrail_sodium INTERFACE ${POLYRAIL_SODIUM_ARCHIVE})
target_link_options(polyrail_sodium INTERFACE LINKER:--exclude-libs,libsodium.a)
