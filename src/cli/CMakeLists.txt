find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)
pkg_check_modules(longarm_command_needs REQUIRED IMPORTED_TARGET tomlplusplus prometheus-cpp-core)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(longarm_command ${sources})
set_target_properties(longarm_command PROPERTIES OUTPUT_NAME longarm UNITY_BUILD_MODE GROUP)
# In a unity build each large third-party header is parsed once, and only for the files that use it.
set_source_files_properties(${sources} PROPERTIES UNITY_GROUP commands)
set_source_files_properties(options/command_line.cpp PROPERTIES UNITY_GROUP cli11)
set_source_files_properties(options/config.cpp PROPERTIES UNITY_GROUP toml)
set_source_files_properties(output/json.cpp inspect/tensors.cpp PROPERTIES UNITY_GROUP json)
set_source_files_properties(output/logging.cpp serve/metrics.cpp PROPERTIES UNITY_GROUP monitoring)
target_link_libraries(longarm_command PRIVATE
  longarm_internal CLI11::CLI11 spdlog::spdlog nlohmann_json::nlohmann_json PkgConfig::longarm_command_needs)
target_link_options(longarm_command PRIVATE LINKER:--as-needed)
