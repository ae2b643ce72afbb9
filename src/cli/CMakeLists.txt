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
  longarm_internal CLI11::CLI11 nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
if(LONGARM_PORTABLE)  # Its headers, which are beside fmt's. Even its header-only target links fmt's shared library.
  target_compile_definitions(longarm_command PRIVATE SPDLOG_FMT_EXTERNAL)
else()
  target_link_libraries(longarm_command PRIVATE spdlog::spdlog)
endif()
target_link_options(longarm_command PRIVATE LINKER:--as-needed)
