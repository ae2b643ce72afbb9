find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)
pkg_check_modules(longarm_command_needs REQUIRED IMPORTED_TARGET tomlplusplus prometheus-cpp-core)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(longarm_command ${sources})
set_target_properties(longarm_command PROPERTIES OUTPUT_NAME longarm)
target_link_libraries(longarm_command PRIVATE
  longarm_internal CLI11::CLI11 spdlog::spdlog nlohmann_json::nlohmann_json PkgConfig::longarm_command_needs)
target_link_options(longarm_command PRIVATE LINKER:--as-needed)
