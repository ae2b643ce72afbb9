include(CMakePackageConfigHelpers)

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/longarm)
install(TARGETS longarm EXPORT longarm LIBRARY COMPONENT library NAMELINK_COMPONENT development)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/longarm TYPE INCLUDE COMPONENT development)
install(EXPORT longarm NAMESPACE longarm:: FILE longarm-config.cmake DESTINATION ${config_folder}
  COMPONENT development)
write_basic_package_version_file(longarm-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/longarm-config-version.cmake DESTINATION ${config_folder}
  COMPONENT development)

# Relative to the file itself, so that it holds under any prefix.
file(RELATIVE_PATH headers_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(longarm.pc.in longarm.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/longarm.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig
  COMPONENT development)

set(doc_folder ${CMAKE_INSTALL_DATAROOTDIR}/doc)
set(library_package liblongarm${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})  # After the soname.
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${doc_folder}/${library_package} RENAME copyright
  COMPONENT library)

if(LONGARM_COMMAND)
  install(TARGETS longarm_command COMPONENT command)
  install(FILES longarm.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1 COMPONENT command)
  install(FILES longarm.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME longarm
    COMPONENT command)
  install(FILES longarm.service DESTINATION lib/systemd/system COMPONENT command)
  install(FILES longarm.toml DESTINATION ${CMAKE_INSTALL_DATADIR}/longarm COMPONENT command)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ DESTINATION ${doc_folder}/longarm COMPONENT command)
  install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${doc_folder}/longarm RENAME copyright COMPONENT command)
endif()

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The Longarm project" CACHE STRING "The packages' Maintainer field")
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")

set(rdma_packages "libibverbs1, librdmacm1, ibverbs-providers")  # Loaded at run time, so shlibdeps misses them.

set(CPACK_DEBIAN_COMMAND_PACKAGE_NAME longarm)
set(CPACK_DEBIAN_COMMAND_PACKAGE_SECTION net)
set(CPACK_DEBIAN_COMMAND_PACKAGE_RECOMMENDS "${rdma_packages}, rdma-core")
set(CPACK_DEBIAN_COMMAND_DESCRIPTION "The longarm command, which serves, reads, measures and diagnoses.")

set(CPACK_DEBIAN_LIBRARY_PACKAGE_NAME ${library_package})
set(CPACK_DEBIAN_LIBRARY_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_LIBRARY_PACKAGE_RECOMMENDS "${rdma_packages}")
set(CPACK_DEBIAN_LIBRARY_DESCRIPTION "The shared library.")

set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_NAME liblongarm-dev)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_DEVELOPMENT_PACKAGE_DEPENDS "${library_package} (= ${PROJECT_VERSION})")
set(CPACK_DEBIAN_DEVELOPMENT_DESCRIPTION "The C++20 and C11 headers, with files for CMake and pkg-config.")
include(CPack)
