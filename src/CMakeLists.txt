function(longarm_layer target)
  add_library(${target} OBJECT ${ARGN})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include . core layers)
  target_compile_definitions(${target} PRIVATE LONGARM_VERSION="${PROJECT_VERSION}")
  target_compile_options(${target} PRIVATE -fno-semantic-interposition)
  target_link_libraries(${target} PRIVATE longarm::needs nlohmann_json::nlohmann_json)
endfunction()

# An empty layer, so that its flags are those of the others. Not with g++, where it changes what is inlined.
if(LONGARM_PCH AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  file(CONFIGURE OUTPUT longarm_headers.cpp CONTENT "")
  longarm_layer(longarm_headers ${CMAKE_CURRENT_BINARY_DIR}/longarm_headers.cpp)
  target_precompile_headers(longarm_headers PRIVATE <algorithm> <atomic> <chrono> <condition_variable> <deque>
    <filesystem> <fstream> <functional> <list> <map> <optional> <set> <span> <thread> <variant> <fmt/format.h>)
endif()

# Each layer is compiled once, and goes into both the shared library and the archive.
set(layer_objects)
set(core loop fabric/tcp fabric/verbs memory wire queues local registry client server)
set(layers service replica files weights store buckets)
list(TRANSFORM core PREPEND core/)
list(TRANSFORM layers PREPEND layers/)
foreach(layer base ${core} ${layers} c)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  string(REGEX REPLACE "^(core|layers)/" "" name ${layer})
  string(REPLACE "/" "_" target longarm_${name})
  longarm_layer(${target} ${sources})
  if(TARGET longarm_headers)
    target_precompile_headers(${target} REUSE_FROM longarm_headers)
  endif()
  list(APPEND layer_objects $<TARGET_OBJECTS:${target}>)
endforeach()
# As one translation unit, a layer spends g++'s allowance for inlining on set-up code and has none left for the data path.
foreach(layer client server queues fabric_tcp fabric_verbs)
  target_compile_options(longarm_${layer} PRIVATE $<$<CXX_COMPILER_ID:GNU>:--param=inline-unit-growth=150>)
endforeach()
target_include_directories(longarm_fabric_verbs SYSTEM PRIVATE
  ${longarm_libibverbs_INCLUDE_DIRS} ${longarm_librdmacm_INCLUDE_DIRS})

add_library(longarm SHARED ${layer_objects})
add_library(longarm::longarm ALIAS longarm)
target_include_directories(longarm PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(longarm PUBLIC cxx_std_20)
target_link_libraries(longarm PRIVATE longarm::needs)
set_target_properties(longarm PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_link_options(longarm PRIVATE LINKER:--as-needed "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")

# For the command and the tests, which also use what the shared library hides.
add_library(longarm_internal STATIC EXCLUDE_FROM_ALL ${layer_objects})
target_include_directories(longarm_internal PUBLIC ${PROJECT_SOURCE_DIR}/include . core layers)
target_link_libraries(longarm_internal PUBLIC longarm::needs)

if(LONGARM_COMMAND)
  add_subdirectory(cli)
endif()
