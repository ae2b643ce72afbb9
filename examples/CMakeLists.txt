# Builds inside Longarm's tree, or by itself against an installed Longarm.
cmake_minimum_required(VERSION 3.25)
if(NOT TARGET longarm::longarm)
  project(longarm_examples LANGUAGES CXX)
  find_package(longarm REQUIRED)
endif()

add_custom_target(examples)
foreach(example 01_server 02_client 03_async 04_store 05_block_store 06_master_workers 07_replicas 08_folders
    09_threads 10_gpu 11_teams 12_directories 13_buckets)
  add_executable(${example} ${example}.cpp)
  target_link_libraries(${example} PRIVATE longarm::longarm)
  add_dependencies(examples ${example})
endforeach()
