# The extension. In an ordinary build, PYTHONPATH=BUILD/python then finds the package.
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# The project's warnings are not for nanobind's own sources.
get_directory_property(warnings COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(longarm_python STABLE_ABI NB_SUPPRESS_WARNINGS PROTECT_STACK NB_DOMAIN longarm ${sources})
get_target_property(nanobind_library longarm_python LINK_LIBRARIES)
set_target_properties(${nanobind_library} PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(longarm_python PRIVATE ${warnings})
target_link_libraries(longarm_python PRIVATE longarm_internal)
target_link_options(longarm_python PRIVATE LINKER:--as-needed LINKER:--exclude-libs,ALL)
set_target_properties(longarm_python PROPERTIES OUTPUT_NAME _native
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/longarm)

if(SKBUILD)
  install(TARGETS longarm_python LIBRARY DESTINATION longarm)
  install(TARGETS longarm_command RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR})
  # What is compiled in goes with its licence. robin_map has its own only at the top of its headers.
  set(licences ${SKBUILD_METADATA_DIR}/licenses)
  file(GLOB nanobind_licence ${nanobind_ROOT}/../../nanobind-*.dist-info/licenses/*)
  install(FILES ${nanobind_licence} DESTINATION ${licences}/nanobind)
  install(FILES ${nanobind_ROOT}/../ext/robin_map/include/tsl/robin_map.h DESTINATION ${licences}/robin_map)
  if(LONGARM_LICENCES)  # A folder that scripts/python fills.
    install(DIRECTORY ${LONGARM_LICENCES}/ DESTINATION ${licences})
  endif()
  return()
endif()

file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} longarm/*)
list(FILTER entries EXCLUDE REGEX __pycache__)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/longarm)
foreach(entry ${entries})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${entry} ${CMAKE_CURRENT_BINARY_DIR}/${entry} SYMBOLIC)
endforeach()

if(BUILD_TESTING)
  add_executable(python_peer ${PROJECT_SOURCE_DIR}/bench/python_peer.cpp)
  target_link_libraries(python_peer PRIVATE longarm::longarm)
endif()
