# Installs the library and its headers, with a CMake package and a pkg-config file. Both name their
# paths relative to themselves, so an installed tree may be moved.
include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/polyrail)

install(TARGETS polyrail EXPORT polyrail
  LIBRARY NAMELINK_SKIP INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
# The build tree's libpolyrail.so is a hard link, which would be installed as a second copy.
file(CREATE_LINK libpolyrail.so.${PROJECT_VERSION} ${PROJECT_BINARY_DIR}/src/libpolyrail.so SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/src/libpolyrail.so TYPE LIB)
install(DIRECTORY include/polyrail TYPE INCLUDE)
install(FILES LICENSE NOTICE TYPE DOC)

# The library has no public dependency to look for, so the exported target is the whole package.
install(EXPORT polyrail NAMESPACE polyrail:: FILE polyrailConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(polyrailConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/polyrailConfigVersion.cmake DESTINATION ${package_dir})

cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX
           BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig OUTPUT_VARIABLE pc_to_prefix)
# A packager may give either folder as an absolute path, which then replaces the prefix.
cmake_path(APPEND pc_libdir "\${prefix}" ${CMAKE_INSTALL_LIBDIR})
cmake_path(APPEND pc_includedir "\${prefix}" ${CMAKE_INSTALL_INCLUDEDIR})
configure_file(cmake/polyrail.pc.in polyrail.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/polyrail.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
